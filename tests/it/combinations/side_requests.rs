//! Titles, suggestions and an MCP App's requests go beside a thread's runs, and are not taken for them.

use serde_json::{Value, json};

use super::fixtures::requests::{SUGGEST, suggestion};
use super::fixtures::shop::Shop;
use super::fixtures::{Site, allow_late_writes, settled};
use crate::support::{Gate, Reply, Upstream, chat, input, say, with};

async fn name_once_given(site: &Site) -> Value {
    settled(async || site.alice().thread("t").await["name"].clone(), |name| !name.is_null()).await
}

/// A site whose thread `t` has failed, and an MCP App's request to that thread.
async fn failed_thread_and_ping() -> (Site, Value, impl Sized) {
    let model = Upstream::replying([Reply::sse().token("Half").data(json!({"error": {"message": "boom"}}))]).await;
    let shop = Shop::start(str::to_owned).await;
    let site = Site::start(&format!("{}{}mcp = ['shop']", shop.config("shop"), chat::agent(&model))).await;
    assert_eq!(site.alice().run(&say("t", "Hello")).await.ending(), "upstream_error");
    let props = json!({"__proxiedMCPRequest": {"serverId": "shop", "method": "ping"}});
    (site, with(input("t", &[]), json!({"forwardedProps": props})), (model, shop))
}

#[tokio::test]
async fn a_deleted_threads_title_does_not_go_to_a_new_thread_of_that_id() {
    let (old, new) = (Gate::closed(), Gate::closed());
    let title = |text, gate| chat::text(text).delay_head(gate);
    let model = Upstream::replying([chat::text("A"), title("Old", &old), chat::text("B"), title("New", &new)]).await;
    let site = Site::start(&(chat::agent(&model) + "titles = true")).await;
    let alice = site.alice();
    alice.run(&say("t", "First")).await;
    model.has_seen(2).await;
    assert_eq!(alice.send("DELETE", "/v1/threads/t", &Value::Null).await.status, 204);
    alice.run(&say("t", "Second")).await;
    model.has_seen(4).await;

    old.open();
    allow_late_writes().await;
    new.open();
    assert_eq!(name_once_given(&site).await, "New");
}

#[tokio::test]
async fn an_apps_request_leaves_a_failed_thread_as_it_is() {
    let (site, ping, _servers) = failed_thread_and_ping().await;
    let alice = site.alice();
    let standing = |thread: Value| json!({"status": thread["status"], "lastRun": thread["lastRun"]});
    let before = standing(alice.thread("t").await);
    assert_eq!([&before["status"], &before["lastRun"]["reason"]], ["failed", "upstream_error"]);
    assert_eq!(alice.run(&ping).await.last()["result"], json!({}));
    assert_eq!(standing(alice.thread("t").await), before);
}

#[tokio::test]
async fn an_apps_request_is_not_counted_as_a_run() {
    let (site, ping, _servers) = failed_thread_and_ping().await;
    assert_eq!(site.alice().run(&ping).await.last()["result"], json!({}));
    assert_eq!(site.usage("caller").await[0]["runs"], 1);
}

#[tokio::test]
async fn a_title_is_paid_for_and_only_a_suggestion_is_also_counted_as_a_run() {
    let model = Upstream::start(|_| chat::text("Oslo")).await;
    let site = Site::start(&(chat::agent(&model) + "titles = true")).await;
    site.alice().run(&say("t", "Where to?")).await;
    assert_eq!(name_once_given(&site).await, "Oslo");
    site.alice().run_at(SUGGEST, &suggestion("Suggest something")).await;

    let rows = settled(async || site.usage("caller").await, |rows| rows[0]["inputTokens"] == 21).await;
    assert_eq!([&rows[0]["inputTokens"], &rows[0]["outputTokens"], &rows[0]["runs"]], [21, 9, 2]);
}
