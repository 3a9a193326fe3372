use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_restart_keeps_what_finished_and_frees_what_was_cut_off() {
    let (upstream, _gate) = chat::echo().await;
    let mut gateway = tokens::guarded(&chat::agent(&upstream)).await;
    gateway.as_user("alice").run(&with(say("t", "one"), json!({"state": {"n": 1}}))).await;
    let cut_off = input("t", &[user("u2", "wait")]);
    let mut reader = gateway.as_user("alice").open("/v1/ag-ui?detach=true", &cut_off).await;
    let last_id = reader.until("first").await.ids.pop().unwrap();
    gateway.crash_and_restart().await;

    let alice = gateway.as_user("alice");
    assert_eq!(gateway.as_user("bob").get("/v1/threads/t").await.status, 403);
    assert_eq!(alice.thread("t").await["status"], "failed");
    let reopened = alice.watch("t").await.finish().await;
    assert_eq!(reopened.types(), ["RUN_STARTED", "MESSAGES_SNAPSHOT", "STATE_SNAPSHOT", "RUN_FINISHED"]);
    assert_eq!(contents(&reopened.messages(Vec::new())), ["one", "re: one", "wait"]);
    assert_eq!(alice.with_header("last-event-id", &last_id).watch("t").await.finish().await.ending(), "lost");
    assert_eq!(alice.run(&say("t", "three")).await.ending(), "success");
}

#[tokio::test]
async fn fifty_racers_leave_one_owner_even_after_a_crash() {
    let (upstream, _) = chat::echo().await;
    let mut gateway = tokens::guarded(&chat::agent(&upstream)).await;
    let statuses = async |gateway: &Gateway| {
        join_all(
            (0..50)
                .map(async |n| gateway.as_user(&format!("user{n}")).post("/v1/ag-ui", &say("t", "mine")).await.status),
        )
        .await
    };
    let before = statuses(&gateway).await;
    assert_eq!([200, 403].map(|status| before.iter().filter(|&&seen| seen == status).count()), [1, 49]);
    gateway.crash_and_restart().await;
    assert_eq!(statuses(&gateway).await, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_run_that_a_client_saw_finish_survives_repeated_crashes() {
    const THREADS: usize = 12;
    let (upstream, _) = chat::echo().await;
    let mut gateway = Gateway::start(&chat::agent(&upstream)).await;
    let finished = Arc::new(Mutex::new(Vec::new()));
    for round in 1..=5 {
        let callers: Vec<_> = (0..THREADS)
            .map(|n| tokio::spawn(run_until_cut_off(gateway.clone(), format!("t{n}"), finished.clone())))
            .collect();
        eventually("more runs have finished", async || finished.lock().unwrap().len() >= round * 40).await;
        gateway.crash_and_restart().await;
        join_all(callers).await.into_iter().for_each(Result::unwrap);
    }
    for thread in (0..THREADS).map(|n| format!("t{n}")) {
        assert_eq!(gateway.run(&say(&thread, "still there?")).await.ending(), "success");
        let messages = gateway.messages(&thread).await;
        for (_, text) in finished.lock().unwrap().iter().filter(|(id, _)| *id == thread) {
            let at = messages.iter().position(|message| message["content"] == **text).unwrap();
            assert!(messages[at + 1]["content"].as_str().unwrap().ends_with(text), "the answer to {text} is stored");
        }
    }
}

async fn run_until_cut_off(client: Client, thread: String, finished: Arc<Mutex<Vec<(String, String)>>>) {
    for _ in 0..200 {
        let text = uuid::Uuid::new_v4().to_string();
        let Ok(response) = client.request("POST", "/v1/ag-ui").json(&say(&thread, &text)).send().await else { return };
        assert_eq!(response.status(), 200, "no thread stays busy");
        let Ok(body) = response.bytes().await else { return };
        assert_eq!(Stream::parse(&body).checked(true).ending(), "success");
        finished.lock().unwrap().push((thread.clone(), text));
    }
}
