//! Faults that other bridges have shipped, on Chat Completions streams.

use serde_json::{Value, json};

use super::scripts::SECRET;
use crate::support::chat::{self, chunk};
use crate::support::{Gateway, Reply, Seen, Stream, Upstream, contents, say};

async fn run(reply: Reply) -> Stream {
    let upstream = Upstream::replying([reply]).await;
    Gateway::start(&(chat::agent(&upstream) + "retries = 0")).await.run(&say("t", "hi")).await
}

async fn run_deltas(deltas: impl IntoIterator<Item = Value>) -> Stream {
    let stream = run(deltas.into_iter().map(chunk).fold(Reply::sse(), Reply::data).done()).await;
    assert_eq!(stream.ending(), "success");
    stream
}

fn call(id: Option<&str>, arguments: &str) -> Value {
    json!([{"index": 0, "id": id, "function": {"name": id.map(|_| "find"), "arguments": arguments}}])
}

fn finish(reason: &str) -> Value {
    json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
}

#[tokio::test]
async fn text_after_a_call_joins_the_same_message() {
    let deltas = [json!({"content": "One"}), json!({"tool_calls": call(Some("c1"), "{}")}), json!({"content": " two"})];
    assert_eq!(contents(&run_deltas(deltas).await.messages(Vec::new())), ["One two"]);
}

#[tokio::test]
async fn a_cut_stream_keeps_its_text_and_withdraws_its_call() {
    let stream = run(Reply::sse().token("Pay 4").call("c1", "pay", "{}")).await;
    assert_eq!(stream.ending(), "truncated");
    let held = stream.all("MESSAGES_SNAPSHOT")[0]["messages"].as_array().unwrap();
    assert_eq!(contents(held), ["hi", "Pay 4"]);
    assert_eq!(held[1]["toolCalls"], Value::Null);
}

#[tokio::test]
async fn an_error_inside_a_200_is_never_a_success() {
    let error = json!({"error": {"message": "queue full"}});
    let replies = [
        Reply::sse().data(&error).data("[DONE]"),
        Reply::sse().token("a").data(finish("stop")).data(&error).data("[DONE]"),
        Reply::sse().token("a").data(finish("error")).data("[DONE]"),
        Reply::sse().data(json!({"object": "error", "message": "queue full"})).data("[DONE]"),
        Reply::sse().bytes("event: error\ndata: queue full\n\n"),
        Reply::sse().token("a").bytes(format!("error: {error}\n\n")).data("[DONE]"),
        Reply::json(200, &error),
    ];
    for (case, reply) in replies.into_iter().enumerate() {
        assert_eq!(run(reply).await.ending(), "upstream_error", "case {case}");
    }
}

#[tokio::test]
async fn a_refusal_is_never_a_blank_turn() {
    assert_eq!(run_deltas([json!({"content": null, "refusal": "Not that."})]).await.text(), "Not that.");
    assert_eq!(run(Reply::sse().data(finish("content_filter")).data("[DONE]")).await.ending(), "content_filter");
}

#[tokio::test]
async fn empty_deltas_are_dropped_and_spaces_kept() {
    let stream = run_deltas(["", "a", " ", "b", ""].map(|text| json!({"role": "assistant", "content": text}))).await;
    assert_eq!(stream.values("TEXT_MESSAGE_CONTENT", "delta"), ["a", " ", "b"]);
}

#[tokio::test]
async fn chunks_without_a_choice_or_a_delta_are_passed_over() {
    let no_delta = json!({"choices": [{"index": 0, "content_filter_results": {}}]});
    let stream =
        run(Reply::sse().data(json!({"id": "", "choices": []})).token("a").data(no_delta).token("b").done()).await;
    assert_eq!((contents(&stream.messages(Vec::new())), stream.ending()), (vec!["ab"], "success"));
}

#[tokio::test]
async fn reasoning_and_answer_have_different_ids() {
    let held = run_deltas([json!({"reasoning_content": "hm"}), json!({"content": "Yes"})]).await.messages(Vec::new());
    assert_eq!(contents(&held), ["hm", "Yes"]);
    assert_ne!(held[0]["id"], held[1]["id"]);
}

#[tokio::test]
async fn a_new_id_starts_a_call_whatever_its_index() {
    let calls = [call(Some("c1"), "{\"q\":1}"), call(Some("c2"), "{\"q\":2}")];
    let stream = run_deltas(calls.map(|call| json!({"tool_calls": call}))).await;
    assert_eq!(stream.calls(), [["c1", "find", "{\"q\":1}"], ["c2", "find", "{\"q\":2}"]]);
    assert_eq!(stream.last()["outcome"]["pendingToolCallIds"], json!(["c1", "c2"]));
}

#[tokio::test]
async fn a_whole_call_in_one_chunk_has_all_three_events() {
    let stream = run_deltas([json!({"tool_calls": call(Some("c1"), "{\"q\":1}")})]).await;
    assert_eq!(stream.types(), ["RUN_STARTED", "TOOL_CALL_START", "TOOL_CALL_ARGS", "TOOL_CALL_END", "RUN_FINISHED"]);
    assert_eq!(stream.calls(), [["c1", "find", "{\"q\":1}"]]);
}

#[tokio::test]
async fn every_field_of_a_chunk_is_read() {
    let both = json!({"content": " look.", "tool_calls": call(Some("c1"), "{\"q\"")});
    let stream = run_deltas([json!({"content": "Let me"}), both, json!({"tool_calls": call(None, ":1}")})]).await;
    assert_eq!(stream.text(), "Let me look.");
    assert_eq!(stream.calls(), [["c1", "find", "{\"q\":1}"]]);
}

#[tokio::test]
async fn a_character_split_across_writes_arrives_whole() {
    let frame = format!("data: {}\r\n\r\n", chunk(json!({"content": "€\u{2028}😀"})));
    let reply = frame.bytes().fold(Reply::sse(), |reply, byte| reply.bytes(vec![byte]));
    assert_eq!(run(reply.done()).await.text(), "€\u{2028}😀");
}

#[tokio::test]
async fn a_providers_words_reach_the_log_and_the_client_gets_a_reason() {
    let cases = [
        (429, "rate_limit_exceeded", "rate_limited"),
        (429, "insufficient_quota", "quota_exhausted"),
        (400, "context_length_exceeded", "context_too_long"),
        (400, "Prompt is too long: 9 tokens > 8", "context_too_long"),
        (400, "content_filter", "content_filter"),
        (400, "invalid_request_error", "rejected"),
        (401, "invalid_api_key", "upstream_auth"),
        (404, "model_not_found", "upstream_not_found"),
        (529, "overloaded_error", "overloaded"),
        (500, "server_error", "upstream_error"),
    ];
    let refusal = |(status, code, _)| Reply::json(status, &json!({"error": {"code": code, "message": SECRET}}));
    let asked_for = move |seen: &Seen| cases.into_iter().find(|(_, code, _)| seen.said()[0] == format!("user: {code}"));
    let upstream = Upstream::start(move |seen| refusal(asked_for(seen).unwrap())).await;
    let gateway = Gateway::start(&(chat::agent(&upstream) + "retries = 0")).await;
    for (_, code, reason) in cases {
        let stream = gateway.run(&say(code, code)).await;
        assert_eq!(stream.ending(), reason);
        assert!(!format!("{stream:?}").contains(SECRET));
        gateway.logs(stream.last()["metadata"]["requestId"].as_str().unwrap()).await;
    }
    gateway.logs(SECRET).await;
}
