use serde_json::{Value, json};

use super::ResponsesDecoder;
use crate::upstream::Framing;
use crate::upstream::kinds::model::testing::{check_captures, check_llama_cpp, reply, sse};
use crate::upstream::testing::{Stream, decode};

fn decoder() -> ResponsesDecoder {
    ResponsesDecoder::new(reply())
}

fn events(events: &[Value]) -> Stream {
    decode(Framing::Sse, sse(events).as_bytes(), decoder)
}

fn item(stage: &str, index: u32, item: Value) -> Value {
    json!({"type": format!("response.output_item.{stage}"), "output_index": index, "item": item})
}

fn completed() -> Value {
    json!({"type": "response.completed", "response": {"output": []}})
}

#[test]
fn llama_cpps_streams_add_up() {
    check_llama_cpp("openai-responses", decoder);
}

#[test]
#[cfg_attr(not(shared_captures), ignore = "needs ../shared/captures")]
fn every_capture_adds_up() {
    check_captures("openai-responses", decoder);
}

#[test]
fn arguments_may_come_only_at_the_end_or_under_changing_ids() {
    let call = |id: &str| json!({"type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": "f"});
    let delta = |item_id: &str, delta: &str| json!({"type": "response.function_call_arguments.delta", "output_index": 1, "item_id": item_id, "delta": delta});
    let stream = events(&[
        item("added", 0, call("a")),
        item("added", 1, call("b")),
        delta("x", "{\"q\""),
        json!({"type": "response.function_call_arguments.done", "output_index": 0, "arguments": "{\"q\":1}"}),
        delta("y", ":2}"),
        item("done", 0, call("a")),
        item("done", 1, call("b")),
        item("done", 2, call("c")),
        completed(),
    ]);
    assert_eq!(stream.calls(), [["a", "f", "{\"q\":1}"], ["b", "f", "{\"q\":2}"], ["c", "f", "{}"]]);
}

#[test]
fn summary_parts_are_paragraphs() {
    let part = |at: u32, delta: &str| json!({"type": "response.reasoning_summary_text.delta", "output_index": 0, "summary_index": at, "delta": delta});
    assert_eq!(events(&[part(0, "a"), part(0, "b"), part(1, "c"), completed()]).reasoning(), "ab\n\nc");
}

#[test]
fn output_that_was_never_streamed_is_taken_from_the_end() {
    let output = json!([{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]);
    assert_eq!(events(&[json!({"type": "response.completed", "response": {"output": output}})]).text(), "No.");
}

#[test]
fn a_providers_tool_is_never_left_to_the_client() {
    let mcp =
        json!({"type": "mcp_call", "id": "m", "name": "roll", "arguments": "{\"d\":6}", "output": "4", "error": null});
    let unfinished = json!({"type": "web_search_call", "id": "w"});
    let stream = events(&[item("done", 0, mcp), item("added", 1, unfinished), completed()]);
    assert_eq!(stream.calls(), [["m", "roll", "{\"d\":6}"], ["w", "web_search", "{}"]]);
    assert_eq!(stream.values("TOOL_CALL_RESULT", "content")[0], "4");
    assert_eq!(stream.last()["outcome"], json!({"type": "success"}));
}

#[test]
fn each_way_of_failing_has_its_reason() {
    let incomplete = json!({"incomplete_details": {"reason": "content_filter"}});
    let cases = [
        (json!({"type": "error", "code": "rate_limit_exceeded", "message": "slow"}), "rate_limited"),
        (json!({"error": {"message": "broken"}}), "upstream_error"),
        (
            json!({"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}}),
            "context_too_long",
        ),
        (json!({"type": "response.incomplete", "response": incomplete}), "content_filter"),
        (item("added", 0, json!({"type": "mcp_approval_request"})), "malformed"),
        (json!({"type": "response.in_progress"}), "truncated"),
    ];
    for (event, reason) in cases {
        assert_eq!(events(&[event]).ending(), reason);
    }
}
