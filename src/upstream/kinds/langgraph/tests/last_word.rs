//! The state's messages against what was streamed, in runs that pause or fail. Whether a run has succeeded takes a
//! server to tell, so the drop-in suite has those.

use serde_json::{Value, json};

use super::{chunk, scripted};
use crate::upstream::kinds::graph::testing::summary;

fn reply(id: &str, text: &str) -> Value {
    json!({"type": "ai", "id": id, "content": text})
}

fn pause() -> (&'static str, Value) {
    ("updates", json!({"__interrupt__": [{"id": "i", "value": "Go?"}]}))
}

#[test]
fn a_pause_keeps_what_is_on_its_way_to_the_state_and_nothing_else() {
    let stream = scripted(&[
        ("values", json!({"messages": []})),
        chunk(json!({"id": "routing", "content": "To the helper"})),
        chunk(json!({"id": "finished", "content": "A subagent's notes"})),
        ("values|helper:1", json!({"messages": [reply("finished", "A subagent's notes")]})),
        ("values", json!({"messages": []})),
        chunk(json!({"id": "inner", "content": "Asking"})),
        ("values|booking:2", json!({"messages": [reply("inner", "Asking")]})),
        ("updates", json!({"beside": {"messages": [reply("written", "Meanwhile")]}})),
        pause(),
    ]);
    assert_eq!(summary(&stream), "Asking | Meanwhile | interrupt | [Go?]");
}

#[test]
fn a_state_that_cannot_be_matched_removes_nothing() {
    for state in [json!({"answer": "Hi"}), json!({"messages": [["assistant", "Hi"]]})] {
        let stream = scripted(&[("values", json!({})), chunk(json!({"content": "Hi"})), ("values", state), pause()]);
        assert_eq!(summary(&stream), "Hi | interrupt | [Go?]");
    }
}

#[test]
fn a_rewrite_holds_if_the_run_then_fails() {
    let stream = scripted(&[
        ("values", json!({"messages": []})),
        chunk(json!({"content": "card 4111"})),
        ("values", json!({"messages": [reply("m1", "card ****")]})),
        chunk(json!({"id": "m2", "content": "Half"})),
        ("error", json!({"message": "boom"})),
    ]);
    assert_eq!(summary(&stream), "card **** | Half | upstream_error");
}

#[test]
fn a_reply_whose_id_came_in_an_empty_chunk_is_the_one_that_streamed() {
    let text = json!({"id": "lc_run--1", "content": [{"type": "text", "text": "card 4111"}]});
    let call = json!({"id": "lc_run--1", "tool_call_chunks": [{"index": 0, "id": "c", "name": "pay", "args": "{}"}]});
    let calling = json!({"type": "ai", "id": "resp_1", "tool_calls": [{"id": "c", "name": "pay", "args": {}}]});
    let cases = [
        (&text, reply("resp_1", "card 4111"), "card 4111", false),
        (&call, calling, "pay{}", false),
        (&text, reply("resp_1", "card ****"), "card ****", true),
    ];
    for (streamed, saved, shown, needs_snapshot) in cases {
        let stream = scripted(&[
            ("values", json!({"messages": []})),
            chunk(json!({"id": "resp_1", "content": []})),
            chunk(streamed.clone()),
            ("values", json!({"messages": [saved]})),
            pause(),
        ]);
        assert_eq!(summary(&stream), format!("{shown} | interrupt | [Go?]"));
        assert_eq!(stream.types().contains(&"MESSAGES_SNAPSHOT"), needs_snapshot, "{shown}");
    }
}
