//! The threads that every format's store has.

use serde_json::json;

use super::add;
use crate::support::*;

pub async fn go_on(alice: &Client, model: &Upstream) {
    chats_go_on(alice, model).await;
    the_pending_call_takes_its_result(alice, model).await;
    the_upload_still_reaches_the_model(alice, model).await;
    the_pause_is_answered_once(alice).await;
    the_state_counts_on(alice).await;
}

async fn chats_go_on(alice: &Client, model: &Upstream) {
    let histories = [
        ("chat", vec!["user: Grüße 👋", "assistant: ok", "user: and again", "assistant: ok", "user: next"]),
        ("edited", vec!["user: second wording", "assistant: ok", "user: next"]),
        ("failed", vec!["user: cut", "assistant: Pay 4", "user: next"]),
        ("crashed", vec!["user: slow 100", "user: next"]),
    ];
    for (thread, history) in histories {
        assert_eq!(add(alice, "default", thread, user("next", "next")).await.text(), "re: next");
        assert_eq!(model.last().said(), history);
    }
    assert_eq!(alice.thread("chat").await["name"], "A named thread");
}

async fn the_pending_call_takes_its_result(alice: &Client, model: &Upstream) {
    let call = alice.thread("pending-call").await["pendingToolCallIds"][0].take();
    add(alice, "default", "pending-call", tool_result("result", call.as_str().unwrap(), "12 left")).await;
    assert_eq!(model.last().said(), ["user: tool", "assistant: ", "tool: 12 left"]);
    assert_eq!(model.last().body["messages"][2]["tool_call_id"], call);
    assert_eq!(alice.thread("pending-call").await["pendingToolCallIds"], json!([]));
}

async fn the_upload_still_reaches_the_model(alice: &Client, model: &Upstream) {
    add(alice, "default", "upload", user("next", "next")).await;
    let first = model.last().body["messages"][0].to_string();
    assert!(first.contains("shelf 7 holds the washers"), "{first}");
}

async fn the_pause_is_answered_once(alice: &Client) {
    let interrupt = alice.thread("paused").await["interrupts"][0]["id"].take();
    let resume = json!({"resume": [{"interruptId": interrupt, "status": "resolved", "payload": {"approved": true}}]});
    let stream = alice.run_at("/v1/ag-ui/demo", &with(input("paused", &[]), resume.clone())).await;
    assert_eq!(stream.text(), "The demo refund was approved.");
    assert_eq!(alice.thread("paused").await["interrupts"], json!([]));

    alice.post("/v1/ag-ui/demo", &with(input("paused", &[]), resume)).await;
    assert_eq!(alice.messages("paused").await.len(), 3);
}

async fn the_state_counts_on(alice: &Client) {
    assert_eq!(add(alice, "demo", "state", user("next", "state")).await.text(), "The shared counter is now 2.");
    assert_eq!(alice.thread("state").await["state"], json!({"counter": 2}));
}
