//! The threads with tool calls, which stores have from format 2 on.

use serde_json::{Value, json};

use super::{Sample, add, operator};
use crate::support::*;

/// How many runs `go_on` adds to the ledger.
pub const RUNS: u64 = 4;

const HIDDEN_RESULT: &str = "order A1 is at depot-SEVEN";

pub async fn go_on(gateway: &Gateway, sample: &Sample) {
    let alice = gateway.as_user("alice");
    the_approved_call_is_not_run_again(&alice, sample).await;
    the_hidden_call_reaches_only_the_model_and_operators(gateway, sample).await;
    assert_eq!(sample.calls(), [] as [Value; 0]);
    the_open_question_takes_its_answer(&alice, sample).await;
    the_waiting_call_runs_once_when_approved(&alice, sample).await;
}

async fn the_approved_call_is_not_run_again(alice: &Client, sample: &Sample) {
    add(alice, "tools", "approved", user("next", "next")).await;
    let history = ["user: refund", "assistant: ", "tool: refunded 40", "assistant: ok", "user: next"];
    assert_eq!(sample.model.last().said(), history);
}

pub async fn the_hidden_call_reaches_only_the_model_and_operators(gateway: &Gateway, sample: &Sample) {
    let alice = gateway.as_user("alice");
    assert_hidden_in_every_route(&alice).await;
    let stream = add(&alice, "tools", "hidden", user("next", "next")).await;
    assert_hidden(&json!(stream.events).to_string());
    assert_hidden_in_every_route(&alice).await;

    let result = format!("tool: {HIDDEN_RESULT}");
    assert_eq!(sample.model.last().said(), ["user: lookup", "assistant: ", &result, "assistant: ok", "user: next"]);
    assert!(operator(gateway).get("/v1/admin/threads/hidden/messages").await.text.contains(HIDDEN_RESULT));
}

async fn assert_hidden_in_every_route(alice: &Client) {
    for answer in [
        alice.get("/v1/threads/hidden").await,
        alice.get("/v1/threads/hidden/messages?include=superseded").await,
        alice.get("/v1/threads/hidden/events").await,
        alice.post("/copilotkit/agent/tools/connect", &input("hidden", &[])).await,
    ] {
        // The user's own word shows that this is the thread.
        assert!(answer.text.contains("\"lookup\""), "{answer:?}");
        assert_hidden(&answer.text);
    }
}

fn assert_hidden(text: &str) {
    for secret in ["call_lookup", "toolCalls", "depot-SEVEN"] {
        assert!(!text.contains(secret), "{secret} is in {text}");
    }
}

async fn the_waiting_call_runs_once_when_approved(alice: &Client, sample: &Sample) {
    let call = answer_twice(alice, sample, "held-call", json!({"approved": true})).await;
    assert_eq!((&call["name"], &call["arguments"]), (&json!("refund"), &json!({"order": "A1", "amount": 40})));
    assert_eq!(sample.model.last().body["messages"][2]["tool_call_id"], "call_refund");
}

async fn the_open_question_takes_its_answer(alice: &Client, sample: &Sample) {
    let call = answer_twice(alice, sample, "question", json!({"ok": true})).await;
    assert_eq!(call["name"], "wipe");
    assert_eq!(call["inputResponses"], json!({"__main__:ask": {"action": "accept", "content": {"ok": true}}}));
    assert_eq!(call["requestState"], sample.request_state());
    assert_eq!(sample.model.last().body["messages"][2]["tool_call_id"], "call_wipe");
}

/// Answers the thread's interrupt, and then again. Returns the one call that the server got.
async fn answer_twice(alice: &Client, sample: &Sample, thread: &str, payload: Value) -> Value {
    let calls_before = sample.calls().len();
    let interrupt = alice.thread(thread).await["interrupts"][0]["id"].take();
    let resume = json!({"resume": [{"interruptId": interrupt, "status": "resolved", "payload": payload}]});
    let stream = alice.run_at("/v1/ag-ui/tools", &with(input(thread, &[]), resume.clone())).await;
    assert_eq!(stream.ending(), "success", "{thread}");
    assert_eq!(alice.thread(thread).await["status"], "idle", "{thread}");
    alice.post("/v1/ag-ui/tools", &with(input(thread, &[]), resume)).await;

    let [call] = <[Value; 1]>::try_from(sample.calls().split_off(calls_before)).unwrap();
    let result = format!("did {} {}", call["name"].as_str().unwrap(), call["arguments"]);
    assert_eq!(contents(&alice.messages(thread).await)[2..], [result.clone(), format!("re: {result}")]);
    call
}
