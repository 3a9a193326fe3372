use std::sync::Arc;

use serde_json::{Value, json};

use super::{Checkpoint, LangGraph, RunDecoder};
use crate::agui::{Content, Message, Role, ThreadAtStart};
use crate::upstream::kinds::graph::testing::{
    answer, assert_summaries, call, calling, each, paused_before, said, summary,
};
use crate::upstream::testing::{Stream, decode, decode_in, fixtures};
use crate::upstream::{Call, Delivery, Framing};

/// A cut or cancelled stream ends like any other; only the run's status, which is read afterwards, tells them apart.
const RECORDINGS: &str = include_str!("../../../../tests/fixtures/langgraph/expected.txt");

fn recording(name: &str) -> Vec<u8> {
    fixtures("langgraph", ".response.sse").into_iter().find(|(found, _)| found == name).unwrap().1
}

fn recorded(name: &str) -> Stream {
    decode(Framing::Sse, &recording(name), RunDecoder::default)
}

fn sse(frames: &[(&str, Value)]) -> Vec<u8> {
    frames.iter().flat_map(|(event, data)| format!("event: {event}\r\ndata: {data}\r\n\r\n").into_bytes()).collect()
}

fn scripted(frames: &[(&str, Value)]) -> Stream {
    decode(Framing::Sse, &sse(frames), RunDecoder::default)
}

fn chunk(mut fields: Value) -> (&'static str, Value) {
    let message = fields.as_object_mut().unwrap();
    message.entry("id").or_insert("m1".into());
    message.entry("type").or_insert("AIMessageChunk".into());
    ("messages", json!([fields, {"langgraph_node": "agent"}]))
}

fn checkpoint(values: Value, interrupts: &[&str]) -> Checkpoint {
    let interrupts: Vec<_> = interrupts.iter().map(|id| json!({"id": id})).collect();
    let tasks = json!([{"name": "node", "interrupts": interrupts}]);
    let snapshot = json!({"values": values, "tasks": tasks, "checkpoint": {"checkpoint_id": "k1"}});
    Checkpoint::parse(snapshot.to_string().as_bytes()).unwrap()
}

#[test]
fn every_recording_gives_its_conversation() {
    let streams = fixtures("langgraph", ".response.sse").into_iter().map(|(name, body)| {
        let resumes = name.contains("resume") || name == "client-tool-2";
        let opening = || if resumes { paused_before(&body) } else { ThreadAtStart::default() };
        let stream = decode_in(opening, Framing::Sse, &body, RunDecoder::default);
        assert!(!stream.last().to_string().contains("password"), "{name} leaks the graph's error");
        (name, stream)
    });
    assert_summaries(streams, RECORDINGS);
}

#[test]
fn nodes_and_subgraphs_are_steps() {
    assert_eq!(recorded("tool").values("STEP_STARTED", "stepName"), ["agent", "tools", "agent"]);
    let nested = recorded("subgraph");
    assert_eq!(nested.values("STEP_STARTED", "stepName"), ["before", "inner", "inner/agent"]);
    assert_eq!(nested.values("STEP_FINISHED", "stepName"), ["before", "inner/agent", "inner"]);
}

#[test]
fn usage_counts_each_model_call_once() {
    for (name, input_tokens) in [("tool", 18), ("whole", 9), ("rewrapped", 9), ("subgraph", 9), ("subgraph-off", 9)] {
        assert_eq!(recorded(name).last()["usage"][0]["inputTokens"], input_tokens, "{name}");
    }
}

#[test]
fn the_client_ends_with_the_graphs_state() {
    assert_eq!(recorded("state").state(json!({})), json!({"counter": 7, "log": ["x", "bumped"]}));
    assert_eq!(recorded("interrupt").state(json!({})), json!({"log": []}));
    assert_eq!(recorded("client-tool-1").state(json!({})), json!({"log": []}));
}

#[test]
fn a_nodes_partial_write_keeps_the_other_keys() {
    let before = json!({"a": 1, "b": 2});
    let frames = [("values", before.clone()), ("updates", json!({"n": {"b": 3}})), ("values", json!({"a": 1, "b": 3}))];
    let opening = || ThreadAtStart { state: Some(Arc::new(before.clone())), ..ThreadAtStart::default() };
    let stream = decode_in(opening, Framing::Sse, &sse(&frames), RunDecoder::default);
    assert_eq!(stream.types().iter().filter(|kind| kind.starts_with("STATE_")).count(), 1);
    assert_eq!(stream.state(before), json!({"a": 1, "b": 3}));
}

