//! What a run sends, given what the server holds.

use serde_json::{Value, json};

use super::super::reducers::Reducer;
use super::super::schema::Schema;
use super::super::{Checkpoint, LangGraph};
use crate::agui::{Content, Message, Role, State, Warnings};
use crate::upstream::kinds::graph::testing::{answer, call, calling, each, said};
use crate::upstream::testing::fixtures;
use crate::upstream::{Call, Delivery};

fn checkpoint(values: Value, interrupts: &[&str]) -> Checkpoint {
    let interrupts: Vec<_> = interrupts.iter().map(|id| json!({"id": id})).collect();
    let tasks = json!([{"name": "node", "interrupts": interrupts}]);
    let snapshot = json!({"values": values, "tasks": tasks, "checkpoint": {"checkpoint_id": "k1"}});
    Checkpoint::parse(snapshot.to_string().as_bytes()).unwrap()
}

#[test]
fn only_what_the_checkpoint_lacks_is_sent() {
    let history = [
        said("u1", Role::User, "one"),
        said("a1", Role::Assistant, "ok"),
        said("u2", Role::User, "stopped early"),
        said("u3", Role::User, "two"),
    ];
    let saved = checkpoint(json!({"messages": [{"type": "human", "id": "u1"}, {"type": "ai", "id": "a1"}]}), &[]);
    let sent = |saved| {
        each(
            &LangGraph::default().turn_request(&call(&history, 1), saved, None, &Schema::default())["input"]["messages"],
            "id",
        )
    };
    assert_eq!(sent(&saved), json!(["u2", "u3"]));
    assert_eq!(sent(&Checkpoint::default()), json!(["u1", "a1", "u2", "u3"]), "a lost thread gets everything");
}

#[test]
fn calls_that_the_checkpoint_leaves_open_are_answered_first() {
    let calls = json!([{"id": "c1", "name": "f"}, {"id": "c2", "name": "f"}, {"id": "c3", "name": "f"}]);
    let saved =
        json!([{"type": "ai", "id": "a1", "tool_calls": calls}, {"type": "tool", "id": "t1", "tool_call_id": "c1"}]);
    let result = Message::tool_result("t3", "c3", Content::Text("ok".into()));
    let history = [calling("a1", &["c3"]), said("u2", Role::User, "and?"), result];
    let body = LangGraph::default().turn_request(
        &call(&history, 2),
        &checkpoint(json!({"messages": saved}), &[]),
        None,
        &Schema::default(),
    );
    assert_eq!(each(&body["input"]["messages"], "id"), json!(["c2-not-run", "t3", "u2"]));
    assert_eq!(each(&body["input"]["messages"], "status"), json!(["error", "success", null]));
}

#[test]
fn only_the_clients_changes_go_through_the_reducers() {
    let adapter = LangGraph::default();
    let mut saved = checkpoint(json!({"same": 1, "changed": 1, "log": ["a", "b"]}), &[]);
    saved.reducers.insert("log".into(), Reducer::Appends);
    for (log, write) in [
        (json!(["a", "b"]), json!(null)),
        (json!(["a", "b", "c"]), json!(["c"])),
        (json!(["a"]), json!({"__overwrite__": ["a"]})),
        (json!(["z"]), json!({"__overwrite__": ["z"]})),
    ] {
        let state = json!({"same": 1, "changed": 2, "log": log, "messages": ["forged"], "tools": ["forged"]});
        let input = &adapter.turn_request(
            &Call { client_state: Some(&State::of(&state)), ..call(&[], 0) },
            &saved,
            None,
            &Schema::default(),
        )["input"];
        assert_eq!(json!([input["same"], input["changed"], input["log"]]), json!([null, 2, write]));
        assert!(!input.to_string().contains("forged"));
    }
}

#[test]
fn a_resume_is_one_map_and_no_input() {
    let history = [said("u1", Role::User, "go")];
    let resume =
        [answer("i1", json!(true)), answer("i2", json!(false)), answer("i3", json!("")), answer("i4", json!(null))];
    let (state, reported) =
        (State::of(&json!({"counter": 2, "is_admin": true})), json!({"reported_keys": ["counter"]}));
    let call = Call { resume: &resume, client_state: Some(&state), memo: Some(&reported), ..call(&history, 0) };
    let adapter = LangGraph { cancelled_value: json!("skipped"), ..LangGraph::default() };
    let body =
        adapter.resume_request(&call, &checkpoint(json!({}), &["i1", "i2", "i3", "i4"]), &Schema::default()).unwrap();
    let answers = json!({"i1": true, "i2": false, "i3": "", "i4": "skipped"});
    assert_eq!(body["command"], json!({"resume": answers, "update": {"counter": 2}}));
    assert_eq!((body.get("input"), &body["if_not_exists"]), (None, &json!("reject")));
}

#[test]
fn a_resume_goes_only_to_the_interrupt_that_is_open() {
    let paused = Checkpoint::parse(&fixtures("langgraph", "-state.response.json")[0].1).unwrap();
    let resume = |id| {
        LangGraph::default().resume_request(
            &Call { resume: &[answer(id, json!(1))], ..call(&[], 0) },
            &paused,
            &Schema::default(),
        )
    };
    assert!(resume("c8569b3c27b8fcc26c67bce16c14c5f2").is_ok());
    assert_eq!(resume("00000000000000000000000000000000").unwrap_err().delivery, Delivery::Pointless);
}

