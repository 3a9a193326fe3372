//! What real A2A servers cannot be made to do on cue.

use serde_json::{Value, json};

use super::agent;
use super::scripts::Script;
use crate::support::{Gate, Gateway, Launch, Reply, Seen, Upstream, input, say, with};

const A2A: Script = Script("a2a");

async fn answering(sends: impl IntoIterator<Item = Reply>) -> Upstream {
    let mut sends = Vec::from_iter(sends).into_iter();
    Upstream::start(move |seen| A2A.aside(seen).or_else(|| sends.next()).unwrap()).await
}

fn messages_sent(upstream: &Upstream) -> Vec<Value> {
    let sends = upstream.seen().into_iter().map(|Seen { mut body, .. }| body["params"]["message"].take());
    sends.filter(Value::is_object).collect()
}

#[tokio::test]
async fn the_address_in_a_card_gets_no_request() {
    let elsewhere = Upstream::replying([]).await;
    let card = json!({"url": elsewhere.url, "protocolVersion": "0.3.0", "capabilities": {"streaming": true}});
    let reply = json!({"result": {"kind": "message", "parts": [{"kind": "text", "text": "Hi"}]}});
    let upstream = Upstream::start(move |seen| match seen.path.as_str() {
        "/.well-known/agent.json" => Reply::json(200, &card),
        "/agents/rpc" => Reply::sse().data(&reply),
        _ => Reply::new(404, "text/plain"),
    });
    let upstream = upstream.await;
    let config = format!("[agents.a]\nkind = \"a2a\"\nurl = \"{}/agents/rpc\"\napi_key_env = \"KEY\"", upstream.url);
    let gateway = Launch::new(&config).env("KEY", "k-1").start().await;
    assert_eq!(gateway.run(&say("t", "hi")).await.text(), "Hi");
    let send = upstream.last();
    assert_eq!(send.body["method"], "message/stream");
    assert_eq!((send.header("authorization"), send.header("a2a-version")), (Some("Bearer k-1"), None));
    assert!(elsewhere.seen().is_empty());
}

#[tokio::test]
async fn a_send_is_never_retried() {
    let upstream =
        answering([Reply::new(500, "text/plain"), Reply::sse().reset(), Reply::new(503, "text/plain")]).await;
    let gateway = Gateway::start(&(agent("a2a", &upstream) + "retries = 3")).await;
    for sends in 1..=3 {
        assert_eq!(gateway.run(&say(&sends.to_string(), "hi")).await.last()["type"], "RUN_ERROR");
        assert_eq!(messages_sent(&upstream).len(), sends);
    }
}

#[tokio::test]
async fn a_context_id_of_the_agents_own_is_kept() {
    let reply =
        || Reply::sse().data(json!({"result": {"message": {"contextId": "theirs", "parts": [{"text": "Hi"}]}}}));
    let upstream = answering([reply(), reply()]).await;
    let mut gateway = Gateway::start(&(agent("a2a", &upstream) + "send_metadata = true")).await;
    gateway.run(&say("t", "one")).await;
    gateway.crash_and_restart().await;
    gateway.run(&with(say("t", "two"), json!({"state": {"cart": 2}}))).await;
    let sent = messages_sent(&upstream);
    assert_ne!(sent[0]["contextId"], "t");
    assert_eq!([&sent[1]["contextId"], &sent[1]["metadata"]], [&json!("theirs"), &json!({"state": {"cart": 2}})]);
}

#[tokio::test]
async fn a_stop_before_the_task_is_named_still_reaches_it() {
    let gate = Gate::closed();
    let upstream = answering([A2A.begin("a", &[]).hang().delay_head(&gate)]).await;
    let gateway = Gateway::start(&agent("a2a", &upstream)).await;
    let run = gateway.open("/v1/ag-ui", &say("t", "hi")).await;
    upstream.has_seen(2).await;
    drop(run);
    gate.open();
    upstream.has_seen(3).await;
    assert_eq!(A2A.is_cancel(&upstream.last()), Some(true));
}

