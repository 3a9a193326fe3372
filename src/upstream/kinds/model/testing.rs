//! Shared by the tests of the model decoders.

use serde_json::{Value, json};

use super::{Issuer, Reply};
use crate::upstream::testing::{Stream, decode, fixtures, shared_captures};
use crate::upstream::{Decoder, Framing};

pub fn reply() -> Reply {
    Reply::new(Issuer::new("test", "m"))
}

pub fn sse(frames: &[Value]) -> String {
    frames.iter().map(|frame| format!("data: {frame}\n\n")).collect()
}

/// Checks this project's own recordings of an API.
pub fn check_llama_cpp<D: Decoder + 'static>(api: &str, decoder: impl Fn() -> D) {
    check_recordings(|suffix| fixtures(&format!("llama.cpp/{api}"), suffix), decoder);
}

/// Checks the recordings of an API that are kept beside the repository.
pub fn check_captures<D: Decoder + 'static>(api: &str, decoder: impl Fn() -> D) {
    check_recordings(|suffix| shared_captures(api, suffix), decoder);
}

/// Every recorded stream must add up to its `.expected.json`.
fn check_recordings<D: Decoder + 'static>(files: impl Fn(&str) -> Vec<(String, Vec<u8>)>, decoder: impl Fn() -> D) {
    let expectations = files(".expected.json");
    let bodies = files(".response.sse");
    assert_eq!(bodies.len(), expectations.len());
    for ((name, body), (_, expected)) in bodies.into_iter().zip(expectations) {
        let expected: Value = serde_json::from_slice(&expected).unwrap();
        let stream = decode(Framing::Sse, &body, &decoder);
        assert_eq!(summary(&stream), expected, "{name}");
        assert_eq!(stream.ending() != "success", expected["error"], "{name}");
    }
}

fn summary(stream: &Stream) -> Value {
    let answered = stream.values("TOOL_CALL_RESULT", "toolCallId");
    let clients_calls = stream.calls().into_iter().filter(|[id, ..]| !answered.contains(&id.as_str()));
    let call = |[_, name, text]: [String; 3]| json!({"name": name, "arguments": serde_json::from_str(&text).unwrap_or(Value::String(text))});
    json!({
        "text": stream.text(),
        "reasoning": stream.reasoning(),
        "toolCalls": clients_calls.map(call).collect::<Value>(),
        "error": stream.last()["code"] == "GRAPH_ERROR",
    })
}