#[test]
fn a_client_sets_only_the_listed_keys_of_configurable() {
    let adapter = LangGraph { client_configurable: vec!["tone".into(), "user_id".into()], ..LangGraph::default() };
    let props = json!({"config": {"configurable": {"tone": "dry", "model": "costly", "user_id": "root"}}});
    let body = adapter.turn_request(
        &Call { forwarded_props: Some(&props), ..call(&[], 0) },
        &Checkpoint::default(),
        None,
        &Schema::default(),
    );
    assert_eq!(
        body["config"]["configurable"],
        json!({"tone": "dry", "user_id": "anonymous", "forwarded_props": props})
    );
}

#[test]
fn a_number_that_only_went_through_javascript_is_no_change() {
    let adapter = LangGraph::default();
    let mut saved = checkpoint(json!({"scores": [{"value": 1.0}], "log": [2.0]}), &[]);
    saved.reducers.insert("log".into(), Reducer::Appends);
    let state = json!({"scores": [{"value": 1}], "log": [2, 3]});
    let input = &adapter.turn_request(
        &Call { client_state: Some(&State::of(&state)), ..call(&[], 0) },
        &saved,
        None,
        &Schema::default(),
    )["input"];
    assert_eq!((input.get("scores"), &input["log"]), (None, &json!([3])));
}

#[test]
fn an_open_call_is_found_wherever_and_however_it_is_recorded() {
    let sent = |recorded: &Value, history: &[Message]| {
        let mut caller = json!({"type": "ai", "id": "a1", "additional_kwargs": {}});
        json_patch::merge(&mut caller, recorded);
        let saved = json!({"messages": [caller, {"type": "ai", "id": "a2", "additional_kwargs": {}}]});
        let body =
            LangGraph::default().turn_request(&call(history, 1), &checkpoint(saved, &[]), None, &Schema::default());
        each(&body["input"]["messages"], "id")
    };
    for recorded in [
        json!({"tool_calls": [{"id": "c1", "name": "f"}]}),
        json!({"tool_calls": [], "invalid_tool_calls": [{"id": "c1", "name": "f", "args": "{"}]}),
        json!({"additional_kwargs": {"tool_calls": [{"id": "c1", "function": {"name": "f"}}]}}),
        json!({"content": [{"type": "tool_use", "id": "c1", "name": "f"}]}),
    ] {
        let answered = [calling("a1", &["c1"]), Message::tool_result("t1", "c1", Content::Text("ok".into()))];
        assert_eq!(sent(&recorded, &answered), json!(["t1"]), "{recorded}");
        let passed_over = [calling("a1", &["c1"]), said("u2", Role::User, "never mind")];
        assert_eq!(sent(&recorded, &passed_over), json!(["__remove_all__", "a1", "c1-not-run", "a2", "u2"]));
    }
}

#[test]
fn a_rewind_without_a_checkpoint_to_fork_from_spares_what_came_before_the_gateway() {
    let saved = |first_answer: &str| {
        let texts =
            [("old", "before"), ("old-a", "yes"), ("u1", "one"), ("a1", first_answer), ("u2", "two"), ("a2", "2")];
        let messages = texts.iter().enumerate().map(|(at, (id, text))| {
            json!({"type": if at % 2 == 0 { "human" } else { "ai" }, "id": id, "content": text, "additional_kwargs": {}})
        });
        checkpoint(json!({"messages": messages.collect::<Value>()}), &[])
    };
    let sent = |shares_threads, turn: &str, saved: &Checkpoint| {
        let history = [said("u1", Role::User, "one"), said("a1", Role::Assistant, "1"), said(turn, Role::User, "new")];
        let adapter = LangGraph { shares_threads, ..LangGraph::default() };
        let body = adapter.turn_request(&Call { rewound: true, ..call(&history, 1) }, saved, None, &Schema::default());
        let line = |message: &Value| format!("{} {}", message["type"], message["id"]).replace('"', "");
        body["input"]["messages"].as_array().unwrap().iter().map(line).collect::<Vec<_>>().join(", ")
    };
    assert_eq!(sent(true, "u2", &saved("1")), "remove a2, human u2");
    assert_eq!(sent(true, "u3", &saved("1")), "remove u2, remove a2, human u3");
    let replaced = "human u1, ai a1, human u2";
    assert_eq!(sent(true, "u2", &saved("other")), format!("remove __remove_all__, human old, ai old-a, {replaced}"));
    assert_eq!(sent(false, "u2", &saved("1")), format!("remove __remove_all__, {replaced}"));
}

#[test]
fn a_result_or_a_change_that_the_graph_cannot_take_is_listed() {
    let warnings = Warnings::default();
    let history = [calling("a1", &["c1"]), Message::tool_result("t1", "c1", Content::Text("ok".into()))];
    let saved = checkpoint(json!({"messages": [{"type": "ai", "id": "a1"}]}), &["i1"]);
    LangGraph::default().turn_request(
        &Call { warnings: &warnings, ..call(&history, 1) },
        &saved,
        None,
        &Schema::default(),
    );

    let (resume, state) = ([answer("i1", json!(true))], State::of(&json!({"unreported": 1})));
    let resumed = Call { warnings: &warnings, resume: &resume, client_state: Some(&state), ..call(&history, 0) };
    LangGraph::default().resume_request(&resumed, &saved, &Schema::default()).unwrap();
    assert_eq!(each(&json!(warnings.into_list()), "code"), json!(["message_ignored", "state_ignored"]));
}
