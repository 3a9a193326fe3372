//! A2UI.

use serde_json::{Value, json};

use super::shop::obey;
use crate::support::{Gateway, Reply, Stream, Upstream, chat, input, say, with};

const CARD: &str = r#"{"surfaceId":"s","components":[{"id":"root","component":"Text","text":"Hi"}]}"#;

fn last_content(stream: &Stream) -> &Value {
    &stream.all("ACTIVITY_SNAPSHOT").last().unwrap()["content"]
}

#[tokio::test]
async fn a_card_is_drawn_with_the_pages_catalog_and_its_click_reaches_the_model() {
    let model = Upstream::start(obey).await;
    let gateway = Gateway::start(&(chat::agent(&model) + "a2ui = true")).await;
    assert_eq!(gateway.get("/copilotkit/info").await.json["a2ui"]["enabled"], true);
    let catalog = json!({"description": "A2UI Component Schema", "value": r#"{"catalogId":"ours"}"#});
    let drawn = gateway.run(&with(say("t", &format!("render_a2ui {CARD}")), json!({"context": [catalog]}))).await;
    assert_eq!(last_content(&drawn)["a2ui_operations"][0]["createSurface"]["catalogId"], "ours");
    assert_eq!((drawn.ending(), model.seen().len()), ("success", 1));

    let click = json!({"forwardedProps": {"a2uiAction": {"userAction": {"name": "book", "surfaceId": "s"}}}});
    gateway.run(&with(input("t", &[]), click)).await;
    assert!(model.last().said().last().unwrap().contains(r#""name":"book""#));
}

#[tokio::test]
async fn a_card_that_cannot_be_drawn_is_tried_again_in_the_same_place() {
    let looped = r#"{"surfaceId":"s","components":[{"id":"root","component":"Card","child":"root"}]}"#;
    let render = |id, arguments| Reply::sse().call(id, "render_a2ui", arguments).done();
    let replies = [render("c1", looped), render("c2", CARD), render("c3", looped), chat::text("Sorry.")];
    let model = Upstream::replying(replies).await;
    let gateway = Gateway::start(&(chat::agent(&model) + "a2ui = true")).await;

    let mended = gateway.run(&say("t", "card")).await;
    assert!(model.last().said()[2].contains("contains itself"));
    assert!(last_content(&mended)["a2ui_operations"].is_array());
    assert!(mended.values("ACTIVITY_SNAPSHOT", "messageId").iter().all(|id| *id == "a2ui-surface-c1"));
    assert_eq!(last_content(&gateway.run(&say("t", "card")).await)["status"], "failed");
}

#[tokio::test]
async fn a_runtimes_render_call_is_answered_and_its_tools_operations_are_drawn() {
    let operations = json!({"a2ui_operations": [{"version": "v0.9", "createSurface": {"surfaceId": "own"}}]});
    let upstream = Upstream::start(move |seen| {
        let ids = json!({"threadId": seen.body["threadId"], "runId": seen.body["runId"]});
        let of = |kind: &str, members: Value| with(members, json!({"type": kind}));
        let events = [
            of("RUN_STARTED", ids.clone()),
            of("TOOL_CALL_CHUNK", json!({"toolCallId": "c1", "toolCallName": "flights", "delta": "{}"})),
            of("TOOL_CALL_RESULT", json!({"messageId": "r", "toolCallId": "c1", "content": operations.to_string()})),
            of("TOOL_CALL_CHUNK", json!({"toolCallId": "c2", "toolCallName": "render_a2ui", "delta": CARD})),
            of("RUN_FINISHED", ids),
        ];
        events.iter().fold(Reply::sse(), Reply::data)
    })
    .await;
    let gateway = Gateway::start(&format!("[agents.a]\nkind = 'ag-ui'\nurl = '{}'\na2ui = true", upstream.url)).await;
    let stream = gateway.run(&say("t", "card")).await;
    assert_eq!(upstream.last().body["tools"][0]["name"], "render_a2ui");
    let stored = gateway.messages("t").await;
    let cards = stored.iter().filter(|message| message["content"]["a2ui_operations"].is_array());
    assert_eq!((cards.count(), &stream.last()["outcome"]["pendingToolCallIds"]), (2, &Value::Null));

    gateway.run(&say("t", "thanks")).await;
    assert!(upstream.last().body["messages"].to_string().contains("rendered"));
}
