use serde_json::{Value, json};

use super::{Granularity, RunDecoder, TenxGraph, Thread};
use crate::agui::{Content, Message, Role, State, ThreadAtStart};
use crate::upstream::kinds::graph::testing::{
    answer, assert_summaries, call, calling, each, paused_before, said, summary,
};
use crate::upstream::testing::{Stream, decode, decode_in, fixtures};
use crate::upstream::{Call, Framing};

const RECORDINGS: &str = include_str!("../../../../tests/fixtures/10xgraph/expected.txt");

fn recorded(name: &str) -> Stream {
    let (_, body) = fixtures("10xgraph", ".response.ndjson").into_iter().find(|(found, _)| found == name).unwrap();
    decode(Framing::Lines, &body, RunDecoder::default)
}

fn recorded_thread(name: &str) -> Thread {
    Thread::parse(&fixtures("10xgraph", &format!("{name}.response.json"))[0].1).unwrap()
}

fn thread(context: Value, execution: Value) -> Thread {
    let state = json!({"context": context, "execution_meta": execution, "counter": 1});
    Thread::parse(json!({"data": {"state": state}}).to_string().as_bytes()).unwrap()
}

fn adapter() -> TenxGraph {
    TenxGraph { granularity: Granularity::Full, recursion_limit: 25 }
}

