//! A route of the AI SDK that saves the messages which it is sent.

use serde_json::json;

use super::agent;
use crate::support::*;

#[tokio::test]
async fn an_answer_goes_back_with_its_id_metadata_and_sources() {
    let source = json!({"type": "source-url", "sourceId": "s1", "url": "https://example.com/a", "title": "A"});
    let chunks = [
        json!({"type": "data-status", "data": "looking"}),
        json!({"type": "start", "messageId": "theirs", "messageMetadata": {"model": "m"}}),
        source.clone(),
        json!({"type": "text-delta", "id": "0", "delta": "Yes"}),
        json!({"type": "finish", "messageMetadata": {"ms": 5}}),
    ];
    let upstream = Upstream::start(move |_| chunks.iter().fold(Reply::sse(), Reply::data)).await;
    let gateway = Gateway::start(&agent("ai-sdk", &upstream)).await;
    gateway.run(&say("t", "one")).await;
    gateway.run(&say("t", "two")).await;

    let text = json!({"type": "text", "text": "Yes", "state": "done"});
    let parts = json!([{"type": "data-status", "data": "looking"}, {"type": "step-start"}, text, source]);
    let expected = json!({"id": "theirs", "role": "assistant", "parts": parts, "metadata": {"model": "m", "ms": 5}});
    assert_eq!(upstream.last().body["messages"][1], expected);
}

#[tokio::test]
async fn each_start_or_end_that_is_missing_or_doubled_counts_as_a_repair() {
    let cases = [
        ("text-start text-delta text-delta text-end finish", 0.0),
        ("text-delta text-delta text-end finish", 1.0),
        ("text-start text-start text-delta text-end finish", 1.0),
        ("text-start text-delta text-end text-end finish", 1.0),
        ("text-start text-delta finish", 1.0),
    ];
    let chunk = |kind: &str| json!({"type": kind, "id": "0", "delta": "Yes"});
    let replies = cases.map(|(kinds, _)| kinds.split(' ').map(chunk).fold(Reply::sse(), Reply::data));
    let upstream = Upstream::replying(replies).await;
    let gateway = Gateway::start(&agent("ai-sdk", &upstream)).await;
    for (at, (kinds, repairs)) in cases.into_iter().enumerate() {
        let before = gateway.metric("agui_upstream_repairs_total").await;
        assert_eq!(gateway.run(&say(&format!("t{at}"), "hi")).await.ending(), "success", "{kinds}");
        assert_eq!(gateway.metric("agui_upstream_repairs_total").await - before, repairs, "{kinds}");
    }
}
