//! The loop inside one run.

use serde_json::json;

use crate::support::{Gateway, Launch, Reply, Upstream, chat, contents, eventually, input, say, tokens};
use crate::support::{tool_result, user, with};
use crate::tools::shop::{Shop, obey};

#[tokio::test]
async fn a_read_only_tool_runs_inside_the_run_and_is_stored() {
    let (shop, gateway) = Shop::open("").await;
    let stream = gateway.run(&say("t", r#"look {"at":1}"#)).await;
    assert_eq!((stream.ending(), stream.text().as_str()), ("success", r#"got: did look {"at":1}"#));
    assert_eq!(shop.offered(), ["look", "pay", "slow_look", "slow_pay"]);
    let stored = gateway.messages("t").await;
    assert_eq!(contents(&stored)[2..], [r#"did look {"at":1}"#, r#"got: did look {"at":1}"#]);
    assert_eq!(stream.last()["usage"][0]["totalTokens"], 20);
}

#[tokio::test]
async fn calls_of_one_turn_run_side_by_side() {
    let (shop, gateway) = Shop::open("").await;
    let mut reader = gateway.open("/v1/ag-ui", &say("t", "slow_look {\"n\":1}\nslow_look {\"n\":2}\nlook {}")).await;
    reader.until("did look").await;
    eventually("both slow calls have begun", async || shop.calls().len() == 3).await;
    shop.gate.open();
    let stream = reader.finish().await;
    assert_eq!((stream.ending(), stream.all("TOOL_CALL_RESULT").len()), ("success", 3));
}

#[tokio::test]
async fn the_pages_call_waits_for_the_page_while_the_gateways_runs() {
    let (shop, gateway) = Shop::open("").await;
    let tools = json!({"tools": [{"name": "paint", "description": "d", "parameters": {}}]});
    let first = gateway.run(&with(say("t", "paint {}\nlook {}"), tools.clone())).await;
    let paint = &first.calls()[0][0];
    assert_eq!(first.last()["outcome"]["pendingToolCallIds"], json!([paint]));
    assert_eq!(shop.model.seen().len(), 1);

    let second = gateway.run(&with(input("t", &[tool_result("r", paint, "painted")]), tools)).await;
    assert!(second.text().contains("painted") && second.text().contains("did look"), "{}", second.text());
    assert_eq!(shop.calls(), ["look {}"]);
}

#[tokio::test]
async fn a_page_cannot_stand_in_for_a_tool_of_the_gateways() {
    let (shop, gateway) = Shop::open("").await;
    let tools = json!({"tools": [{"name": "look", "description": "the page's", "parameters": {}}]});
    let stream = gateway.run(&with(say("t", "look {}"), tools)).await;
    assert_eq!(stream.text(), "got: did look {}");
    assert!(!shop.model.last().body.to_string().contains("the page's"));
}

#[tokio::test]
async fn a_made_up_tool_or_broken_arguments_are_the_models_to_mend() {
    let (shop, gateway) = Shop::open("").await;
    let stream = gateway.run(&say("t", "teleport {}\nlook {oops")).await;
    assert_eq!(stream.ending(), "success");
    assert!(stream.text().contains("no such tool") && stream.text().contains("not a JSON object"), "{}", stream.text());
    assert!(shop.calls().is_empty());
}

async fn with_a_model_that_never_stops() -> Shop {
    let mut turn = 0;
    let model = Upstream::start(move |seen| {
        turn += 1;
        if seen.said().last().unwrap() == "user: enough" {
            return obey(seen);
        }
        Reply::sse().call(&format!("c{turn}"), "look", "{}").done()
    });
    Shop { model: model.await, ..Shop::start().await }
}

#[tokio::test]
async fn max_turns_ends_a_loop_and_the_thread_goes_on() {
    let shop = with_a_model_that_never_stops().await;
    let gateway = Gateway::start(&shop.config("max_turns = 3")).await;
    let stream = gateway.run(&say("t", "go")).await;
    assert_eq!((stream.ending(), shop.model.seen().len()), ("too_many_turns", 3));
    assert_eq!(gateway.run(&say("t", "enough")).await.text(), "re: enough");
}

#[tokio::test]
async fn the_token_budget_is_checked_before_each_turn() {
    let shop = with_a_model_that_never_stops().await;
    let gateway = tokens::guarded(&shop.config("[limits]\ntokens_per_day = 25")).await;
    let stream = gateway.as_user("alice").run(&say("t", "go")).await;
    assert_eq!((stream.ending(), shop.model.seen().len()), ("budget_spent", 3));
}

#[tokio::test]
async fn a_stop_cancels_a_running_tool_and_the_model_is_told_later() {
    let (shop, gateway) = Shop::open("").await;
    let reader = gateway.open("/v1/ag-ui", &say("t", "slow_look {}")).await;
    eventually("the call has begun", async || shop.calls().len() == 1).await;
    gateway.cancel("t").await;
    assert_eq!(reader.finish().await.ending(), "cancelled");
    shop.server.all_closed().await;

    gateway.run(&say("t", "and?")).await;
    assert!(shop.model.last().said()[2].contains("The run was stopped"), "{:?}", shop.model.last().said());
}

#[tokio::test]
async fn a_retry_after_a_failed_turn_keeps_the_result_and_does_not_run_the_tool_again() {
    let replies = [
        Reply::sse().call("c1", "look", "{}").done(),
        Reply::sse().token("half").data(json!({"error": {"message": "boom"}})),
        chat::text("whole"),
    ];
    let shop = Shop { model: Upstream::replying(replies).await, ..Shop::start().await };
    let gateway = Gateway::start(&shop.config("")).await;
    assert_eq!(gateway.run(&input("t", &[user("u", "go")])).await.last()["type"], "RUN_ERROR");
    assert_eq!(gateway.run(&input("t", &[user("u", "go")])).await.text(), "whole");
    assert_eq!(contents(&gateway.messages("t").await), ["go", "", "did look {}", "whole"]);
    assert_eq!(shop.calls(), ["look {}"]);
}

#[tokio::test]
async fn a_suggestion_runs_no_tool() {
    let (shop, gateway) = Shop::open("").await;
    let tools = json!({"tools": [{"name": "copilotkitSuggest", "description": "d", "parameters": {}}]});
    gateway.run_at("/copilotkit/agent/chat/suggest", &with(say("t", "look {}"), tools)).await;
    assert_eq!(shop.offered(), ["copilotkitSuggest"]);
    assert!(shop.server.seen().is_empty());
}

#[tokio::test]
async fn flags_alone_give_an_agent_with_tools() {
    let shop = Shop::start().await;
    let (model, server) = (format!("{}/v1", shop.model.url), format!("{}/mcp", shop.server.url));
    let gateway = Launch::new("").args(&["--upstream", &model, "--model", "m", "--mcp", &server]).start().await;
    assert_eq!(gateway.run(&say("t", "look {}")).await.text(), "got: did look {}");
}

#[tokio::test]
async fn each_caller_reaches_the_server_under_their_own_identity() {
    let shop = Shop::start().await;
    let gateway = tokens::guarded(&shop.config("[mcp.shop.identity]\nmode = 'header'")).await;
    for (thread, caller) in [("a", "alice"), ("b", "bob"), ("c", "alice")] {
        gateway.as_user(caller).with_header("x-user-id", "root").run(&say(thread, "look {}")).await;
        assert_eq!(shop.server.last().header("x-user-id"), Some(caller));
    }
}
