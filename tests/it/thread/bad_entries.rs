//! One bad entry must not break a thread for good.

use serde_json::{Value, json};

use crate::support::*;

fn finishing(event: Value) -> Reply {
    Reply::sse().data(event).data(json!({"type": "RUN_FINISHED", "threadId": "x", "runId": "y"}))
}

fn text(id: &str) -> Reply {
    finishing(json!({"type": "TEXT_MESSAGE_CHUNK", "messageId": id, "delta": "ok"}))
}

async fn gateway_of(upstream: &Upstream) -> Gateway {
    Gateway::start(&format!("[agents.a]\nkind = 'ag-ui'\nurl = '{}'", upstream.url)).await
}

#[tokio::test]
async fn a_client_can_send_back_any_id_that_it_was_given() {
    let upstream = Upstream::replying([text(&"m".repeat(257)), text(" "), text("m")]).await;
    let gateway = gateway_of(&upstream).await;
    let mut held = Vec::new();
    for id in ["u1", "u2", "u3"] {
        held.push(user(id, "hi"));
        let stream = gateway.run(&input("t", &held)).await;
        assert!(stream.all("MESSAGES_SNAPSHOT").is_empty());
        held = stream.messages(held);
    }
    assert_eq!(gateway.messages("t").await, held);
}

#[tokio::test]
async fn a_message_that_the_upstream_objects_to_stops_going_with_later_turns() {
    let upstream = Upstream::start(|seen| match seen.body.to_string().contains("poison") {
        true => Reply::json(400, &json!({})),
        false => text("m"),
    })
    .await;
    let gateway = gateway_of(&upstream).await;
    for (text, ending) in [("poison", "rejected"), ("two", "rejected"), ("three", "success"), ("four", "success")] {
        assert_eq!(gateway.run(&say("t", text)).await.ending(), ending, "{text}");
    }
    assert_eq!(upstream.last().said(), ["user: two", "user: three", "assistant: ok", "user: four"]);
    assert_eq!(gateway.messages("t").await[0]["content"], "poison");
}

#[tokio::test]
async fn a_state_too_large_for_clients_fails_only_the_run_that_reports_it() {
    let notes = "n".repeat(200);
    let huge = json!({"type": "STATE_SNAPSHOT", "snapshot": {"notes": notes, "blob": "x".repeat(10_000_000)}});
    let shrink = json!({"type": "STATE_DELTA", "delta": [{"op": "remove", "path": "/blob"}]});
    let upstream = Upstream::replying([finishing(huge), text("m"), finishing(shrink)]).await;
    let gateway = gateway_of(&upstream).await;
    assert_eq!(gateway.run(&say("t", "one")).await.ending(), "output_too_large");
    assert_eq!(gateway.run(&say("t", "two")).await.ending(), "success");
    assert_eq!(gateway.run(&say("t", "three")).await.state(json!({})), json!({"notes": notes}));
}

#[tokio::test]
async fn a_tool_result_that_the_upstream_objects_to_gives_way_to_a_stand_in() {
    let upstream = Upstream::start(|seen| match seen.said().len() {
        1 => Reply::sse().call("c1", "read_page", "{}").done(),
        _ if seen.body.to_string().contains("poison") => Reply::json(400, &json!({})),
        _ => chat::text("ok"),
    })
    .await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    gateway.run(&with(say("t", "one"), json!({"tools": [{"name": "read_page", "description": "Reads it"}]}))).await;
    assert_eq!(gateway.run(&input("t", &[tool_result("r1", "c1", "poison")])).await.ending(), "rejected");
    for (text, ending) in [("two", "success"), ("three", "success")] {
        assert_eq!(gateway.run(&say("t", text)).await.ending(), ending, "{text}");
    }
    let said = upstream.last().said();
    assert!(said[3].starts_with("tool: ") && said[3].contains("could not be delivered"), "{said:?}");
    assert_eq!(gateway.messages("t").await[2]["content"], "poison");
}

#[tokio::test]
async fn a_runtime_is_spared_the_media_and_the_result_that_it_has_refused() {
    let upstream = Upstream::start(|seen| match seen.said().len() {
        _ if seen.body.to_string().contains("poison") => Reply::json(400, &json!({})),
        2 => finishing(json!({"type": "TOOL_CALL_CHUNK", "toolCallId": "c1", "toolCallName": "read", "delta": "{}"})),
        _ => text("m"),
    })
    .await;
    let gateway = gateway_of(&upstream).await;
    let picture = json!([{"type": "image", "source": {"type": "url", "value": "https://example.com/poison"}}]);
    let requests = [
        (input("t", &[json!({"id": "u1", "role": "user", "content": picture})]), "rejected"),
        (say("t", "two"), "success"),
        (input("t", &[tool_result("r1", "c1", "poison")]), "rejected"),
        (say("t", "three"), "rejected"),
        (say("t", "four"), "success"),
    ];
    for (request, ending) in requests {
        assert_eq!(gateway.run(&request).await.ending(), ending, "{request}");
    }
    assert!(upstream.last().body.to_string().contains("could not be delivered"));
}
