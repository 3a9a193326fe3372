use serde_json::{Value, json};

use super::decoder::StreamDecoder;
use super::history::ui_messages;
use crate::agui::Message;
use crate::upstream::Framing;
use crate::upstream::testing::{Stream, decode};

fn read(chunks: Value) -> Stream {
    let body: String = chunks.as_array().unwrap().iter().map(|chunk| format!("data: {chunk}\n\n")).collect();
    decode(Framing::Sse, body.as_bytes(), StreamDecoder::default)
}

/// The parts that the route is sent back in the next turn.
fn parts(stream: &Stream) -> Value {
    let history: Vec<Message> = serde_json::from_value(stream.messages(Vec::new()).into()).unwrap();
    ui_messages(&history, &[])[0]["parts"].clone()
}

fn text(delta: &str) -> Value {
    json!({"type": "text-delta", "id": "0", "delta": delta})
}

#[test]
fn a_part_id_that_is_used_again_starts_another_message() {
    let stream = read(json!([text("One"), {"type": "text-end", "id": "0"}, text("Two"), {"type": "finish"}]));
    assert_eq!(stream.all("TEXT_MESSAGE_START").len(), 2);
}

#[test]
fn a_step_that_is_reset_leaves_nothing_behind() {
    let stream = read(json!([
        {"type": "start-step"}, text("Wrong"), {"type": "data-note", "data": 1},
        {"type": "tool-input-start", "toolCallId": "c1", "toolName": "find"},
        {"type": "reset-step"}, text("Right"), {"type": "finish"},
    ]));
    assert_eq!(parts(&stream), json!([{"type": "step-start"}, {"type": "text", "text": "Right", "state": "done"}]));
}

#[test]
fn the_input_that_the_route_runs_replaces_the_one_that_it_streamed() {
    let stream = read(json!([
        {"type": "tool-input-start", "toolCallId": "c1", "toolName": "find"},
        {"type": "tool-input-delta", "toolCallId": "c1", "inputTextDelta": "{q: 1"},
        {"type": "tool-input-available", "toolCallId": "c1", "toolName": "find", "input": {"q": 1}},
        {"type": "tool-output-available", "toolCallId": "c1", "output": "so far", "preliminary": true},
        {"type": "tool-output-available", "toolCallId": "c1", "output": {"hits": 2}},
        {"type": "finish"},
    ]));
    let part = &parts(&stream)[1];
    assert_eq!((&part["input"], &part["output"]), (&json!({"q": 1}), &json!({"hits": 2})));
}

#[test]
fn each_way_to_stop_has_its_ending() {
    for (last, ending) in [
        (json!({"type": "finish", "finishReason": "stop"}), "success"),
        (json!({"type": "finish", "finishReason": "content-filter"}), "content_filter"),
        (json!({"type": "finish", "finishReason": "error"}), "upstream_error"),
        (json!({"type": "abort"}), "upstream_error"),
        (json!({"type": "finish-step"}), "truncated"),
        (json!({"choices": []}), "malformed"),
    ] {
        assert_eq!(read(json!([text("Hi"), {"type": "of-a-later-version"}, last])).ending(), ending, "{last}");
    }
    assert_eq!(read(json!([])).ending(), "malformed");
}
