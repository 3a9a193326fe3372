//! A hidden call stays hidden, whatever it returns and whatever becomes of its rule.

use super::fixtures::replies::card_result;
use super::fixtures::requests::places_showing;
use super::fixtures::shop::Shop;
use super::fixtures::{Site, rule};
use crate::support::{Reply, Upstream, chat, say};

const SECRET: &str = "combination-of-the-safe";

async fn model() -> Upstream {
    let call = Reply::sse().call("c", "open_vault", "{}").done();
    Upstream::replying([call, chat::text("Done."), chat::text("Again.")]).await
}

fn with_hidden_vault(model: &Upstream, shop: &Shop, keys: &str) -> String {
    let hide = rule("chat", "open_vault", "hide = true");
    format!("{}{}mcp = ['vault']\n{keys}\n{hide}", shop.config("vault"), chat::agent(model))
}

#[tokio::test]
async fn a_hidden_tools_result_draws_no_card() {
    let (model, shop) = (model().await, Shop::start(|_| card_result(SECRET)).await);
    let site = Site::start(&with_hidden_vault(&model, &shop, "a2ui = true")).await;
    let run = site.alice().run(&say("t", "Open it")).await;
    assert!(model.last().body.to_string().contains(SECRET));
    assert_eq!(places_showing(SECRET, &site.alice(), &run).await, [""; 0]);
}

#[tokio::test]
async fn a_hidden_call_stays_hidden_once_its_server_and_rule_are_removed() {
    let (model, shop) = (model().await, Shop::start(|_| SECRET.to_owned()).await);
    let site = Site::start(&with_hidden_vault(&model, &shop, "")).await;
    let alice = site.alice();
    let first = alice.run(&say("t", "Open it")).await;
    assert_eq!(places_showing(SECRET, &alice, &first).await, [""; 0]);

    site.reload(&(chat::agent(&model) + "messages_snapshot = true")).await;
    let second = alice.run(&say("t", "Thanks")).await;
    assert!(site.operator().get("/v1/admin/threads/t/messages").await.text.contains(SECRET));
    for text in [SECRET, "open_vault"] {
        assert_eq!(places_showing(text, &alice, &second).await, [""; 0], "{text}");
    }
}
