//! Web hooks. `tests/tools/approvers.test.js` checks their signatures with the specification's own library.

use serde_json::{Value, json};

use crate::combinations::fixtures::{Site, Store, allow_late_writes};
use crate::support::receiver::{Receiver, SECRET};
use crate::support::*;
use crate::tools::shop::Shop;

#[tokio::test]
async fn each_ending_is_announced_with_ids_and_no_text() {
    let (shop, receiver, failures) = (Shop::start().await, Receiver::start().await, Receiver::start().await);
    let broken = format!("[agents.broken]\nurl = '{}'\nmodel = 'm'\nretries = 0\n", shop.server.url);
    let hooks = format!("{}{}events = ['Run.Failed']\n", receiver.config(), failures.config());
    let site = Site::start(&(shop.config("") + &broken + &hooks)).await;
    let request = say("t", "private words");
    site.alice().run(&request).await;
    site.alice().run(&say("p", r#"pay {"private": 1}"#)).await;
    site.alice().run_at("/v1/ag-ui/broken", &say("f", "private words")).await;

    let expected = json!({"agentId": "chat", "threadId": "t", "runId": request["runId"], "caller": "jwt:alice", "outcome": "success"});
    assert_eq!(receiver.gets("run.finished", 1).await, [expected]);
    assert_eq!(receiver.gets("run.paused", 1).await[0]["threadId"], "p");
    assert_eq!(receiver.gets("run.failed", 1).await, failures.gets("run.failed", 1).await);
    assert_eq!(failures.server.seen().len(), 1);
    assert!(receiver.server.seen().iter().all(|seen| !seen.body.to_string().contains("private")));
    let is_empty = async || site.rows_with(&["hook_events:"]).await.is_empty();
    eventually("the outbox is empty", is_empty).await;
}

#[tokio::test]
async fn an_event_outlives_a_failing_receiver_and_a_crash() {
    outlives(Store::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn an_event_outlives_a_failing_receiver_and_a_crash_on_postgres() {
    outlives(Store::Postgres).await;
}

async fn outlives(store: Store) {
    let ((model, _gate), receiver) = (chat::echo().await, Receiver::start().await);
    receiver.answer_with(500);
    let mut site = Site::start_on(store, &(chat::agent(&model) + &receiver.config())).await;
    assert_eq!(site.alice().run(&say("t", "hello")).await.ending(), "success");
    receiver.server.has_seen(2).await;
    site.crash().await;
    receiver.answer_with(204);
    assert_eq!(receiver.gets("run.finished", 1).await.len(), 1);
    let tries = receiver.server.seen();
    assert!(
        tries.iter().all(|it| it.header("webhook-id") == tries[0].header("webhook-id") && it.bytes == tries[0].bytes)
    );
}

#[tokio::test]
async fn a_run_that_died_with_its_process_is_announced_as_lost() {
    let ((model, _gate), receiver) = (chat::echo().await, Receiver::start().await);
    let mut site = Site::start(&(chat::agent(&model) + &receiver.config())).await;
    let mut run = site.alice().open("/v1/ag-ui", &say("t", "wait")).await;
    run.until("first").await;
    site.crash().await;
    assert_eq!(receiver.gets("run.failed", 1).await[0]["reason"], "lost");
    site.alice().run(&say("t", "hello")).await;
    receiver.gets("run.finished", 1).await;
    assert_eq!(receiver.events("run.failed").len(), 1);
}

#[tokio::test]
async fn a_receiver_that_hangs_delays_neither_a_run_nor_another_hook() {
    let ((model, _gate), receiver) = (chat::echo().await, Receiver::start().await);
    let hanging = Upstream::start(|_| Reply::sse().delay_head(&Gate::closed())).await;
    let hooks = format!("[[hooks]]\nurl = '{}'\nsecret_env = 'HOOK_SECRET'\n{}", hanging.url, receiver.config());
    let site = Site::start(&(chat::agent(&model) + &hooks)).await;
    site.alice().run(&say("t", "one")).await;
    hanging.has_seen(1).await;
    site.alice().run(&say("t", "two")).await;
    receiver.gets("run.finished", 2).await;
}

#[tokio::test]
async fn an_event_outlives_its_thread_and_not_its_caller() {
    deleting(Store::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn an_event_outlives_its_thread_and_not_its_caller_on_postgres() {
    deleting(Store::Postgres).await;
}

async fn deleting(store: Store) {
    let ((model, _gate), receiver) = (chat::echo().await, Receiver::start().await);
    receiver.answer_with(503);
    let site = Site::start_on(store, &(chat::agent(&model) + &receiver.config())).await;
    for (caller, thread) in [(site.alice(), "a"), (site.member("bob", "any"), "b")] {
        caller.run(&say(thread, "one")).await;
        assert_eq!(caller.send("DELETE", &format!("/v1/threads/{thread}"), &Value::Null).await.status, 204);
    }
    site.erase_alice().await;
    assert_eq!((site.rows_with(&["alice"]).await, site.rows_with(&["hook_events:"]).await.len()), (Vec::new(), 1));
    receiver.answer_with(204);
    let has_arrived = async || receiver.events("run.finished").iter().any(|data| data["caller"] == "jwt:bob");
    eventually("Bob's event has arrived", has_arrived).await;
}

#[tokio::test]
async fn a_receiver_that_is_gone_gets_nothing_more() {
    let ((model, _gate), receiver) = (chat::echo().await, Receiver::start().await);
    receiver.answer_with(410);
    let site = Site::start(&(chat::agent(&model) + &receiver.config())).await;
    site.alice().run(&say("t", "one")).await;
    site.replicas[0].logs("off until the next reload").await;
    site.alice().run(&say("t", "two")).await;
    allow_late_writes().await;
    assert_eq!(receiver.server.seen().len(), 1);
    assert_eq!(site.replicas[0].metric("agui_hook_events_total{result=\"failed\"}").await, 1.0);
}

#[tokio::test]
async fn check_sends_a_test_event_and_refuses_a_weak_secret() {
    let receiver = Receiver::start().await;
    let launch = |secret| Launch::new(&receiver.config()).env("HOOK_SECRET", secret);
    let (is_ok, printed) = launch(SECRET).output(&["check", "--probe"]).await;
    assert!(is_ok && receiver.events("test").len() == 1, "{printed}");
    receiver.answer_with(401);
    let (is_ok, printed) = launch(SECRET).output(&["check", "--probe"]).await;
    assert!(!is_ok && printed.contains("HTTP 401"), "{printed}");
    let (is_ok, printed) = launch("hunter2").output(&["check"]).await;
    assert!(!is_ok && printed.contains("whsec_") && !printed.contains("hunter2"), "{printed}");
}
