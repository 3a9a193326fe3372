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
    let (values, checkpoint) = (json!({"messages": messages}), json!({"checkpoint_id": "k"}));
    Reply::json(200, &json!({"values": values, "checkpoint": checkpoint, "metadata": {"graph_id": "g"}}))
}

fn agent(id: &str, upstream: &Upstream, keys: &str) -> String {
    format!("[agents.{id}]\nkind = 'langgraph'\nurl = '{}'\n{keys}\n", upstream.url)
}

async fn gateway_of(upstream: &Upstream, keys: &str) -> Gateway {
    Gateway::start(&agent("a", upstream, keys)).await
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

#[tokio::test]
async fn with_auth_a_conversation_that_names_no_owner_goes_to_nobody() {
    let (upstream, path) = (Upstream::start(|_| saved()).await, format!("/v1/threads/{THREAD}"));
    // A run of another graph would begin from the same messages.
    for graph in ["g", "other"] {
        let agent = agent("a", &upstream, &format!("graph = '{graph}'\npass_thread_ids = true"));
        let gateway = tokens::guarded(&format!("{agent}[auth]\nallow_anonymous = true")).await;
        for caller in [gateway.as_user("eve"), gateway.as_visitor().await, (*gateway).clone()] {
            for answer in [
                caller.get(&format!("{path}/messages")).await,
                caller.post("/copilotkit/agent/a/connect", &input(THREAD, &[])).await,
                caller.post("/v1/ag-ui", &say(THREAD, "What did I say?")).await,
                caller.send("DELETE", &path, &json!(null)).await,
            ] {
                assert_eq!(answer.refusal(), (403, "FORBIDDEN"), "{}", answer.text);
                assert!(answer.text.contains("adopt_unowned_threads"), "{}", answer.text);
            }
        }
    }
    assert!(upstream.seen().iter().all(|seen| seen.method == "GET"));
}

#[tokio::test]
async fn an_agent_that_may_adopt_it_gives_it_to_the_first_caller() {
    let upstream = Upstream::start(|_| saved()).await;
    let strict = agent("a", &upstream, "graph = 'other'\npass_thread_ids = true");
    let adopting = agent("b", &upstream, "graph = 'g'\npass_thread_ids = true\nadopt_unowned_threads = true");
    let gateway = tokens::guarded(&(strict + &adopting)).await;
    assert_eq!(gateway.as_user("alice").messages(THREAD).await.len(), 2);
    assert_eq!(gateway.as_user("eve").get(&format!("/v1/threads/{THREAD}")).await.status, 403);
}

#[tokio::test]
async fn a_thread_that_a_page_has_only_created_is_new() {
    let upstream =
        Upstream::start(|_| Reply::json(200, &json!({"values": {}, "checkpoint": null, "metadata": {}}))).await;
    let gateway = tokens::guarded(&agent("a", &upstream, "graph = 'g'\npass_thread_ids = true")).await;
    gateway.as_user("alice").run(&say(THREAD, "hello")).await;
    assert!(upstream.seen().iter().any(|seen| seen.path == format!("/threads/{THREAD}/runs/stream")));
}
