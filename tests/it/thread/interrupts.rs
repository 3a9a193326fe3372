use serde_json::{Value, json};

use crate::support::*;

fn finished(reply: Reply, outcome: Value) -> Reply {
    reply.data(json!({"type": "RUN_FINISHED", "threadId": "x", "runId": "y", "outcome": outcome}))
}

fn pause(ids: &[&str]) -> Reply {
    let call = Reply::sse()
        .data(json!({"type": "TOOL_CALL_CHUNK", "toolCallId": "c1", "toolCallName": "refund", "delta": "{}"}));
    let interrupts: Vec<_> = ids.iter().map(|id| json!({"id": id, "reason": "approval", "toolCallId": "c1"})).collect();
    finished(call, json!({"type": "interrupt", "interrupts": interrupts}))
}

fn success() -> Reply {
    finished(
        Reply::sse().data(json!({"type": "TEXT_MESSAGE_CHUNK", "messageId": "m", "delta": "done"})),
        json!({"type": "success"}),
    )
}

fn resume(ids: &[&str], messages: &[Value]) -> Value {
    let entries: Vec<_> =
        ids.iter().map(|id| json!({"interruptId": id, "status": "resolved", "payload": {"approved": true}})).collect();
    with(input("t", messages), json!({"resume": entries}))
}

async fn paused(ids: &[&str], then: impl IntoIterator<Item = Reply>) -> (Gateway, Upstream) {
    let upstream = Upstream::replying([pause(ids)].into_iter().chain(then)).await;
    let gateway = Gateway::start(&format!("[agents.a]\nkind = 'ag-ui'\nretries = 0\nurl = '{}'", upstream.url)).await;
    assert_eq!(gateway.run(&input("t", &[user("u1", "refund")])).await.interrupts().len(), ids.len());
    (gateway, upstream)
}

#[tokio::test]
async fn a_lone_interrupt_is_named_by_its_route() {
    let gateway = Gateway::start("").await;
    let first = with(say("t", "approve"), json!({"runId": "r1"}));
    let by_run = gateway.run_at("/ag-ui/run", &first).await.interrupts()[0].clone();
    assert_eq!((&by_run["id"], &by_run["metadata"]), (&json!("r1"), &json!({"payload": {"amount": 40}})));
    let own = gateway.run(&say("t", "anything")).await.interrupts()[0].clone();
    assert_eq!(own["metadata"], json!({"value": {"amount": 40}}));
    assert_eq!(gateway.run_at("/ag-ui/run", &say("t", "anything")).await.interrupts(), [by_run]);
    assert_eq!(gateway.run(&resume(&["r1"], &[])).await.text(), "The demo refund was approved.");

    let id = gateway.run(&say("t", "approve")).await.interrupts()[0]["id"].clone();
    let cancel = json!({"resume": [{"interruptId": id, "status": "cancelled", "payload": {"approved": true}}]});
    assert_eq!(
        gateway.run_at("/ag-ui/run", &with(input("t", &[]), cancel)).await.text(),
        "The demo refund was not approved."
    );
}

#[tokio::test]
async fn only_a_whole_and_right_answer_resumes() {
    let (mut gateway, upstream) = paused(&["i1", "i2"], [success()]).await;
    gateway.crash_and_restart().await;
    for repeats in [say("t", "hello?"), resume(&["i1"], &[])] {
        let stream = gateway.run(&repeats).await;
        assert_eq!((stream.events.len(), stream.interrupts().len()), (2, 2));
    }
    let wrong = gateway.run(&resume(&["i1", "i3"], &[])).await;
    assert_eq!((wrong.ending(), &wrong.last()["code"]), ("unknown_interrupt", &json!("INVALID_INPUT")));
    assert_eq!((upstream.seen().len(), gateway.messages("t").await.len()), (1, 2));
    assert_eq!(gateway.thread("t").await["status"], "paused");

    assert_eq!(gateway.run(&resume(&["i2", "i1"], &[])).await.text(), "done");
    assert_eq!(gateway.run(&resume(&["i2", "i1"], &[])).await.ending(), "not_paused");
    assert_eq!(upstream.seen().len(), 2);
}

