//! `follow=true`, and CopilotKit's `connect` to a thread with a queue.

use serde_json::Value;

use crate::combinations::fixtures::requests::DETACHED;
use crate::combinations::fixtures::{Site, Store, allow_late_writes};
use crate::support::*;

/// Each run of a stream, checked.
fn runs(stream: &Stream) -> Vec<Stream> {
    let is_terminal = |event: &Value| event["type"] == "RUN_FINISHED" || event["type"] == "RUN_ERROR";
    let as_sse = |run: &[Value]| run.iter().map(|event| format!("data: {event}\n\n")).collect::<String>();
    stream.events.split_inclusive(is_terminal).map(|run| Stream::parse(as_sse(run).as_bytes()).checked(true)).collect()
}

fn shown_after(runs: &[Stream]) -> Vec<Value> {
    runs.iter().fold(Vec::new(), |messages, run| run.messages(messages))
}

#[tokio::test]
async fn a_follower_gets_each_later_run_with_its_question_until_the_thread_goes() {
    following(Store::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn a_follower_gets_each_later_run_with_its_question_until_the_thread_goes_on_postgres() {
    following(Store::Postgres).await;
}

async fn following(store: Store) {
    let (model, gate) = chat::echo().await;
    let site = Site::start_on(store, &chat::agent(&model)).await;
    site.alice().run(&say("t", "one")).await;
    assert_eq!(site.member("bob", "any").get("/v1/threads/t/events?follow=true").await.status, 403);
    let mut follower = site.alice_elsewhere().follow("t").await;
    follower.until("RUN_FINISHED").await;

    let slow = site.alice().open(DETACHED, &say("t", "wait")).await;
    follower.until("first ").await;
    gate.open();
    slow.finish().await;
    site.alice().run(&say("t", "fail")).await;
    follower.until("RUN_ERROR").await;
    site.alice().run(&say("t", "four")).await;
    follower.until("re: four").await;
    let stored = site.alice().messages("t").await;
    site.alice().send("DELETE", "/v1/threads/t", &Value::Null).await;

    let runs = runs(&follower.rest().await);
    assert_eq!(
        runs.iter().map(Stream::ending).collect::<Vec<_>>(),
        ["success", "success", "upstream_error", "success"]
    );
    assert_eq!(contents(&shown_after(&runs)), contents(&stored));
}

#[tokio::test]
async fn idle_followers_ask_the_store_nothing_and_end_at_a_shutdown() {
    let mut gateway = Gateway::start("").await;
    gateway.run(&say("t", "one")).await;
    let mut followers = Vec::new();
    for _ in 0..20 {
        followers.push(gateway.follow("t").await);
        followers.last_mut().unwrap().until("RUN_FINISHED").await;
    }
    let reads = async || gateway.metric("agui_store_latency_seconds_count{operation=\"read\"}").await;
    let is_quiet = async || {
        let before = reads().await;
        allow_late_writes().await;
        reads().await == before
    };
    eventually("the store is left alone", is_quiet).await;
    assert_eq!(gateway.metric("agui_open_streams").await, 20.0);
    gateway.signal("TERM");
    for follower in followers {
        assert_eq!(runs(&follower.rest().await).len(), 1);
    }
    assert!(gateway.exit_status().await.success());
}

#[tokio::test]
async fn a_page_that_connects_gets_the_queued_runs_too_and_is_then_let_go() {
    let (model, gate) = chat::echo().await;
    let site = Site::start(&(chat::agent(&model) + "busy = 'queue'\n")).await;
    for text in ["wait", "two", "three"] {
        site.alice().open("/copilotkit/agent/chat/run", &say("t", text)).await;
    }
    let page = site.alice().open("/copilotkit/agent/chat/connect", &input("t", &[])).await;
    gate.open();
    let runs = runs(&page.rest().await);
    assert_eq!(contents(&shown_after(&runs)), ["wait", "first second", "two", "re: two", "three", "re: three"]);
}
