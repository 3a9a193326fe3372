//! The stores that releases wrote open whole, and their threads go on.

mod chats;
mod migration;
mod sample;
mod tools;

use serde_json::{Value, json};

use self::sample::Sample;
use crate::support::company::{Store, on_each_store};
use crate::support::*;

on_each_store!(format_1_opens_whole_and_goes_on, format_2_opens_whole_and_goes_on);

async fn format_1_opens_whole_and_goes_on(store: Store) {
    let sample = Sample::copy(1, store).await;
    let gateway = opens_whole(&sample).await;
    let alice = gateway.as_user("alice");
    chats::go_on(&alice, &sample.model).await;
    a_new_thread_joins_the_old_ones(&alice, 9).await;
    an_operator_accounts_for_and_erases_it_all(&gateway, 9, 9).await;
}

async fn format_2_opens_whole_and_goes_on(store: Store) {
    const RECORDED_RUNS: u64 = 14;
    let sample = Sample::copy(2, store).await;
    let gateway = opens_whole(&sample).await;
    let alice = gateway.as_user("alice");
    chats::go_on(&alice, &sample.model).await;
    tools::go_on(&gateway, &sample).await;
    a_new_thread_joins_the_old_ones(&alice, 13).await;
    an_operator_accounts_for_and_erases_it_all(&gateway, 13, RECORDED_RUNS + 9 + tools::RUNS).await;
}

async fn opens_whole(sample: &Sample) -> Gateway {
    let mut gateway = sample.launch().start().await;
    answers_as_recorded(&gateway, sample).await;
    // The first start migrated the store. The second reads what that left.
    gateway.crash_and_restart().await;
    answers_as_recorded(&gateway, sample).await;
    assert_eq!(gateway.as_user("bob").get("/v1/threads").await.json["threads"], json!([]));
    gateway
}

fn operator(gateway: &Gateway) -> Client {
    gateway.with_token(&tokens::signed(json!({"sub": "olga", "scope": "operate"})))
}

async fn answers_as_recorded(gateway: &Gateway, sample: &Sample) {
    for (path, then) in sample.answers().as_object().unwrap() {
        let caller = if path.starts_with("/v1/admin/") { operator(gateway) } else { gateway.as_user("alice") };
        let now = caller.get(path).await.json;
        assert!(only_adds_to(then, &now), "GET {path}\nthen: {then}\nnow:  {now}");
    }
}

/// Whether `now` is `then`, apart from new members of objects.
fn only_adds_to(then: &Value, now: &Value) -> bool {
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| only_adds_to(then, now)))
        }
        (Value::Array(then), Value::Array(now)) => {
            then.len() == now.len() && then.iter().zip(now).all(|(then, now)| only_adds_to(then, now))
        }
        // The recording has 0 where the gateway writes 0.0.
        (Value::Number(then), Value::Number(now)) => then.as_f64() == now.as_f64(),
        _ => then == now,
    }
}

/// Runs `agent` as a page does: with the thread's messages and one more.
async fn add(alice: &Client, agent: &str, thread: &str, message: Value) -> Stream {
    let mut messages = alice.messages(thread).await;
    messages.push(message);
    let stream = alice.run_at(&format!("/v1/ag-ui/{agent}"), &input(thread, &messages)).await;
    assert_eq!(stream.ending(), "success", "{thread}");
    assert_eq!(contents(&alice.messages(thread).await), contents(&stream.messages(messages)), "{thread}");
    assert_eq!(alice.thread(thread).await["status"], "idle", "{thread}");
    stream
}

async fn a_new_thread_joins_the_old_ones(alice: &Client, threads: usize) {
    assert_eq!(alice.run_at("/v1/ag-ui/default", &say("new", "hello")).await.text(), "re: hello");
    assert_eq!(alice.get("/v1/threads").await.json["threads"].as_array().unwrap().len(), threads);
}

async fn an_operator_accounts_for_and_erases_it_all(gateway: &Gateway, threads: usize, runs: u64) {
    let operator = operator(gateway);
    let export = operator.get("/v1/admin/callers/jwt:alice/export").await.json;
    assert_eq!((export["threads"].as_array().unwrap().len(), export["files"].as_array().unwrap().len()), (threads, 1));
    assert_eq!(operator.get("/v1/admin/usage?from=2026-01-01&to=2099-01-01").await.json["rows"][0]["runs"], runs);
    assert_eq!(operator.get("/v1/admin/audit?action=approval").await.json["events"][0]["decision"], "approved");
    let erased = operator.send("DELETE", "/v1/admin/callers/jwt:alice", &Value::Null).await.json;
    assert_eq!((&erased["threads"], &erased["files"]), (&json!(threads), &json!(1)));
}
