//! Faults and edge cases. `tests/e2e/graphs/existing.test.js` adopts and imports from a real server.

use serde_json::json;

use crate::support::*;

const THREAD: &str = "6b4f858c-aa28-4bdd-ac07-6ed90d3fdeca";

fn saved() -> Reply {
    let picture = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
    let messages = json!([
        {"type": "system", "id": "s", "content": "The operator's secret"},
        {"type": "human", "id": "u", "content": [{"type": "text", "text": "Look"}, picture]},
        {"type": "ai", "content": "", "tool_calls": [{"id": "c", "name": "pick", "args": {"n": 1}}]},
    ]);
    Reply::json(200, &json!({"values": {"messages": messages}, "metadata": {"graph_id": "g"}}))
}

async fn gateway_of(upstream: &Upstream, keys: &str) -> Gateway {
    Gateway::start(&format!("[agents.a]\nkind = 'langgraph'\nurl = '{}'\n{keys}", upstream.url)).await
}

#[tokio::test]
async fn an_adopted_thread_has_its_media_and_open_calls_but_no_system_messages() {
    let upstream = Upstream::start(|_| saved()).await;
    let gateway = gateway_of(&upstream, "graph = 'g'\npass_thread_ids = true").await;
    let messages = gateway.messages(THREAD).await;
    assert_eq!(messages.len(), 2);
    assert_eq!(messages[0]["content"][1]["source"], json!({"type": "data", "value": "AAAA", "mimeType": "image/png"}));
    let thread = gateway.thread(THREAD).await;
    assert_eq!((&thread["preview"], &thread["pendingToolCallIds"]), (&json!("Look"), &json!(["c"])));
    assert_eq!(upstream.seen().len(), 2);

    let respelled = gateway.get(&format!("/v1/threads/{}", THREAD.to_uppercase())).await;
    assert_eq!(respelled.refusal(), (403, "FORBIDDEN"));
}

#[tokio::test]
async fn nothing_is_adopted_from_another_graph_or_without_the_key() {
    let upstream = Upstream::start(|_| saved()).await;
    for keys in ["graph = 'other'\npass_thread_ids = true", "graph = 'g'"] {
        assert_eq!(gateway_of(&upstream, keys).await.get(&format!("/v1/threads/{THREAD}")).await.status, 404);
    }
}

#[tokio::test]
async fn an_upstream_that_is_down_on_first_touch_does_not_cost_the_thread_its_past() {
    let down = || Reply::json(503, &json!({}));
    let upstream = Upstream::replying([down(), down(), saved(), saved()]).await;
    let gateway = gateway_of(&upstream, "graph = 'g'\npass_thread_ids = true").await;
    assert_eq!(gateway.run(&say(THREAD, "hello")).await.ending(), "overloaded");
    assert_eq!(gateway.get(&format!("/v1/threads/{THREAD}")).await.refusal(), (503, "UPSTREAM_UNAVAILABLE"));
    assert_eq!(gateway.messages(THREAD).await.len(), 2);
}