#[tokio::test]
async fn a_run_that_is_still_stopping_does_not_cost_its_successor_the_callers_last_place() {
    let (gate, mut sends) = (Gate::closed(), 0);
    let cancel_gate = gate.clone();
    let upstream = Upstream::start(move |seen| match A2A.aside(seen) {
        Some(reply) if A2A.is_cancel(seen) == Some(true) => reply.delay_head(&cancel_gate),
        Some(reply) => reply,
        None => {
            sends += 1;
            let reply = json!({"result": {"message": {"parts": [{"text": "second"}]}}});
            if sends == 1 { A2A.begin("a", &["first"]).hang() } else { Reply::sse().data(reply) }
        }
    })
    .await;
    let gateway = Gateway::start(&format!("[limits]\nconcurrent_runs = 1\n{}", agent("a2a", &upstream))).await;
    let mut run = gateway.open("/v1/ag-ui", &say("t", "one")).await;
    run.until("first").await;
    drop(run);
    upstream.has_seen(3).await;
    let answer_the_cancel = async {
        assert_eq!(gateway.post("/v1/ag-ui", &say("other", "hi")).await.refusal(), (429, "TOO_MANY_RUNS"));
        gate.open();
    };
    let two = say("t", "two");
    assert_eq!(tokio::join!(gateway.run(&two), answer_the_cancel).0.text(), "second");
}

#[tokio::test]
async fn a_task_restated_after_a_resume_repeats_neither_its_output_nor_its_question() {
    let task = |state: &str, text: &str| {
        let question = json!({"messageId": "q1", "parts": [{"text": "Send it?"}]});
        let status = json!({"state": state, "message": (state == "input-required").then_some(question)});
        let artifact = json!({"artifactId": "a", "parts": [{"text": text}, {"data": {"words": 1}}]});
        Reply::json(200, &json!({"result": {"id": "task-1", "status": status, "artifacts": [artifact]}}))
    };
    let waiting = || task("input-required", "Draft.");
    let upstream = Upstream::replying([waiting(), waiting(), task("completed", "Draft. Sent.")]).await;
    let gateway = Gateway::start(&(agent("a2a", &upstream) + "protocol = \"0.3\"\nstreaming = false")).await;
    let paused = gateway.run(&say("t", "write")).await;
    assert_eq!((paused.text().as_str(), paused.all("CUSTOM").len()), ("Draft.", 1));

    let resume = json!([{"interruptId": paused.interrupts()[0]["id"], "status": "resolved", "payload": true}]);
    let resumed = gateway.run(&with(input("t", &[]), json!({"resume": resume}))).await;
    assert_eq!((resumed.text().as_str(), resumed.all("CUSTOM").len(), resumed.ending()), (" Sent.", 0, "success"));
    let answer = &messages_sent(&upstream)[1];
    assert_eq!(
        [&answer["taskId"], &answer["parts"]],
        [&json!("task-1"), &json!([{"kind": "data", "data": {"value": true}}])]
    );
}

#[tokio::test]
async fn a_poll_that_fails_is_tried_again() {
    let task = |state: &str| {
        Reply::json(
            200,
            &json!({"result": {"id": "task-1", "status": {"state": state, "message": {"parts": [{"text": state}]}}}}),
        )
    };
    let internal_error = Reply::json(200, &json!({"error": {"code": -32603, "message": "database is locked"}}));
    let replies = [task("working"), Reply::new(503, "text/plain"), internal_error, task("completed")];
    let upstream = Upstream::replying(replies).await;
    let gateway = Gateway::start(&(agent("a2a", &upstream) + "protocol = '0.3'\nstreaming = false")).await;
    let stream = gateway.run(&say("t", "hi")).await;
    assert_eq!((stream.text().as_str(), stream.ending()), ("completed", "success"));
}

#[tokio::test]
async fn an_agent_that_takes_only_its_own_context_ids_gets_one_message_and_then_its_id() {
    let refusal = json!({"error": {"code": -32602, "message": "no such conversation"}});
    for is_streamed in [false, true] {
        let refusal = refusal.clone();
        let upstream = Upstream::start(move |seen| match seen.body["params"]["message"]["contextId"].as_str() {
            None | Some("theirs") => A2A.aside(seen).unwrap_or_else(|| {
                Reply::sse().data(json!({"result": {"message": {"contextId": "theirs", "parts": [{"text": "Hi"}]}}}))
            }),
            Some(_) if is_streamed => Reply::sse().bytes(": ping\r\n\r\n").data(&refusal),
            Some(_) => Reply::json(200, &refusal),
        });
        let upstream = upstream.await;
        let gateway = Gateway::start(&agent("a2a", &upstream)).await;
        for text in ["one", "two"] {
            assert_eq!(gateway.run(&say("t", text)).await.text(), "Hi");
        }
        let contexts: Vec<Value> = messages_sent(&upstream).iter().map(|sent| sent["contextId"].clone()).collect();
        assert_eq!(contexts[1..], [Value::Null, json!("theirs")]);
    }
}
