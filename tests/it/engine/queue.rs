//! `busy`: a message that comes while its thread has a run.

use serde_json::{Value, json};

use crate::combinations::fixtures::requests::{DETACHED, offering};
use crate::combinations::fixtures::{Site, Store};
use crate::support::*;
use crate::tools::shop::{Shop, answering, rule, yes};

const RUN: &str = "/v1/ag-ui";

async fn echoing(store: Store, keys: &str) -> (Site, Upstream, Gate) {
    let (model, gate) = chat::echo().await;
    (Site::start_on(store, &(chat::agent(&model) + keys)).await, model, gate)
}

fn waiting() -> Value {
    input("t", &[user("u1", "wait")])
}

#[tokio::test]
async fn queued_messages_are_answered_once_and_in_order() {
    in_order(Store::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn queued_messages_are_answered_once_and_in_order_on_postgres() {
    in_order(Store::Postgres).await;
}

async fn in_order(store: Store) {
    let (site, model, gate) = echoing(store, "busy = 'queue'\n[limits]\nconcurrent_runs = 1\n").await;
    let mut first = site.alice().open(RUN, &waiting()).await;
    let so_far = first.until("first ").await.messages(vec![user("u1", "wait")]);
    // The page's history has half of the answer.
    let held = [so_far, vec![user("u2", "two")]].concat();
    let mut second = site.alice_elsewhere().open(RUN, &input("t", &held)).await;
    assert_eq!(second.until("RUN_STARTED").await.types(), ["RUN_STARTED"]);
    let third = site.alice().open(RUN, &input("t", &[user("u2", "two"), user("u3", "three")])).await;
    let repeat = site.alice().open(RUN, &input("t", &[user("u3", "three")])).await;
    assert_eq!(site.alice().thread("t").await["queuedRunIds"].as_array().unwrap().len(), 3);

    gate.open();
    assert_eq!(first.finish().await.text(), "first second");
    assert_eq!(contents(&second.finish().await.messages(held)), ["wait", "first second", "two", "re: two"]);
    assert_eq!(third.finish().await.text(), "re: three");
    assert_eq!(repeat.finish().await.ending(), "success");
    assert_eq!(contents(&site.worked_off("t").await), ["wait", "first second", "two", "re: two", "three", "re: three"]);
    assert_eq!(model.seen().len(), 3);
}

#[tokio::test]
async fn an_interrupting_message_stops_the_run_and_keeps_its_output() {
    interrupting(Store::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn an_interrupting_message_stops_the_run_and_keeps_its_output_on_postgres() {
    interrupting(Store::Postgres).await;
}

async fn interrupting(store: Store) {
    let (site, _model, _gate) = echoing(store, "").await;
    let mut first = site.alice().open(DETACHED, &waiting()).await;
    first.until("first ").await;
    let second = site.alice_elsewhere().run_at("/v1/ag-ui?busy=Interrupt", &say("t", "two")).await;
    assert_eq!((first.finish().await.ending(), second.text().as_str()), ("cancelled", "re: two"));
    assert_eq!(contents(&site.alice().messages("t").await), ["wait", "first ", "two", "re: two"]);
}

#[tokio::test]
async fn the_queue_outlives_a_crash() {
    crashing(Store::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn the_queue_outlives_a_crash_on_postgres() {
    crashing(Store::Postgres).await;
}

async fn crashing(store: Store) {
    let (mut site, model, gate) = echoing(store, "busy = 'queue'\n").await;
    let mut first = site.alice_elsewhere().open(DETACHED, &waiting()).await;
    first.until("first ").await;
    let mut queued = Vec::new();
    for text in ["two", "three"] {
        queued.push(site.alice().open(RUN, &say("t", text)).await);
    }
    site.crash().await;
    gate.open();
    let messages = site.worked_off("t").await;
    assert!(contents(&messages).ends_with(&["two", "re: two", "three", "re: three"]), "{messages:?}");
    assert_eq!(model.seen().iter().filter(|seen| seen.said().last().unwrap() != "user: wait").count(), 2);
}

#[tokio::test]
async fn a_queued_run_that_is_cut_off_is_taken_over() {
    let (mut site, model, gate) = echoing(Store::Sqlite, "busy = 'queue'\n").await;
    let mut first = site.alice().open(RUN, &waiting()).await;
    first.until("first ").await;
    let _second = site.alice().open(RUN, &say("t", "wait")).await;
    let _third = site.alice().open(RUN, &say("t", "three")).await;
    site.alice().cancel("t").await;
    model.has_seen(2).await;
    site.crash().await;
    gate.open();
    assert_eq!(contents(&site.worked_off("t").await), ["wait", "first ", "wait", "first second", "three", "re: three"]);
}

#[tokio::test]
async fn neither_a_stop_nor_a_failure_nor_a_closed_connection_loses_a_queued_message() {
    let (site, _model, _gate) = echoing(Store::Sqlite, "busy = 'queue'\n").await;
    let mut first = site.alice().open(RUN, &waiting()).await;
    first.until("first ").await;
    let failing = site.alice().open(RUN, &say("t", "fail")).await;
    drop(site.alice().open(RUN, &say("t", "three")).await);
    assert_eq!(site.alice().cancel("t").await.json["cancelled"], true);
    assert_eq!(failing.finish().await.ending(), "upstream_error");
    assert!(contents(&site.worked_off("t").await).ends_with(&["three", "re: three"]));
}

#[tokio::test]
async fn a_pause_holds_the_queue() {
    let shop = Shop::start().await;
    let site = Site::start(&shop.config("busy = 'queue'")).await;
    let first = site.alice().open(RUN, &say("t", "slow_look {}\npay {}")).await;
    eventually("the tool runs", async || shop.calls().len() == 1).await;
    let second = site.alice().open(RUN, &say("t", "two")).await;
    shop.gate.open();
    let paused = first.finish().await;
    assert_eq!(site.alice().thread("t").await["queuedRunIds"].as_array().unwrap().len(), 1);
    assert!(site.alice().run(&answering("t", &paused, &[yes()])).await.text().contains("did pay"));
    assert_eq!(second.finish().await.text(), "re: two");
}

#[tokio::test]
async fn a_queued_run_begins_with_the_settings_of_that_moment() {
    reconfiguring(Store::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn a_queued_run_begins_with_the_settings_of_that_moment_on_postgres() {
    reconfiguring(Store::Postgres).await;
}

async fn reconfiguring(store: Store) {
    let shop = Shop::start().await;
    let config = |keys: &str| shop.config(&format!("busy = 'queue'\n{keys}"));
    let site = Site::start_on(store, &config("headers = { x-key = 'old' }")).await;
    let alice = site.alice().with_header("x-tenant", "hers");
    let first = alice.open(RUN, &say("t", "slow_look {}")).await;
    eventually("the tool runs", async || shop.calls().len() == 1).await;
    let second = alice.open(RUN, &say("t", "look {}")).await;
    let keys = "headers = { x-key = 'new' }\nforward_headers = ['x-tenant']";
    site.reload(&(config(keys) + &rule("look", "action = 'deny'"))).await;
    shop.gate.open();
    assert!(first.finish().await.text().contains("did slow_look"));
    assert_eq!((second.finish().await.ending(), shop.calls().len()), ("success", 1));
    let asked = shop.model.last();
    assert_eq!((asked.header("x-key"), asked.header("x-tenant")), (Some("new"), Some("hers")));
}

#[tokio::test]
async fn a_queued_message_meets_the_guards_that_came_while_it_waited() {
    let keys = "busy = 'queue'\n";
    let guards = "guards = ['mask', 'block']\n[guards.mask]\npatterns = ['card-\\d+']\n\
                  [guards.block]\npatterns = ['forbidden']\naction = 'block'\n";
    let (site, model, gate) = echoing(Store::Sqlite, keys).await;
    let _first = site.alice().open(RUN, &waiting()).await;
    model.has_seen(1).await;
    let blocked = site.alice().open(RUN, &say("t", "forbidden")).await;
    let masked = site.alice().open(RUN, &say("t", "my card-4242")).await;
    site.reload(&(chat::agent(&model) + keys + guards)).await;
    gate.open();
    assert_eq!(blocked.finish().await.ending(), "blocked");
    assert!(masked.finish().await.text().starts_with("re: my "));
    assert_eq!((site.rows_with(&["forbidden", "card-4242"]).await, model.seen().len()), (Vec::new(), 2));
}

#[tokio::test]
async fn a_queued_run_waits_for_an_agent_that_has_been_removed() {
    let (model, gate) = chat::echo().await;
    let both = chat::agent(&model) + &chat::agent(&model).replace("agents.chat", "agents.other");
    let (site, run) = (Site::start(&both).await, "/v1/ag-ui/other?busy=queue");
    let first = site.alice().open(run, &waiting()).await;
    model.has_seen(1).await;
    let _second = site.alice().open(run, &say("t", "two")).await;
    site.reload(&chat::agent(&model)).await;
    gate.open();
    first.finish().await;
    eventually("the run is let go", async || site.replicas[0].metric("agui_queued_runs").await == 0.0).await;
    assert_eq!(model.seen().len(), 1);
    site.reload(&both).await;
    assert!(contents(&site.worked_off("t").await).ends_with(&["two", "re: two"]));
}

#[tokio::test]
async fn a_page_has_time_to_run_its_tools_before_the_queue_goes_on() {
    let gate = Gate::closed();
    let model = Upstream::replying([
        Reply::sse().wait(&gate).call("c", "paint", "{}").done(),
        chat::text("Painted"),
        chat::text("Next"),
    ])
    .await;
    let site = Site::start(&(chat::agent(&model) + "busy = 'queue'\n")).await;
    let first = site.alice().open(RUN, &offering("paint", say("t", "paint"))).await;
    let second = site.alice().open(RUN, &say("t", "two")).await;
    gate.open();
    first.finish().await;
    assert_eq!(site.alice().run(&input("t", &[tool_result("r", "c", "teal")])).await.text(), "Painted");
    assert_eq!(second.finish().await.text(), "Next");
}

#[tokio::test]
async fn a_model_gets_a_result_that_the_page_brings_after_the_queue_has_gone_on() {
    let gate = Gate::closed();
    let calling = Reply::sse().wait(&gate).call("c", "paint", "{}").done();
    let model = Upstream::replying([calling, chat::text("Next"), chat::text("Painted")]).await;
    let site = Site::start(&(chat::agent(&model) + "busy = 'queue'\n")).await;
    let _first = site.alice().open(RUN, &offering("paint", say("t", "paint"))).await;
    let second = site.alice().open(RUN, &say("t", "two")).await;
    gate.open();
    assert_eq!(second.finish().await.text(), "Next");
    assert_eq!(site.alice().run(&input("t", &[tool_result("r", "c", "teal")])).await.text(), "Painted");
    assert_eq!(model.last().said()[..3], ["user: paint", "assistant: ", "tool: teal"]);
    assert_eq!(site.alice().thread("t").await["pendingToolCallIds"], json!([]));
}

#[tokio::test]
async fn limits_and_guards_apply_on_entry_and_an_edit_cannot_wait() {
    let guards =
        "[guards.mask]\npatterns = ['card-\\d+']\n[guards.block]\npatterns = ['forbidden']\naction = 'block'\n";
    let keys = format!("busy = 'queue'\nguards = ['mask', 'block']\n{guards}[limits]\nqueued_runs = 1\n");
    let (site, model, gate) = echoing(Store::Sqlite, &keys).await;
    let alice = site.alice();
    let _first = alice.open(RUN, &waiting()).await;
    model.has_seen(1).await;
    for edit in
        [input("t", &[user("u1", "changed")]), input("t", &[user("u1", "changed"), user("u2", "two")]), waiting()]
    {
        assert_eq!(alice.post(RUN, &edit).await.refusal(), (409, "THREAD_BUSY"));
    }
    assert_eq!(alice.post("/v1/ag-ui?busy=reject", &say("t", "two")).await.refusal(), (409, "THREAD_BUSY"));
    assert_eq!(alice.post("/v1/ag-ui?busy=steer", &say("t", "two")).await.refusal(), (422, "INVALID_INPUT"));
    assert_eq!(site.member("bob", "any").post(RUN, &say("t", "two")).await.status, 403);
    assert_eq!(alice.run(&say("t", "forbidden")).await.ending(), "blocked");

    let request = say("t", "my card-4242");
    let queued = alice.open(RUN, &request).await;
    assert_eq!(site.rows_with(&["card-4242"]).await, [""; 0]);
    assert_eq!(alice.post(RUN, &request).await.refusal(), (409, "RUN_ID_USED"));
    assert_eq!(alice.post(RUN, &say("t", "three")).await.refusal(), (429, "QUEUE_FULL"));
    gate.open();
    assert!(queued.finish().await.text().starts_with("re: my "));
}

#[tokio::test]
async fn where_the_pages_history_counts_an_edit_under_a_new_id_cannot_wait_either() {
    // The first is known as assistant-ui by its ids.
    for keys in ["", "history = 'branch'", "history = 'client'"] {
        let (site, model, gate) = echoing(Store::Sqlite, &format!("busy = 'queue'\n{keys}\n")).await;
        let request = |run: &str, messages: &[Value]| with(input("t", messages), json!({"runId": run}));
        let asked = user("First12", "wait");
        let _first = site.alice().open(RUN, &request("Run0001", std::slice::from_ref(&asked))).await;
        model.has_seen(1).await;
        let edit = request("Run0002", &[user("Edit123", "changed")]);
        assert_eq!(site.alice().post(RUN, &edit).await.refusal(), (409, "THREAD_BUSY"), "{keys}");
        let _second = site.alice().open(RUN, &request("Run0003", &[asked, user("Second1", "two")])).await;
        gate.open();
        assert_eq!(contents(&site.worked_off("t").await), ["wait", "first second", "two", "re: two"], "{keys}");
    }
}

#[tokio::test]
async fn a_budget_that_is_spent_meanwhile_fails_the_run_and_keeps_its_message() {
    let gate = Gate::closed();
    let usage = json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 900_000, "completion_tokens": 1}});
    let model = Upstream::replying([Reply::sse().token("One").wait(&gate).data(usage).data("[DONE]")]).await;
    let site = Site::start(&(chat::agent(&model) + "busy = 'queue'\n[limits]\ntokens_per_day = 500_000\n")).await;
    let _first = site.alice().open(RUN, &say("t", "one")).await;
    let second = site.alice().open(RUN, &say("t", "two")).await;
    gate.open();
    assert_eq!(second.finish().await.ending(), "budget_spent");
    assert_eq!((contents(&site.alice().messages("t").await), model.seen().len()), (vec!["one", "One", "two"], 1));
}

#[tokio::test]
async fn a_queued_request_goes_upstream_with_its_own_headers_or_not_at_all() {
    let (mut site, model, _gate) = echoing(Store::Sqlite, "busy = 'queue'\nforward_headers = ['x-tenant']\n").await;
    let alice = site.alice().with_header("x-tenant", "tenant-secret");
    let _first = alice.open(RUN, &waiting()).await;
    model.has_seen(1).await;
    let _second = alice.open(RUN, &say("t", "wait")).await;
    let _third = alice.open(RUN, &say("t", "three")).await;
    assert_eq!(site.rows_with(&["tenant-secret"]).await, [""; 0]);
    alice.cancel("t").await;
    model.has_seen(2).await;
    assert_eq!(model.last().header("x-tenant"), Some("tenant-secret"));
    site.crash().await;
    assert_eq!(contents(&site.worked_off("t").await).last(), Some(&"three"));
    assert_eq!((&site.alice().thread("t").await["lastRun"]["reason"], model.seen().len()), (&json!("lost"), 2));
    assert_eq!(site.alice().get("/v1/threads/t/runs").await.json["runs"][0]["turns"], json!([]));
}

#[tokio::test]
async fn whether_a_queued_run_needs_its_request_follows_the_settings_of_its_turn() {
    let forwarding = "forward_headers = ['x-tenant']\n";
    for (before, after, reason) in [("", forwarding, json!("lost")), (forwarding, "", Value::Null)] {
        let (mut site, model, _gate) = echoing(Store::Sqlite, &format!("busy = 'queue'\n{before}")).await;
        let alice = site.alice().with_header("x-tenant", "hers");
        let _first = alice.open(RUN, &waiting()).await;
        model.has_seen(1).await;
        let _second = alice.open(RUN, &say("t", "two")).await;
        site.reload(&(chat::agent(&model) + after)).await;
        site.crash().await;
        site.worked_off("t").await;
        assert_eq!(site.alice().thread("t").await["lastRun"]["reason"], reason);
        assert_eq!(model.seen().len(), if reason.is_null() { 2 } else { 1 });
    }
}

#[tokio::test]
async fn a_queue_is_exported_and_goes_with_its_thread() {
    deleting(Store::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn a_queue_is_exported_and_goes_with_its_thread_on_postgres() {
    deleting(Store::Postgres).await;
}

async fn deleting(store: Store) {
    let (site, model, _gate) = echoing(store, "busy = 'queue'\n").await;
    let _first = site.alice().open(RUN, &waiting()).await;
    model.has_seen(1).await;
    let queued = site.alice().open(RUN, &say("t", "private words")).await;
    let export = site.operator().get("/v1/admin/callers/jwt:alice/export").await;
    assert_eq!(export.json["threads"][0]["queuedMessages"][0]["content"], "private words");
    assert_eq!(site.alice_elsewhere().send("DELETE", "/v1/threads/t", &Value::Null).await.status, 204);
    assert_eq!(queued.finish().await.ending(), "cancelled");
    assert_eq!((site.rows_with(&["private words"]).await, model.seen().len()), (Vec::new(), 1));
}

#[tokio::test]
async fn a_visitors_queue_goes_on_for_whoever_claims_the_visitor() {
    let (model, gate) = chat::echo().await;
    let config = format!("[auth]\nallow_anonymous = true\n{}busy = 'queue'\n", chat::agent(&model));
    let gateway = tokens::guarded(&config).await;
    let token = gateway.visitors_token().await;
    let _first = gateway.with_token(&token).open(DETACHED, &waiting()).await;
    let _second = gateway.with_token(&token).open(DETACHED, &say("t", "two")).await;
    let alice = gateway.as_user("alice");
    assert_eq!(alice.post("/v1/visitors/claim", &json!({"token": token})).await.status, 200);
    gate.open();
    eventually("it is answered", async || contents(&alice.messages("t").await).ends_with(&["two", "re: two"])).await;
}
