use serde_json::json;

use crate::support::*;

const DETACHED: &str = "/v1/ag-ui?detach=true";

fn busy_answer(gate: &Gate) -> Reply {
    let thinking = Reply::sse().data(chat::chunk(json!({"reasoning_content": "hm"}))).token("one ").token("two ");
    thinking.wait(gate).call("c1", "pick", "{\"a\"").token("three").call("c1", "", ":1}").done()
}

/// Reattaches after each event of `whole`, and expects exactly the events that followed it.
async fn resumes_everywhere(gateway: &Gateway, whole: &Stream) {
    for (at, id) in whole.ids.iter().enumerate() {
        let rest = gateway.with_header("last-event-id", id).watch("t").await.rest().await;
        assert_eq!(
            (&rest.events[..], &rest.ids[..]),
            (&whole.events[at + 1..], &whole.ids[at + 1..]),
            "after event {at}"
        );
    }
}

#[tokio::test]
async fn a_reader_cut_off_after_any_event_gets_the_same_events() {
    let gate = Gate::closed();
    let upstream = Upstream::replying([chat::text("earlier"), busy_answer(&gate)]).await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    gateway.run(&with(say("t", "first"), json!({"state": {"n": 1}}))).await;
    let mut caller = gateway.open(DETACHED, &say("t", "second")).await;
    let so_far = caller.until("two ").await;
    let mut live = Vec::new();
    for id in &so_far.ids {
        live.push(gateway.with_header("last-event-id", id).watch("t").await);
    }
    let joiner = gateway.watch("t").await;
    gate.open();

    let (whole, joined) = (caller.finish().await, joiner.finish().await);
    for (at, reader) in live.into_iter().enumerate() {
        assert_eq!(reader.rest().await.events, whole.events[at + 1..]);
    }
    assert_eq!(joined.types()[..3], ["RUN_STARTED", "MESSAGES_SNAPSHOT", "STATE_SNAPSHOT"]);
    assert_eq!(contents(&joined.messages(Vec::new())), ["first", "earlier", "second", "hm", "one two three"]);
    resumes_everywhere(&gateway, &whole).await;
    resumes_everywhere(&gateway, &joined).await;
    resumes_everywhere(&gateway, &gateway.watch("t").await.finish().await).await;
}

#[tokio::test]
async fn a_detached_run_outlives_its_caller_and_each_reader_has_its_dialect() {
    let (upstream, _gate) = chat::echo().await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    gateway.open("/ag-ui/run?detach=true", &say("t", "wait")).await.until("first").await;
    eventually("the caller is gone", async || gateway.metric("agui_open_streams").await == 0.0).await;
    assert_eq!(gateway.thread("t").await["status"], "running");

    let (new, old) = (gateway.watch("t").await, gateway.request("GET", "/v1/threads/t/events").send().await.unwrap());
    gateway.cancel("t").await;
    assert_eq!(new.finish().await.last()["outcome"], json!({"type": "cancelled"}));
    assert_eq!(Stream::parse(&old.bytes().await.unwrap()).checked(false).last()["code"], "abort");
    assert_eq!(gateway.cancel("t").await.json, json!({"cancelled": false}));
    upstream.all_closed().await;
}

#[tokio::test]
async fn a_slow_reader_holds_up_neither_a_detached_run_nor_other_readers() {
    let token = "x".repeat(16 << 10);
    let upstream = Upstream::replying([(0..1500).fold(Reply::sse(), |reply, _| reply.token(&token)).done()]).await;
    let gateway = Gateway::start(&format!("[store]\nurl = 'memory'\n{}", chat::agent(&upstream))).await;
    let stalled = gateway.open(DETACHED, &say("t", "go")).await;
    assert_eq!(gateway.watch("t").await.finish().await.ending(), "success");
    assert_eq!(stalled.finish().await.text().len(), 1500 * token.len());
}

#[tokio::test]
async fn an_id_that_is_gone_or_foreign_falls_back_to_snapshots() {
    let (upstream, _gate) = chat::echo().await;
    let mut gateway = Gateway::start(&chat::agent(&upstream)).await;
    let foreign = gateway.run_at(DETACHED, &say("other", "private")).await.ids.remove(0);
    let own = gateway.run_at(DETACHED, &say("t", "hi")).await.ids.remove(1);
    let expect_snapshots = async |gateway: &Gateway, id: &str| {
        let stream = gateway.with_header("last-event-id", id).watch("t").await.finish().await;
        assert_eq!(contents(&stream.messages(Vec::new())), ["hi", "re: hi"], "{id}");
    };
    for id in [&foreign, "nonsense", ":", &format!("{own}999")] {
        expect_snapshots(&gateway, id).await;
    }
    gateway.crash_and_restart().await;
    expect_snapshots(&gateway, &own).await;
}

#[tokio::test]
async fn a_run_that_nobody_watches_ends_by_its_time_limit() {
    let (upstream, _gate) = chat::echo().await;
    let gateway = Gateway::start(&format!("[limits]\nrun_duration = '300ms'\n{}", chat::agent(&upstream))).await;
    drop(gateway.open(DETACHED, &say("t", "wait")).await);
    gateway.logs("run_too_long").await;
    upstream.all_closed().await;
    assert_eq!(gateway.thread("t").await["status"], "failed");
}

#[tokio::test]
async fn snapshots_do_not_report_success_under_the_id_of_a_run_that_had_none() {
    let (upstream, _gate) = chat::echo().await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    let request = |text: &str| with(say("t", text), json!({"runId": text}));
    let reported = async || {
        let snapshots = gateway.watch("t").await.finish().await;
        assert_eq!(snapshots.ending(), "success");
        (snapshots.last()["runId"].clone(), snapshots.last()["metadata"]["lastRun"].clone())
    };
    gateway.run(&request("hi")).await;
    assert_eq!(reported().await, (json!("hi"), json!(null)));

    gateway.run(&request("fail")).await;
    let (id, last_run) = reported().await;
    assert_ne!(id, "fail");
    assert_eq!(last_run, json!({"id": "fail", "outcome": "error", "reason": "upstream_error"}));

    let _stopped = gateway.open(DETACHED, &request("wait")).await;
    gateway.cancel("t").await;
    let (id, last_run) = reported().await;
    assert_ne!(id, "wait");
    assert_eq!(last_run, json!({"id": "wait", "outcome": "cancelled", "reason": null}));
}
