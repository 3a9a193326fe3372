//! What the rules do with a call.

use serde_json::json;

use crate::support::{Gateway, Upstream, chat, say, tokens, with};
use crate::tools::shop::{Shop, obey, rule, warnings};

#[tokio::test]
async fn the_first_rule_that_matches_the_arguments_and_the_caller_decides() {
    let large = "when = \"args.amount > 100 && !('finance' in caller.permissions)\"\naction = 'ask'";
    let shop = Shop::start().await;
    let gateway = tokens::guarded(&shop.config(&(rule("P*", large) + &rule("pay", "action = 'allow'")))).await;
    let finance = gateway.with_token(&tokens::signed(json!({"sub": "bob", "scope": "finance"})));
    let alice = gateway.as_user("alice");
    assert_eq!(alice.run(&say("a", r#"pay {"amount":100}"#)).await.ending(), "success");
    assert_eq!(alice.run(&say("b", r#"pay {"amount":100.5}"#)).await.ending(), "interrupt");
    assert_eq!(finance.run(&say("c", r#"pay {"amount":900}"#)).await.ending(), "success");
    assert_eq!(shop.calls(), [r#"pay {"amount":100}"#, r#"pay {"amount":900}"#]);
}

#[tokio::test]
async fn a_condition_that_cannot_be_evaluated_denies() {
    let rules = rule("pay", "when = 'args.amount > 100'\naction = 'ask'") + &rule("pay", "action = 'allow'");
    let (shop, gateway) = Shop::open(&rules).await;
    for arguments in ["{}", r#"{"amount":"900"}"#, r#"{"amount":null}"#, r#"{"amount":[900]}"#] {
        assert!(
            gateway.run(&say("t", &format!("pay {arguments}"))).await.text().contains("not allowed"),
            "{arguments}"
        );
    }
    assert!(shop.calls().is_empty());
}

#[tokio::test]
async fn a_denied_tool_is_not_offered_and_does_not_run_if_it_is_called_anyway() {
    let (shop, gateway) = Shop::open(&rule("mcp__shop__*look", "action = 'deny'")).await;
    assert!(gateway.run(&say("t", "look {}")).await.text().contains("not allowed"));
    assert_eq!(shop.offered(), ["pay", "slow_pay"]);
    assert!(shop.calls().is_empty());
}

#[tokio::test]
async fn deny_holds_for_the_pages_tools_too() {
    let model = Upstream::start(obey).await;
    let rules = rule("wipe", "action = 'deny'") + &rule("paint", "when = \"args.colour == 'red'\"\naction = 'deny'");
    let gateway = Gateway::start(&(chat::agent(&model) + &rules)).await;
    let tools = json!({"tools": [{"name": "wipe", "description": "d"}, {"name": "paint", "description": "d"}]});

    let denied = gateway.run(&with(say("t", r#"paint {"colour":"red"}"#), tools.clone())).await;
    assert!(denied.text().contains("not allowed") && denied.last()["outcome"]["pendingToolCallIds"].is_null());
    assert_eq!((warnings(&denied), model.last().body["tools"].as_array().unwrap().len()), (vec!["tools_ignored"], 1));

    let allowed = gateway.run(&with(say("t", r#"paint {"colour":"teal"}"#), tools)).await;
    assert_eq!(allowed.last()["outcome"]["pendingToolCallIds"], json!([allowed.calls()[0][0]]));
}

#[tokio::test]
async fn a_rule_that_only_hides_leaves_the_decision_to_later_rules() {
    let (shop, gateway) = Shop::open(&(rule("*look", "hide = true") + &rule("look", "action = 'deny'"))).await;
    let run = gateway.run(&say("t", "look {}")).await;
    assert!(run.text().contains("not allowed") && run.calls().is_empty(), "{:?}", run.events);
    assert_eq!((shop.calls().len(), shop.offered()), (0, ["pay", "slow_look", "slow_pay"].map(String::from).to_vec()));
}
