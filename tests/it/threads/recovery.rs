//! One bad entry must not break a thread for good.

use serde_json::{Value, json};

use crate::support::*;

fn finishing(event: Value) -> Reply {
    Reply::sse().data(event).data(json!({"type": "RUN_FINISHED", "threadId": "x", "runId": "y"}))
}

fn text(id: &str) -> Reply {
    finishing(json!({"type": "TEXT_MESSAGE_CHUNK", "messageId": id, "delta": "ok"}))
}

async fn gateway_of(upstream: &Upstream, kind: &str) -> Gateway {
    Gateway::start(&format!("[agents.a]\nkind = '{kind}'\nurl = '{}'", upstream.url)).await
}

#[tokio::test]
async fn a_client_can_send_back_any_id_that_it_was_given() {
    let upstream = Upstream::replying([text(&"m".repeat(257)), text(" "), text("m")]).await;
    let gateway = gateway_of(&upstream, "ag-ui").await;
    let mut held = Vec::new();
    for id in ["u1", "u2", "u3"] {
        held.push(user(id, "hi"));
        let stream = gateway.run(&input("t", &held)).await;
        assert!(stream.all("MESSAGES_SNAPSHOT").is_empty());
        held = stream.messages(held);
    }
    assert_eq!(gateway.messages("t").await, held);
}