#[test]
fn state_waits_while_the_client_predicts_it() {
    let meta = json!({"predict_state": [{"state_key": "notes", "tool": "write", "tool_argument": "text"}]});
    let piece = json!({"type": "AIMessageChunk", "id": "m1", "tool_call_chunks": [{"id": "c1", "name": "write"}]});
    let result = json!({"type": "tool", "id": "t1", "tool_call_id": "c1", "content": "ok"});
    let frames = [
        ("values", json!({})),
        ("messages", json!([piece, meta])),
        ("values", json!({"notes": "old", "turns": 1})),
        ("messages", json!([result, {}])),
        ("values", json!({"notes": "new", "turns": 1})),
    ];
    let stream = scripted(&frames);
    assert_eq!(stream.values("CUSTOM", "name"), ["PredictState"]);
    assert_eq!(each(&json!(stream.all("STATE_SNAPSHOT")), "snapshot"), json!([{"notes": "new", "turns": 1}]));
    assert_eq!(scripted(&frames[..3]).state(json!({}))["turns"], 1, "a run that ends first still reports it");
}

#[test]
fn a_rebuilt_reply_keeps_the_id_it_streamed_under() {
    let rebuilt = json!({"type": "ai", "id": "k9", "content": "Hi"});
    let twin = json!({"type": "ai", "id": "k10", "content": "Hi"});
    let stream = scripted(&[
        chunk(json!({"content": "Hi"})),
        ("updates", json!({"agent": {"messages": rebuilt}})),
        ("updates", json!({"echo": [{"messages": [twin]}, null]})),
        ("updates", json!({"parrot": {"messages": [twin]}})),
    ]);
    assert_eq!(stream.values("TEXT_MESSAGE_START", "messageId"), ["m1", "k10"]);
}

#[test]
fn a_paused_call_is_not_announced_again() {
    let opening =
        || ThreadAtStart { history: Arc::new(vec![calling("a1", &["c1"])]), resumed: true, ..ThreadAtStart::default() };
    let again =
        json!({"type": "ai", "id": "a2", "content": "", "tool_calls": [{"id": "c1", "name": "refund", "args": {}}]});
    let result = json!({"type": "tool", "id": "t1", "tool_call_id": "c1", "content": "paid"});
    let body = sse(&[("updates", json!({"tools": {"messages": [again, result]}}))]);
    let stream = decode_in(opening, Framing::Sse, &body, RunDecoder::default);
    assert_eq!(stream.types(), ["RUN_STARTED", "STEP_STARTED", "TOOL_CALL_RESULT", "STEP_FINISHED", "RUN_FINISHED"]);
}

#[test]
fn providers_own_blocks_and_javascript_chunks_are_read() {
    let stream = scripted(&[
        chunk(json!({"content": [{"type": "thinking", "thinking": "Hm"}, {"type": "thinking", "signature": "s"}]})),
        chunk(json!({"content": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "m."}]}]})),
        chunk(json!({"type": "ai", "content": ["Let ", {"type": "text", "text": "me"}], "tool_call_chunks": []})),
        chunk(json!({"type": "ai", "content": " look.", "tool_call_chunks": [{"index": 7, "args": "{\"hosted\""}]})),
        chunk(
            json!({"tool_call_chunks": [{"index": 0, "id": "c1", "name": "a"}, {"index": 0, "id": "c2", "name": "b"}]}),
        ),
        chunk(json!({"tool_call_chunks": [{"index": 0, "id": "", "args": "{\"x\":1}"}]})),
    ]);
    assert_eq!(summary(&stream), "(Hmm.) | Let me look. a{} b{'x':1} | success");
}

#[test]
fn a_message_that_gets_its_id_from_the_reducer_comes_once() {
    let stream = scripted(&[
        ("values", json!({"messages": []})),
        ("updates", json!({"n": {"messages": [["assistant", "One"], {"role": "assistant", "content": "Two"}]}})),
        (
            "values",
            json!({"messages": [{"type": "ai", "id": "1", "content": "One"}, {"type": "ai", "id": "2", "content": "Two"}]}),
        ),
    ]);
    assert_eq!(summary(&stream), "One | Two | success");
}

#[test]
fn hidden_calls_stay_hidden_when_the_node_saves_them() {
    let message =
        json!({"type": "ai", "id": "m1", "content": "Hi", "tool_calls": [{"id": "c1", "name": "f", "args": {}}]});
    for (flag, expected) in [("emit-messages", "f{} | success"), ("copilotkit:emit-tool-calls", "Hi | success")] {
        let frames =
            [("messages", json!([message, {flag: false}])), ("updates", json!({"n": {"messages": [message]}}))];
        assert_eq!(summary(&scripted(&frames)), expected);
    }
}

