//! What providers say about their own failures.

use serde_json::json;

use crate::support::*;
use crate::upstream::kinds::agent;
use crate::upstream::kinds::scripts::Script;

#[tokio::test]
async fn an_answer_that_the_provider_cuts_off_is_a_failure() {
    let incomplete = json!({"status": "incomplete", "incomplete_details": {"reason": "server_timeout"}});
    for (kind, last) in [
        ("anthropic", json!({"type": "message_delta", "delta": {"stop_reason": "server_timeout"}})),
        ("openai-chat", json!({"choices": [{"delta": {}, "finish_reason": "server_timeout"}]})),
        ("openai-responses", json!({"type": "response.incomplete", "response": incomplete})),
    ] {
        let script = Script(kind);
        let upstream = Upstream::replying([script.end(script.begin("m", &["Half"]).data(last), &[])]).await;
        let stream = Gateway::start(&agent(kind, &upstream)).await.run(&say("t", "hi")).await;
        assert_eq!((stream.text().as_str(), stream.ending()), ("Half", "timeout"), "{kind}");
    }
}

#[tokio::test]
async fn a_provider_that_says_not_to_retry_is_asked_once() {
    for (kind, status) in [("anthropic", 529), ("anthropic", 500), ("openai-chat", 429)] {
        let upstream =
            Upstream::start(move |_| Reply::json(status, &json!({})).header("x-should-retry", "false")).await;
        let stream = Gateway::start(&agent(kind, &upstream)).await.run(&say("t", "hi")).await;
        assert_eq!((stream.last()["type"].as_str(), upstream.seen().len()), (Some("RUN_ERROR"), 1), "{status}");
    }
}