#[test]
fn every_recording_gives_its_conversation() {
    let streams = fixtures("10xgraph", ".response.ndjson").into_iter().map(|(name, body)| {
        let is_low = !str::from_utf8(&body).unwrap().contains(r#""event":"updates""#);
        let decoder = || RunDecoder::new(Vec::new(), is_low.then(|| "thread".to_owned()));
        let resumes = name.starts_with("resume") || name.ends_with("-2") || name.ends_with("-3");
        let opening = || if resumes { paused_before(&body) } else { ThreadAtStart::default() };
        let stream = decode_in(opening, Framing::Lines, &body, decoder);
        assert!(!stream.last().to_string().contains("password"), "{name} leaks the graph's error");
        (name, stream)
    });
    assert_summaries(streams, RECORDINGS);
}

#[test]
fn a_stream_without_its_end_line_is_cut() {
    assert_eq!(summary(&recorded("text-low")), "Hello world ✓ | truncated");
}

#[test]
fn each_node_is_a_step_around_its_own_output() {
    assert_eq!(recorded("tool").values("STEP_STARTED", "stepName"), ["GATE", "MAIN", "TOOL", "MAIN"]);
    let whole = recorded("whole");
    let last_step = ["STEP_STARTED", "TEXT_MESSAGE_START", "TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_END", "STEP_FINISHED"];
    assert!(whole.types().ends_with(&[&last_step[..], &["RUN_FINISHED"]].concat()));
}

#[test]
fn state_comes_without_private_keys_and_only_when_it_changes() {
    let stream = recorded("state");
    assert_eq!(stream.types().iter().filter(|kind| kind.starts_with("STATE_")).count(), 2);
    assert_eq!(stream.state(json!({})), json!({"counter": 7, "log": ["x", "bumped"]}));
}

#[test]
fn a_tools_notices_are_custom_events() {
    let names = ["10xgraph.tool_progress", "10xgraph.tool_message", "10xgraph.tool_update"];
    assert_eq!(recorded("custom").values("CUSTOM", "name"), names);
    assert_eq!(recorded("custom-error").values("CUSTOM", "name"), ["10xgraph.tool_failed"]);
}

#[test]
fn a_clients_call_stays_pending() {
    assert_eq!(recorded("client-tool-1").last()["outcome"]["pendingToolCallIds"], json!(["call_28996801"]));
}

#[test]
fn a_turn_sends_only_its_message_and_the_clients_changes() {
    let history = [said("u1", Role::User, "one"), said("a1", Role::Assistant, "ok"), said("u2", Role::User, "two")];
    let state = json!({"counter": 0, "log": ["mine"], "current_node": "PAY", "context": [], "execution_meta": {}});
    let state = State::of(&state);
    let call = Call { client_state: Some(&state), ..call(&history, 1) };
    let body = adapter().plan(&call, &recorded_thread("thread-state")).unwrap().body;
    assert_eq!(each(&body["messages"], "message_id"), json!(["u2"]));
    assert_eq!(body["initial_state"], json!({"log": ["mine"]}));
}

#[test]
fn a_turn_after_a_cut_run_answers_its_calls_and_starts_over() {
    let context = json!([{"message_id": 18446744073709551615_u64, "role": "assistant", "content": [{"type": "tool_call", "id": "c1"}]}]);
    let cut = thread(context, json!({"status": "running", "step": 3}));
    let plan = adapter().plan(&call(&[said("u2", Role::User, "again")], 1), &cut).unwrap();
    assert_eq!(plan.not_run[0]["content"][0]["call_id"], "c1");
    assert_eq!(plan.body["initial_state"], json!({"current_node": "__start__"}));
    assert_eq!(plan.body["recursion_limit"], 28);
}

#[test]
fn a_client_tools_result_continues_where_the_graph_stopped() {
    let calls = json!([{"type": "tool_call", "id": "c1"}, {"type": "tool_call", "id": "c2"}]);
    let waiting =
        thread(json!([{"role": "assistant", "content": calls}]), json!({"interrupt_reason": "remote_tool_call"}));
    let history = [calling("a1", &["c1", "c2"]), Message::tool_result("t2", "c2", Content::Text("ok".into()))];
    let plan = adapter().plan(&call(&history, 1), &waiting).unwrap();
    assert_eq!(each(&json!(plan.not_run), "message_id"), json!(["c1-not-run"]));
    assert_eq!(each(&plan.body["messages"], "message_id"), json!(["t2"]));
    assert_eq!(plan.body["initial_state"], json!({}));
}

#[test]
fn a_lost_thread_gets_its_text_back() {
    let result = Message::tool_result("t1", "c1", Content::Text("ok".into()));
    let history = [
        said("u1", Role::User, "one"),
        calling("a1", &["c1"]),
        result,
        said("a2", Role::Assistant, "ok"),
        said("u2", Role::User, "two"),
    ];
    let body = adapter().plan(&call(&history, 1), &recorded_thread("thread-missing-state")).unwrap().body;
    assert_eq!(each(&body["messages"], "message_id"), json!(["u1", "a2", "u2"]));
}

#[test]
fn a_resume_has_no_messages_and_goes_only_to_the_open_interrupt() {
    let history = [said("u1", Role::User, "approve")];
    let plan = |id, payload| {
        adapter()
            .plan(&Call { resume: &[answer(id, payload)], ..call(&history, 0) }, &recorded_thread("interrupt-state"))
    };
    for payload in [json!(false), json!(null)] {
        let body = plan("int_dbd080cda85d4961bae7caf4e1b9fe88", payload.clone()).unwrap().body;
        assert_eq!((&body["messages"], body.get("resume")), (&json!([]), Some(&payload)));
    }
    assert!(plan("int_other", json!(true)).is_err());
}

#[test]
fn a_result_reaches_a_call_that_the_graph_has_gone_past() {
    let listed = json!([{"id": "c1", "function": {"name": "f", "arguments": "{}"}}]);
    let context = json!([{"role": "assistant", "tools_calls": listed}, {"role": "assistant"}]);
    let history = [calling("a1", &["c1"]), Message::tool_result("t1", "c1", Content::Text("ok".into()))];
    let plan = adapter().plan(&call(&history, 1), &thread(context, json!({"status": "completed"}))).unwrap();
    assert_eq!(each(&json!(plan.not_run), "message_id"), json!(["t1"]));
}

#[test]
fn the_final_context_has_the_last_word() {
    let reply = |id: &str, text: &str| json!({"message_id": id, "role": "assistant", "content": [{"type": "text", "text": text}]});
    let finished = json!({"status": "graph_invoked", "is_interrupted": false});
    for (context, expected) in [
        (json!([reply("2", "card ****")]), "card **** | success"),
        (json!([reply("3", "I cannot say that.")]), "I cannot say that. | success"),
        (json!([]), "To billing | card 4111 | success"),
    ] {
        let lines = [
            json!({"event": "message", "message": reply("1", "To billing")}),
            json!({"event": "message", "message": reply("2", "card 4111")}),
            json!({"event": "updates", "data": finished, "state": {"context": context}}),
        ];
        let body = lines.map(|line| format!("{line}\n")).concat();
        assert_eq!(summary(&decode(Framing::Lines, body.as_bytes(), RunDecoder::default)), expected);
    }
}
