use serde_json::{Value, json};

use super::{HostedCalls, MessagesDecoder};
use crate::upstream::Framing;
use crate::upstream::kinds::model::testing::{check_captures, check_llama_cpp, reply, sse};
use crate::upstream::testing::{Stream, decode};

fn decoder() -> MessagesDecoder {
    MessagesDecoder::new(reply(), HostedCalls::default())
}

/// An answer of whole blocks.
fn answer(blocks: &[Value], stop_reason: &str) -> Stream {
    let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 100});
    let mut events = vec![json!({"type": "message_start", "message": {"usage": usage}})];
    for (index, block) in blocks.iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let usage = json!({"input_tokens": 7, "output_tokens": 9, "output_tokens_details": {"thinking_tokens": 4}});
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}));
    events.push(json!({"type": "message_stop"}));
    decode(Framing::Sse, sse(&events).as_bytes(), decoder)
}

#[test]
fn llama_cpps_streams_add_up() {
    check_llama_cpp("anthropic", decoder);
}

#[test]
#[cfg_attr(not(shared_captures), ignore = "needs ../shared/captures")]
fn every_capture_adds_up() {
    check_captures("anthropic", decoder);
}

#[test]
fn the_cache_counts_as_input() {
    let expected = json!([{
        "model": "m", "inputTokens": 127, "outputTokens": 9, "totalTokens": 136,
        "reasoningTokens": 4, "cachedInputTokens": 20, "cacheWriteInputTokens": 100,
    }]);
    assert_eq!(answer(&[], "end_turn").last()["usage"], expected);
}

#[test]
fn a_providers_tool_is_never_left_to_the_client() {
    let search = |id: &str| json!({"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": "q"}});
    let found = json!([{"title": "T", "encrypted_content": "opaque"}]);
    let result = json!({"type": "web_search_tool_result", "tool_use_id": "s1", "content": found});
    let own = json!({"type": "tool_use", "id": "c", "name": "f", "input": {}});
    let stream = answer(&[search("s1"), result, search("s2"), own], "tool_use");
    assert_eq!(stream.calls()[0], ["s1", "web_search", "{\"query\":\"q\"}"]);
    assert_eq!(stream.values("TOOL_CALL_RESULT", "content")[0], "[{\"title\":\"T\"}]");
    assert_eq!(stream.last()["outcome"]["pendingToolCallIds"], json!(["c"]));
}

#[test]
fn a_call_that_the_limit_cut_before_its_input_is_not_pending() {
    let stream = answer(&[json!({"type": "tool_use", "id": "c", "name": "f", "input": {}})], "max_tokens");
    assert_eq!(stream.last()["outcome"], json!({"type": "success"}));
}

#[test]
fn stop_reasons_that_are_failures() {
    assert_eq!(answer(&[], "refusal").ending(), "content_filter");
    assert_eq!(answer(&[], "schema_enforcement_failed").ending(), "upstream_error");
}
