//! A thread and its upstream's copy go together, or not at all.

use serde_json::{Value, json};

use crate::support::*;

/// An ADK server that answers a deletion only once the gate is open.
async fn adk() -> (Upstream, Gate) {
    let gate = Gate::closed();
    let held = gate.clone();
    let upstream = Upstream::start(move |seen| match (seen.method.as_str(), seen.path.as_str()) {
        ("DELETE", _) => Reply::json(200, &Value::Null).delay_head(&held),
        (_, "/run_sse") => Reply::sse().data(json!({"author": "g", "content": {"parts": [{"text": "ok"}]}})),
        _ => Reply::json(200, &json!({})),
    });
    (upstream.await, gate)
}

fn agent(upstream: &Upstream) -> String {
    format!("[agents.a]\nkind = 'adk'\ngraph = 'g'\npass_thread_ids = true\nurl = '{}'\n", upstream.url)
}

/// Waits for `count` deletions, and returns the sessions of all so far.
async fn deleted(upstream: &Upstream, count: usize) -> Vec<String> {
    let sessions = || {
        let deletions = upstream.seen().into_iter().filter(|seen| seen.method == "DELETE");
        deletions.map(|seen| seen.path.rsplit('/').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    eventually("the upstream is asked to delete", async || sessions().len() >= count).await;
    sessions()
}

#[tokio::test]
async fn no_run_begins_on_a_thread_whose_upstream_copy_is_being_deleted() {
    let (upstream, gate) = adk().await;
    let gateway = Gateway::start(&agent(&upstream)).await;
    gateway.run(&say("t", "one")).await;
    let meanwhile = async {
        deleted(&upstream, 1).await;
        let run = gateway.post("/v1/ag-ui", &say("t", "two")).await;
        gate.open();
        run
    };
    let (deletion, run) = tokio::join!(gateway.send("DELETE", "/v1/threads/t", &Value::Null), meanwhile);
    assert_eq!((deletion.status, run.refusal()), (204, (409, "THREAD_BUSY")));
    gateway.run(&say("t", "three")).await;
    assert_eq!(contents(&gateway.messages("t").await), ["three", "ok"]);
}

#[tokio::test]
async fn the_sweep_spares_a_thread_that_has_had_a_run_since_it_was_listed() {
    let (upstream, gate) = adk().await;
    let mut gateway = Gateway::start(&agent(&upstream)).await;
    for thread in ["a", "b", "c"] {
        gateway.run(&say(thread, "old")).await;
    }
    let store = rusqlite::Connection::open(gateway.launch.path("agui-gateway.db")).unwrap();
    store.execute_batch("UPDATE threads SET updated_at = 1").unwrap();
    gateway.launch.write("gateway.toml", &format!("[store]\nretention = '1h'\n{}", agent(&upstream)));
    gateway.crash_and_restart().await;

    assert_eq!(deleted(&upstream, 1).await, ["a"]);
    gateway.run(&say("b", "new")).await;
    gate.open();
    gateway.logs("swept").await;
    assert_eq!(deleted(&upstream, 2).await, ["a", "c"]);
    assert_eq!(contents(&gateway.messages("b").await), ["old", "ok", "new", "ok"]);
}

#[tokio::test]
async fn a_deletion_that_a_crash_cuts_off_is_finished_after_the_restart() {
    let (upstream, gate) = adk().await;
    let mut gateway = Gateway::start(&agent(&upstream)).await;
    gateway.run(&say("t", "one")).await;
    tokio::spawn(gateway.request("DELETE", "/v1/threads/t").send());
    deleted(&upstream, 1).await;
    gateway.crash_and_restart().await;

    assert_eq!(gateway.get("/v1/threads/t").await.status, 404);
    assert_eq!(deleted(&upstream, 2).await, ["t", "t"]);
    gate.open();
    eventually("the id is free", async || gateway.post("/v1/ag-ui", &say("t", "two")).await.status == 200).await;
    assert_eq!(contents(&gateway.messages("t").await), ["two", "ok"]);
}
