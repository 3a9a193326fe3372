mod last_word;
mod requests;

use std::sync::Arc;

use serde_json::{Value, json};

use super::RunDecoder;
use crate::agui::{State, ThreadAtStart};
use crate::upstream::Framing;
use crate::upstream::kinds::graph::testing::{assert_summaries, calling, each, paused_before, summary};
use crate::upstream::testing::{Stream, decode, decode_in, fixtures};

/// A cut or cancelled stream ends like any other; only the run's status, which is read afterwards, tells them apart.
const RECORDINGS: &str = include_str!("../../../../../tests/fixtures/langgraph/expected.txt");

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
    let opening = || ThreadAtStart { state: Some(State::of(&before)), ..ThreadAtStart::default() };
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
fn a_call_is_read_in_every_form() {
    let function = json!({"id": "c1", "function": {"name": "f", "arguments": "{\"a\":1}"}});
    for members in [
        json!({"tool_calls": [function]}),
        json!({"tool_calls": ["no call", {"id": "c1", "name": "f", "args": {"a": 1}}]}),
        json!({"tool_calls": [], "additional_kwargs": {"tool_calls": [function]}}),
        json!({"content": [{"type": "tool_use", "id": "c1", "name": "f", "input": {"a": 1}}]}),
    ] {
        let mut message = json!({"role": "assistant", "id": "m1"});
        json_patch::merge(&mut message, &members);
        assert_eq!(summary(&scripted(&[("updates", json!({"n": {"messages": [message]}}))])), "f{'a':1} | success");
    }
}

#[test]
fn a_frame_that_holds_only_an_interrupt_leaves_the_state_alone() {
    let pause = json!({"__interrupt__": [{"id": "i", "value": "Go?"}]});
    let stream = scripted(&[("values", json!({"steps": 2})), ("updates", pause.clone()), ("values", pause)]);
    assert_eq!((stream.state(json!({})), stream.ending()), (json!({"steps": 2}), "interrupt"));
}
