//! `titles`.

use serde_json::json;

use crate::support::{Gate, Gateway, Reply, Upstream, chat, eventually, say};

async fn start(replies: impl IntoIterator<Item = Reply>) -> (Upstream, Gateway) {
    let model = Upstream::replying(replies).await;
    let gateway = Gateway::start(&(chat::agent(&model) + "titles = true")).await;
    (model, gateway)
}

async fn is_named(gateway: &Gateway, name: &str) {
    eventually("the thread has its name", async || gateway.thread("t").await["name"] == name).await;
}

#[tokio::test]
async fn a_thread_is_named_once_and_neither_run_waits_for_that() {
    let gate = Gate::closed();
    let (model, gateway) =
        start([chat::text("Go."), chat::text("\"Oslo trip\"").delay_head(&gate), chat::text("Ja.")]).await;
    assert_eq!(gateway.run(&say("t", "Should I visit Oslo?")).await.ending(), "success");
    model.has_seen(2).await;
    assert_eq!(gateway.run(&say("t", "Really?")).await.text(), "Ja.");
    gate.open();
    is_named(&gateway, "Oslo trip").await;
    assert_eq!((gateway.messages("t").await.len(), model.seen().len()), (4, 3));
    assert_eq!(gateway.operator().get("/v1/threads").await.json["threads"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn the_first_words_serve_if_the_model_gives_no_title() {
    let (_model, gateway) = start([chat::text("Go."), Reply::json(401, &json!({}))]).await;
    gateway.run(&say("t", "Should I visit Oslo?")).await;
    is_named(&gateway, "Should I visit Oslo?").await;
}

#[tokio::test]
async fn a_name_that_the_user_gives_meanwhile_stays() {
    let gate = Gate::closed();
    let (model, mut gateway) = start([chat::text("Go."), chat::text("Oslo trip").delay_head(&gate)]).await;
    gateway.run(&say("t", "Should I visit Oslo?")).await;
    model.has_seen(2).await;
    assert_eq!(gateway.send("PATCH", "/v1/threads/t", &json!({"name": "Mine"})).await.status, 200);
    gate.open();
    eventually("both answers are counted", async || gateway.metric("agui_tokens_total").await == 20.0).await;
    // Nothing shows that a title was dropped, but a drain waits for whatever is still to be stored.
    gateway.signal("TERM");
    assert!(gateway.exit_status().await.success());
    gateway.crash_and_restart().await;
    assert_eq!(gateway.thread("t").await["name"], "Mine");
}
