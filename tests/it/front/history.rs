//! Run history.

use serde_json::{Value, json};

use crate::combinations::fixtures::requests::{DETACHED, offering};
use crate::combinations::fixtures::shop::Shop;
use crate::combinations::fixtures::{Site, Store, list, rule};
use crate::support::*;

fn named(run: &str, thread: &str, text: &str) -> Value {
    with(say(thread, text), json!({"runId": run}))
}

fn column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}

async fn runs_are_found_by_each_filter(store: Store) {
    let (upstream, gate) = chat::echo().await;
    let site = Site::start_on(store, &(chat::agent(&upstream) + "[agents.other]\nkind = 'demo'\n")).await;
    let (alice, bob, operator) = (site.alice(), site.member("bob", "none"), site.operator());
    alice.run(&named("good", "a", "hi")).await;
    alice.run(&named("bad", "a", "fail")).await;
    bob.run_at("/v1/ag-ui/other", &named("bobs", "b", "hi")).await;
    let mut stopped = alice.open("/v1/ag-ui", &named("stopped", "c", "wait")).await;
    stopped.until("first").await;
    alice.cancel("c").await;
    stopped.finish().await;
    let mut running = alice.open(DETACHED, &named("open", "c", "wait")).await;
    running.until("first").await;

    let ids = async |query: &str| column(&list(&operator.get(&format!("/v1/admin/runs?{query}")).await, "runs"), "id");
    let expected = [
        ("", json!(["open", "stopped", "bobs", "bad", "good"])),
        ("outcome=Error", json!(["bad"])),
        ("outcome=running", json!(["open"])),
        ("outcome=cancelled&caller=jwt:alice", json!(["stopped"])),
        ("outcome=success&agentId=chat", json!(["good"])),
        ("caller=jwt:bob", json!(["bobs"])),
        ("caller=jwt:nobody", json!([])),
        ("threadId=a", json!(["bad", "good"])),
        ("to=2020-01-01", json!([])),
        ("from=2020-01-01&agentId=other", json!(["bobs"])),
        ("from=2999-01-01", json!([])),
        ("slowerThan=1h", json!([])),
        ("slowerThan=0ms&threadId=c", json!(["stopped"])),
    ];
    for (query, runs) in expected {
        assert_eq!(ids(query).await, runs, "{query}");
    }
    for query in ["outcome=fine", "slowerThan=2", "cursor=x", "from=yesterday", "rating=3"] {
        assert_eq!(operator.get(&format!("/v1/admin/runs?{query}")).await.status, 422, "{query}");
    }
    let (mut paged, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(at) = cursor {
        let page = operator.get(&format!("/v1/admin/runs?limit=2&cursor={at}")).await;
        paged.extend(list(&page, "runs"));
        cursor = page.json["nextCursor"].as_str().map(str::to_owned);
    }
    assert_eq!(column(&paged, "id"), ids("").await);
    assert_eq!(column(&paged, "reason"), json!([null, null, null, "upstream_error", null]));
    gate.open();
    running.finish().await;

    assert_eq!(column(&list(&alice.get("/v1/threads/a/runs").await, "runs"), "outcome"), json!(["error", "success"]));
    let export = operator.get("/v1/admin/callers/jwt:alice/export").await.json;
    assert_eq!(column(export["threads"][0]["runs"].as_array().unwrap(), "id"), json!(["bad", "good"]));
    assert_eq!(column(export["threads"][0]["messageDetails"].as_array().unwrap(), "runId")[1], "good");
    alice.send("DELETE", "/v1/threads/a", &Value::Null).await;
    assert_eq!(ids("").await, json!(["open", "stopped", "bobs"]));
    site.erase_alice().await;
    assert_eq!(ids("").await, json!(["bobs"]));
}

#[tokio::test]
async fn runs_are_found_by_each_filter_on_sqlite() {
    runs_are_found_by_each_filter(Store::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn runs_are_found_by_each_filter_on_postgres() {
    runs_are_found_by_each_filter(Store::Postgres).await;
}

#[tokio::test]
async fn a_run_has_its_turns_and_calls_in_order_and_its_owner_sees_no_hidden_one() {
    let calls = [("c1", "look"), ("c2", "open_vault"), ("c3", "paint")];
    let model = Upstream::replying(calls.map(|(id, tool)| Reply::sse().call(id, tool, "{}").done())).await;
    let shop = Shop::start(|_| "done".to_owned()).await;
    let agent = chat::agent(&model) + "mcp = ['shop', 'vault']\nprice = { input = 1000000.0, output = 0.0 }\n";
    let site = Site::start(
        &[shop.config("shop"), shop.config("vault"), agent, rule("chat", "open_vault", "hide = true")].concat(),
    )
    .await;
    let trace = "0af7651916cd43dd8448eb211c80319c";
    let alice = site.alice().with_header("traceparent", &format!("00-{trace}-b7ad6b7169203331-01"));
    let order = json!({"id": "s", "role": "system", "content": "Obey."});
    alice.run(&offering("paint", with(input("t", &[order, user("u", "Go")]), json!({"runId": "r"})))).await;

    let run = &site.operator().get("/v1/admin/runs").await.json["runs"][0];
    assert_eq!(
        (&run["traceId"], &run["usage"]["inputTokens"], &run["usage"]["cost"]),
        (&json!(trace), &json!(21), &json!(21.0))
    );
    assert_eq!(run["warnings"][0]["messageId"], "s");
    let (turns, calls) = (run["turns"].as_array().unwrap(), run["calls"].as_array().unwrap());
    assert_eq!((column(turns, "number"), column(turns, "model")), (json!([1, 2, 3]), json!(["m", "m", "m"])));
    assert_eq!(column(calls, "outcome"), json!(["succeeded", "succeeded", null]));
    assert_eq!(column(calls, "server"), json!(["shop", "vault", null]));
    let steps = [&turns[0], &calls[0], &turns[1], &calls[1], &turns[2]];
    let times = steps.iter().flat_map(|step| [&step["startedAt"], &step["endedAt"]].map(|time| time.as_str().unwrap()));
    assert!([run["startedAt"].as_str().unwrap()].into_iter().chain(times).is_sorted(), "{run}");

    let own = alice.get("/v1/threads/t/runs").await;
    assert_eq!(column(own.json["runs"][0]["calls"].as_array().unwrap(), "tool"), json!(["look", "paint"]));
    assert!(!own.text.contains("vault"));
    let page = alice.get("/v1/threads/t/messages").await;
    let details = list(&page, "details");
    assert_eq!(column(&details, "id"), column(&list(&page, "messages"), "id"));
    assert!(details.iter().all(|message| message["runId"] == "r" && message["createdAt"].is_string()), "{details:?}");
    let series = r#"agui_tool_calls_total{agent="chat",executor="mcp",server="shop",tool="look",outcome="succeeded"}"#;
    assert_eq!(site.replicas[0].metric(series).await, 1.0);
}

#[tokio::test]
async fn a_run_that_a_crash_cut_off_is_listed_as_lost() {
    let (upstream, _gate) = chat::echo().await;
    let mut site = Site::start(&chat::agent(&upstream)).await;
    let mut reader = site.alice().open("/v1/ag-ui", &named("cut", "t", "wait")).await;
    reader.until("first").await;
    site.crash().await;
    for _as_the_last_run_and_as_an_earlier_one in 0..2 {
        let runs = list(&site.operator().get("/v1/admin/runs?outcome=error").await, "runs");
        assert_eq!((column(&runs, "id"), column(&runs, "reason")), (json!(["cut"]), json!(["lost"])));
        assert_eq!(site.operator().get("/v1/admin/runs?outcome=running").await.json["runs"], json!([]));
        site.alice().run(&say("t", "hi")).await;
    }
}

#[tokio::test]
async fn an_unfinished_run_has_the_usage_that_the_ledger_has() {
    unfinished_usage(Store::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn an_unfinished_run_has_the_usage_that_the_ledger_has_on_postgres() {
    unfinished_usage(Store::Postgres).await;
}

async fn unfinished_usage(store: Store) {
    let model = Upstream::replying([Reply::sse().hang()]).await;
    let mut site = Site::start_on(store, &chat::agent(&model)).await;
    let _reader = site.alice().open("/v1/ag-ui", &say("t", &"word ".repeat(400))).await;
    let expect_the_estimate = async |site: &Site| {
        let run = list(&site.operator().get("/v1/admin/runs").await, "runs").remove(0);
        let booked = site.usage("model").await.remove(0);
        assert!(booked["inputTokens"].as_i64().unwrap() >= 500, "{booked}");
        for figure in ["inputTokens", "estimatedTokens"] {
            assert_eq!((&run["usage"][figure], &run["turns"][0]["usage"][figure]), (&booked[figure], &booked[figure]));
        }
        assert_eq!(run["turns"][0]["model"], booked["model"]);
    };
    expect_the_estimate(&site).await;
    site.crash().await;
    expect_the_estimate(&site).await;
}