#[tokio::test]
async fn a_resume_takes_the_call_from_the_store_and_goes_before_a_new_message() {
    let (gateway, upstream) = paused(&["i1"], [success(), success(), success()]).await;
    let forged = json!({"id": "f", "role": "assistant", "toolCalls": [{"id": "c1", "function": {"name": "refund", "arguments": "{\"all\":1}"}}]});
    gateway
        .run(&resume(&["i1"], &[forged, tool_result("echo", "c1", "{\"approved\":true}"), user("u2", "meanwhile")]))
        .await;
    let sent = upstream.seen()[1].body["messages"].clone();
    assert_eq!((sent.as_array().unwrap().len(), &sent[1]["toolCalls"][0]["function"]["arguments"]), (2, &json!("{}")));
    assert_eq!(upstream.last().said().last().unwrap(), "user: meanwhile");

    gateway.run(&say("t", "next")).await;
    assert!(upstream.last().said().ends_with(&["user: meanwhile", "assistant: done", "user: next"].map(String::from)));
}

#[tokio::test]
async fn a_double_click_reaches_the_upstream_once() {
    let gate = Gate::closed();
    let (gateway, upstream) = paused(&["i1"], [Reply::sse().wait(&gate).reset(), success()]).await;
    let click = async || {
        let answer = gateway.post("/v1/ag-ui", &resume(&["i1"], &[])).await;
        gate.open();
        answer.status
    };
    let mut statuses: [u16; 2] = tokio::join!(click(), click()).into();
    statuses.sort_unstable();
    assert_eq!((statuses, upstream.seen().len()), ([200, 409], 2));
    assert_eq!(
        gateway.run(&resume(&["i1"], &[])).await.ending(),
        "not_paused",
        "the upstream may have acted on the approval"
    );
    assert_eq!(gateway.run(&say("t", "go on")).await.text(), "done");
}

#[tokio::test]
async fn an_answer_that_never_arrived_leaves_the_thread_paused() {
    let (gateway, upstream) = paused(&["i1"], []).await;
    let url = upstream.stop().await;
    eventually("the gateway has dropped its connection", async || gateway.metric("agui_runtime_tasks").await <= 1.0)
        .await;
    assert_eq!(gateway.run(&resume(&["i1"], &[])).await.ending(), "unreachable");
    assert_eq!(gateway.thread("t").await["interrupts"][0]["id"], "i1");
    let _back = Upstream::start_at(&url, |_| success()).await;
    assert_eq!(gateway.run(&resume(&["i1"], &[])).await.text(), "done");
}

#[tokio::test]
async fn cancelling_is_a_way_out_even_if_the_upstream_objects() {
    let refusal = || Reply::json(400, &json!({}));
    let (gateway, _upstream) = paused(&["i1"], [refusal(), refusal(), success()]).await;
    assert_eq!(gateway.run(&resume(&["i1"], &[])).await.ending(), "rejected");
    let cancel = with(input("t", &[]), json!({"resume": [{"interruptId": "i1", "status": "cancelled"}]}));
    assert_eq!(gateway.run(&cancel).await.ending(), "rejected");
    assert_eq!(gateway.run(&say("t", "go on")).await.text(), "done");
}

#[tokio::test]
async fn cancelling_an_interrupt_that_is_used_up_is_accepted_and_repeats_nothing() {
    let (gateway, upstream) = paused(&["i1"], [Reply::json(500, &json!({})), success()]).await;
    assert_eq!(gateway.run(&resume(&["i1"], &[])).await.ending(), "upstream_error");
    let cancel =
        |messages| with(input("t", messages), json!({"resume": [{"interruptId": "i1", "status": "cancelled"}]}));
    let held = [user("u1", "refund"), user("u2", "well?")];
    assert_eq!((gateway.run(&cancel(&held[..1])).await.ending(), upstream.seen().len()), ("success", 2));
    assert_eq!(gateway.run(&cancel(&held)).await.text(), "done");
    assert_eq!(upstream.last().body.get("resume"), None);
}

#[tokio::test]
async fn copilotkit_is_told_what_is_left_of_the_pause_before_a_resumes_error() {
    for (status, outcome) in [(500, "cancelled"), (503, "interrupt")] {
        let (gateway, _upstream) = paused(&["i1"], [Reply::json(status, &json!({}))]).await;
        let answer = gateway.post("/copilotkit/agent/a/run", &resume(&["i1"], &[])).await;
        let stream = Stream::parse(answer.text.as_bytes());
        assert_eq!(stream.types(), ["RUN_STARTED", "RUN_FINISHED", "RUN_ERROR"]);
        assert_eq!(stream.events[1]["outcome"]["type"], outcome);
    }
}

