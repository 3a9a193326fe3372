//! Tools that the provider runs go on to their results, and are never the page's to answer.

use super::*;
use crate::support::{say, tool_result};

fn search() -> Value {
    json!({"type": "server_tool_use", "id": "srv", "name": "web_search", "input": {"query": "q"}})
}

fn found() -> Value {
    json!({"type": "web_search_tool_result", "tool_use_id": "srv", "content": [{"title": "T"}]})
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

#[tokio::test]
async fn a_paused_turn_goes_on_within_the_run() {
    let replies = [blocks(&[text("Looking."), search()], "pause_turn"), blocks(&[found(), text("Found.")], "end_turn")];
    let (gateway, upstream) = answering("anthropic", "", replies).await;
    let stream = gateway.run(&say("t", "go")).await;
    assert_eq!((stream.text().as_str(), &stream.last()["outcome"]), ("Looking.Found.", &json!({"type": "success"})));
    assert_eq!(stream.values("TOOL_CALL_RESULT", "content"), ["[{\"title\":\"T\"}]"]);
    assert_eq!(stream.last()["metadata"]["finishReason"], Value::Null);
    assert_eq!(
        upstream.last().body["messages"][1],
        json!({"role": "assistant", "content": [text("Looking."), search()]})
    );

    gateway.run(&say("t", "more")).await;
    assert_eq!(
        upstream.last().body["messages"][1]["content"],
        json!([text("Looking."), search(), found(), text("Found.")])
    );
}

#[tokio::test]
async fn a_call_that_is_deferred_beside_the_pages_runs_with_the_pages_result() {
    let own = json!({"type": "tool_use", "id": "c1", "name": "find", "input": {}});
    let replies = [blocks(&[search(), own.clone()], "tool_use"), blocks(&[found(), text("Found.")], "end_turn")];
    let (mut gateway, upstream) = answering("anthropic", "", replies).await;
    let first = gateway.run(&say("t", "go")).await;
    assert_eq!(first.last()["outcome"]["pendingToolCallIds"], json!(["c1"]));
    assert!(first.all("TOOL_CALL_RESULT").is_empty());

    gateway.crash_and_restart().await;
    let second = gateway.run(&input("t", &[tool_result("r1", "c1", "mine")])).await;
    assert_eq!(upstream.last().body["messages"][1]["content"], json!([search(), own]));
    assert_eq!(second.calls(), [["srv", "web_search", "{\"query\":\"q\"}"]]);
    assert_eq!(second.values("TOOL_CALL_RESULT", "content"), ["[{\"title\":\"T\"}]"]);

    gateway.run(&say("t", "more")).await;
    let messages = &upstream.last().body["messages"];
    assert_eq!(
        [&messages[1]["content"], &messages[3]["content"]],
        [&json!([own]), &json!([search(), found(), text("Found.")])]
    );
}

#[tokio::test]
async fn a_compaction_block_goes_back_as_it_came() {
    let start = json!({"type": "compaction", "content": null, "signature": "s1"});
    let reply = Reply::sse()
        .data(json!({"type": "content_block_start", "index": 0, "content_block": start}))
        .data(json!({"type": "content_block_delta", "index": 0, "delta": {"type": "compaction_delta", "content": "So far"}}))
        .data(json!({"type": "content_block_stop", "index": 0}))
        .data(json!({"type": "content_block_start", "index": 1, "content_block": text("Hi")}))
        .data(json!({"type": "message_stop"}));
    let (gateway, upstream) = answering("anthropic", "", [reply]).await;
    gateway.run(&say("t", "go")).await;
    gateway.run(&say("t", "more")).await;
    let whole = json!({"type": "compaction", "content": "So far", "signature": "s1"});
    assert_eq!(upstream.last().body["messages"][1]["content"], json!([whole, text("Hi")]));
}

#[tokio::test]
async fn a_shell_call_counts_as_run_only_with_its_output() {
    let call = |environment: Value| json!({"type": "shell_call", "id": "i", "call_id": "c", "status": "completed", "action": {"commands": ["ls"]}, "environment": environment});
    let output = json!({"type": "shell_call_output", "call_id": "c", "output": [{"stdout": "a.txt"}]});
    let hosted = items(&[call(json!({"type": "container_reference"})), output]);
    let replies = [hosted, items(&[call(json!({"type": "local"}))]), items(&[call(Value::Null)])];
    let (gateway, _upstream) = answering("openai-responses", "", replies).await;
    assert_eq!(gateway.run(&say("t", "go")).await.values("TOOL_CALL_RESULT", "content"), ["[{\"stdout\":\"a.txt\"}]"]);
    for thread in ["local", "unanswered"] {
        let stream = gateway.run(&say(thread, "go")).await;
        assert_eq!((stream.ending(), stream.all("TOOL_CALL_RESULT").len()), ("malformed", 0));
    }
}
