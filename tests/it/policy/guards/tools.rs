//! Guards on what the gateway's own tools and runs say.

use serde_json::json;

use crate::support::{Gateway, Upstream, chat, eventually, say};
use crate::tools::shop::{Shop, answering};

#[tokio::test]
async fn a_tool_gets_masked_arguments_and_the_model_a_masked_result() {
    // The server's result starts with `did`.
    let (shop, gateway) = Shop::open("guards = 'g'\n[guards.g]\npatterns = ['\\d{6}', 'did']\non = 'tools'").await;
    assert_eq!(
        gateway.run(&say("t", r#"look {"pin":123456}"#)).await.text(),
        r#"got: [redacted] look {"pin":"[redacted]"}"#
    );
    let paused = gateway.run(&say("t", "pay {}")).await;
    gateway.run(&answering("t", &paused, &[json!({"approved": true, "editedArgs": {"pin": "654321"}})])).await;
    assert_eq!(shop.calls(), [r#"look {"pin":"[redacted]"}"#, r#"pay {"pin":"[redacted]"}"#]);
}

#[tokio::test]
async fn a_blocked_call_never_runs_and_a_blocked_result_reaches_nobody() {
    let (shop, gateway) =
        Shop::open("guards = 'g'\n[guards.g]\npatterns = ['DROP', 'did']\non = 'tools'\naction = 'block'").await;
    assert_eq!(gateway.run(&say("t", r#"look {"sql":"DROP"}"#)).await.ending(), "blocked");
    assert!(shop.calls().is_empty());

    let stream = gateway.run(&say("t", "look {}")).await;
    assert_eq!((stream.ending(), shop.calls().len()), ("blocked", 1));
    assert_eq!(gateway.run(&say("t", "hello")).await.text(), "re: hello");
    let everything = format!("{stream:?}{:?}{}", gateway.messages("t").await, shop.model.last().body);
    assert!(everything.contains("withheld") && !everything.contains("did look"), "{everything}");
}

#[tokio::test]
async fn a_title_is_masked() {
    let model = Upstream::replying([chat::text("Go."), chat::text("Project Falcon plans")]).await;
    let gateway =
        Gateway::start(&(chat::agent(&model) + "titles = true\nguards = 'g'\n[guards.g]\npatterns = 'Falcon'")).await;
    gateway.run(&say("t", "Hi")).await;
    eventually("the thread has its name", async || gateway.thread("t").await["name"] == "Project [redacted] plans")
        .await;
}
