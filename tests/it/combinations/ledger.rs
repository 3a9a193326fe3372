//! Each turn is charged what it used, whatever becomes of its run.

use serde_json::{Value, json};

use super::fixtures::replies::{outage, spending};
use super::fixtures::requests::DETACHED;
use super::fixtures::shop::Shop;
use super::fixtures::{Site, settled};
use crate::support::{Gate, Reply, Upstream, chat, say, with};
use crate::tools::shop;

const PRICE: &str = "price = { input = 2.0, output = 1000.0 }";

/// A turn that costs 3 at `PRICE`, and that another turn follows.
fn costly_call() -> Reply {
    spending(Reply::sse().call("c", "look", "{}"), 1_000_000, 1000)
}

/// 4,000 bytes, which are estimated at 1,000 tokens.
fn long_text() -> Reply {
    Reply::sse().token(&"word ".repeat(799)).token("last.")
}

#[derive(Debug, Default)]
struct Charged {
    /// The tokens that are no estimate.
    reported: u64,
    estimated: u64,
    output: u64,
    cost: f64,
}

async fn charged(site: &Site) -> Charged {
    let Some(row) = site.usage("caller").await.pop() else { return Charged::default() };
    let [input, output, estimated] =
        ["inputTokens", "outputTokens", "estimatedTokens"].map(|name| row[name].as_u64().unwrap());
    Charged { reported: input + output - estimated, estimated, output, cost: row["cost"].as_f64().unwrap() }
}

#[tokio::test]
async fn each_turn_is_charged_at_the_price_of_the_model_that_answered_it() {
    let paid = Upstream::replying([costly_call(), outage()]).await;
    let free = Upstream::replying([spending(Reply::sse().token("Done."), 15, 5)]).await;
    let shop = Shop::start(str::to_owned).await;
    let site = Site::start(&format!(
        "{}[agents.chat]\nurl = '{}'\nmodel = 'paid'\nmcp = ['shop']\nretries = 0\nfallback = 'spare'\n{PRICE}\n\
         [agents.spare]\nurl = '{}'\nmodel = 'free'",
        shop.config("shop"),
        paid.url,
        free.url
    ))
    .await;
    assert_eq!(site.alice().run(&say("t", "Look")).await.text(), "Done.");

    let mut rows = site.usage("model").await;
    rows.sort_by_key(|row| row["model"].to_string());
    let line = |row: &Value| json!([row["model"], row["inputTokens"], row["outputTokens"], row["cost"].as_f64()]);
    assert_eq!(rows.iter().map(line).collect::<Value>(), json!([["free", 15, 5, 0.0], ["paid", 1_000_000, 1000, 3.0]]));
    assert_eq!(site.usage("caller").await[0]["runs"], 1);
}

/// Crashes in the second turn of a run, and returns what is charged once that has `reported` tokens.
async fn crash_after_a_turn(keys: &str, reported: u64) -> Charged {
    let again = spending(Reply::sse().token("Done."), 15, 5);
    let model = Upstream::replying([costly_call(), Reply::sse().hang(), again]).await;
    let shop = Shop::start(str::to_owned).await;
    let config = format!("{}{}mcp = ['shop']\n{PRICE}\n{keys}", shop.config("shop"), chat::agent(&model));
    let mut site = Site::start(&config).await;
    let _run = site.alice().open(DETACHED, &say("t", "Look")).await;
    model.has_seen(2).await;
    site.crash().await;
    site.thread_at_rest("t").await;
    settled(async || charged(&site).await, |charged| charged.reported == reported).await
}

#[tokio::test]
async fn a_turn_that_ended_is_charged_exactly_though_its_run_is_lost() {
    let charged = crash_after_a_turn("", 1_001_000).await;
    assert!(charged.reported == 1_001_000 && charged.cost >= 3.0, "{charged:?}");
}

#[tokio::test]
async fn a_turn_that_ended_is_charged_once_when_its_run_is_taken_over() {
    let charged = crash_after_a_turn("recover = true", 1_001_020).await;
    assert!(charged.reported == 1_001_020 && charged.cost >= 3.0, "{charged:?}");
}

/// Crashes once a long text of an unfinished answer is stored.
async fn crash_in_an_answer(keys: &str) -> Charged {
    let model = Upstream::replying([long_text().hang(), spending(Reply::sse().token("Done."), 15, 5)]).await;
    let mut site = Site::start(&format!("{}{PRICE}\n{keys}", chat::agent(&model))).await;
    let _run = site.alice().open(DETACHED, &say("t", "Talk")).await;
    site.has_stored("t", "last.").await;
    site.crash().await;
    site.thread_at_rest("t").await;
    settled(async || charged(&site).await, |charged| charged.output >= 1000).await
}

#[tokio::test]
async fn an_answer_that_is_lost_in_a_crash_is_charged_as_an_estimate_of_what_was_stored() {
    let charged = crash_in_an_answer("").await;
    assert!(charged.reported == 0 && (1000..1100).contains(&charged.output) && charged.cost >= 1.0, "{charged:?}");
}

#[tokio::test]
async fn an_answer_that_is_asked_for_again_after_a_crash_is_charged_as_an_estimate_besides() {
    let charged = crash_in_an_answer("recover = true").await;
    assert!(charged.reported == 20 && (1005..1100).contains(&charged.output) && charged.cost >= 1.0, "{charged:?}");
}

#[tokio::test]
async fn an_answer_that_was_stored_on_its_way_and_then_ends_leaves_no_estimate() {
    let gate = Gate::closed();
    let model = Upstream::replying([spending(long_text().wait(&gate), 15, 5)]).await;
    let site = Site::start(&chat::agent(&model)).await;
    let run = site.alice().open(DETACHED, &say("t", "Talk")).await;
    site.has_stored("t", "last.").await;
    gate.open();
    assert_eq!(run.finish().await.ending(), "success");
    let charged = charged(&site).await;
    assert_eq!((charged.reported, charged.estimated), (20, 0));
}

#[tokio::test]
async fn the_estimate_before_a_turn_has_the_tools_of_mcp_servers() {
    let wordy = with(shop::tool("look", true), json!({"description": "word ".repeat(800)}));
    let server = Upstream::start(move |seen| match seen.body["method"] == "tools/list" {
        true => shop::result(seen, json!({"tools": [wordy]})),
        false => shop::serve(seen, &Gate::closed()),
    });
    let (server, model) = (server.await, Upstream::replying([chat::text("Hello"), Reply::sse().hang()]).await);
    let site = Site::start(&format!("[mcp.shop]\nurl = '{}'\n{}mcp = ['shop']", server.url, chat::agent(&model))).await;
    site.alice().run(&say("t", "hi")).await;
    let _unanswered = site.alice().open(DETACHED, &say("t", "again")).await;
    let charged = charged(&site).await;
    assert!((1000..1100).contains(&charged.estimated), "{charged:?}");
}