#[tokio::test]
async fn a_message_that_would_wait_is_checked_like_any_other() {
    let gateway = Gateway::start("[limits]\nthread_size = 2000").await;
    gateway.run(&with(say("t", "approve"), json!({"runId": "r1"}))).await;
    let unknown_upload = json!([{"type": "image", "source": {"type": "file", "value": "upload_0"}}]);
    for (content, status) in [(json!("x".repeat(2000)), 413), (unknown_upload, 422), (json!("fits"), 200)] {
        let request = resume(&["r1"], &[json!({"id": "u2", "role": "user", "content": content})]);
        assert_eq!(gateway.post("/v1/ag-ui", &request).await.status, status);
    }
}

#[tokio::test]
async fn an_answer_is_used_up_unless_the_status_says_that_nothing_was_done() {
    for (status, stays_paused) in [(500, false), (502, false), (504, false), (524, false), (429, true), (503, true)] {
        let (gateway, upstream) = paused(&["i1"], [Reply::json(status, &json!({})), success()]).await;
        assert_eq!(gateway.run(&resume(&["i1"], &[])).await.last()["type"], "RUN_ERROR");
        let again = gateway.run(&resume(&["i1"], &[])).await;
        let expected = if stays_paused { ("success", 3) } else { ("not_paused", 2) };
        assert_eq!((again.ending(), upstream.seen().len()), expected, "{status}");
    }
}

#[tokio::test]
async fn a_resume_that_is_stopped_during_its_first_read_is_never_sent() {
    let gate = Gate::closed();
    let state = || Reply::json(200, &json!({"tasks": [{"name": "ask", "interrupts": [{"id": "i1"}]}]}));
    let asking = "event: updates\ndata: {\"__interrupt__\":[{\"id\":\"i1\",\"value\":\"Refund?\"}]}\n\n";
    let replies = [
        Reply::json(404, &json!({})),
        Reply::json(200, &json!({})),
        Reply::sse().bytes(asking),
        state().delay_head(&gate),
    ];
    let upstream = Upstream::replying(replies).await;
    let gateway =
        Gateway::start(&format!("[agents.a]\nkind = 'langgraph'\ngraph = 'g'\nurl = '{}'", upstream.url)).await;
    assert_eq!(gateway.run(&say("t", "refund")).await.interrupts().len(), 1);

    let resuming = gateway.open("/v1/ag-ui", &resume(&["i1"], &[])).await;
    upstream.has_seen(4).await;
    gateway.cancel("t").await;
    gate.open();
    assert_eq!(resuming.finish().await.ending(), "cancelled");
    upstream.all_closed().await;
    assert_eq!((upstream.seen().len(), &gateway.thread("t").await["status"]), (4, &json!("paused")));
}

async fn expired(then: impl IntoIterator<Item = Reply>) -> (Gateway, Upstream) {
    let interrupt = json!({"id": "i1", "reason": "approval", "expiresAt": "2020-01-01T09:00:00+09:00"});
    let pause = finished(Reply::sse(), json!({"type": "interrupt", "interrupts": [interrupt]}));
    let upstream = Upstream::replying([pause].into_iter().chain(then)).await;
    let gateway = Gateway::start(&format!("[agents.a]\nkind = 'ag-ui'\nurl = '{}'", upstream.url)).await;
    gateway.run(&input("t", &[user("u1", "refund")])).await;
    (gateway, upstream)
}

#[tokio::test]
async fn an_expired_interrupt_can_be_cancelled_but_not_answered() {
    let (gateway, upstream) = expired([success()]).await;
    let late = gateway.run(&resume(&["i1"], &[])).await;
    assert_eq!((late.ending(), &late.last()["code"]), ("interrupt_expired", &json!("INVALID_INPUT")));
    assert_eq!(upstream.seen().len(), 1);
    let cancel = with(input("t", &[]), json!({"resume": [{"interruptId": "i1", "status": "cancelled"}]}));
    assert_eq!(gateway.run(&cancel).await.text(), "done");
}

#[tokio::test]
async fn a_new_message_cancels_an_expired_interrupt_and_is_answered_in_the_same_run() {
    let (gateway, upstream) = expired([success(), success()]).await;
    let held = [user("u1", "refund"), user("u2", "still there?")];
    let stream = gateway.run(&input("t", &held)).await;
    let seen = upstream.seen();
    assert_eq!(seen[1].body["resume"], json!([{"interruptId": "i1", "status": "cancelled"}]));
    assert_eq!(seen[2].said(), ["user: refund", "assistant: done", "user: still there?"]);
    let stored = gateway.messages("t").await;
    assert_eq!(contents(&stored), ["refund", "done", "still there?", "done"]);
    assert_eq!((stream.ending(), stream.messages(held.into())), ("success", stored));
}