#[test]
fn a_thread_of_a_thousand_messages_yields_only_the_new_one() {
    let mut messages: Vec<_> =
        (0..1000).map(|n| json!({"type": "ai", "id": format!("old{n}"), "content": "x"})).collect();
    let before = json!({"messages": messages});
    messages.push(json!({"type": "ai", "id": "new", "content": "Fresh"}));
    let after = json!({"messages": messages});
    let stream = scripted(&[("values", before), ("updates", json!({"inner": after})), ("values", after)]);
    assert_eq!(summary(&stream), "Fresh | success");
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
    let sent =
        |saved| each(&LangGraph::default().turn_request(&call(&history, 1), saved, None)["input"]["messages"], "id");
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
    let body =
        LangGraph::default().turn_request(&call(&history, 2), &checkpoint(json!({"messages": saved}), &[]), None);
    assert_eq!(each(&body["input"]["messages"], "id"), json!(["c2-not-run", "t3", "u2"]));
    assert_eq!(each(&body["input"]["messages"], "status"), json!(["error", "success", null]));
}

#[test]
fn only_the_clients_changes_go_through_the_reducers() {
    let adapter = LangGraph { append_only_keys: vec!["log".into()], ..LangGraph::default() };
    let saved = checkpoint(json!({"same": 1, "changed": 1, "log": ["a", "b"]}), &[]);
    for (log, write) in [
        (json!(["a", "b"]), json!(null)),
        (json!(["a", "b", "c"]), json!(["c"])),
        (json!(["a"]), json!([])),
        (json!(["z"]), json!({"__overwrite__": ["z"]})),
    ] {
        let state = json!({"same": 1, "changed": 2, "log": log, "messages": ["forged"], "tools": ["forged"]});
        let input = &adapter.turn_request(&Call { client_state: Some(&state), ..call(&[], 0) }, &saved, None)["input"];
        assert_eq!(json!([input["same"], input["changed"], input["log"]]), json!([null, 2, write]));
        assert!(!input.to_string().contains("forged"));
    }
}

#[test]
fn a_resume_is_one_map_and_no_input() {
    let history = [said("u1", Role::User, "go")];
    let resume =
        [answer("i1", json!(true)), answer("i2", json!(false)), answer("i3", json!("")), answer("i4", json!(null))];
    let (state, reported) = (json!({"counter": 2, "is_admin": true}), json!({"reported_keys": ["counter"]}));
    let call = Call { resume: &resume, client_state: Some(&state), memo: Some(&reported), ..call(&history, 0) };
    let adapter = LangGraph { cancelled_value: json!("skipped"), ..LangGraph::default() };
    let body = adapter.resume_request(&call, &checkpoint(json!({}), &["i1", "i2", "i3", "i4"])).unwrap();
    let answers = json!({"i1": true, "i2": false, "i3": "", "i4": "skipped"});
    assert_eq!(body["command"], json!({"resume": answers, "update": {"counter": 2}}));
    assert_eq!((body.get("input"), &body["if_not_exists"]), (None, &json!("reject")));
}

#[test]
fn a_resume_goes_only_to_the_interrupt_that_is_open() {
    let paused = Checkpoint::parse(&fixtures("langgraph", "-state.response.json")[0].1).unwrap();
    let resume =
        |id| LangGraph::default().resume_request(&Call { resume: &[answer(id, json!(1))], ..call(&[], 0) }, &paused);
    assert!(resume("c8569b3c27b8fcc26c67bce16c14c5f2").is_ok());
    assert_eq!(resume("00000000000000000000000000000000").unwrap_err().delivery, Delivery::Pointless);
}

#[test]
fn a_client_sets_only_the_listed_keys_of_configurable() {
    let adapter = LangGraph { client_configurable: vec!["tone".into(), "user_id".into()], ..LangGraph::default() };
    let props = json!({"config": {"configurable": {"tone": "dry", "model": "costly", "user_id": "root"}}});
    let body =
        adapter.turn_request(&Call { forwarded_props: Some(&props), ..call(&[], 0) }, &Checkpoint::default(), None);
    assert_eq!(
        body["config"]["configurable"],
        json!({"tone": "dry", "user_id": "anonymous", "forwarded_props": props})
    );
}
