//! Another address or another agent's model answers when the first cannot.

use super::*;
use crate::support::{Launch, chat, say, with};

/// The agent `first`, whose model answers with `replies`, falls back on an Anthropic model.
async fn with_fallback(replies: impl IntoIterator<Item = Reply>) -> (Gateway, Upstream, Upstream) {
    let (first, second) = (Upstream::replying(replies).await, Upstream::start(|_| ok("anthropic")).await);
    let config = format!(
        "[server]\ndefault_agent = 'first'\n\
         [agents.first]\nurl = '{}'\nmodel = 'large'\nretries = 0\nfallback = 'second'\napi_key_env = 'KEY'\n\
         instructions = 'Be brief.'\nsend_state = false\nforward_headers = ['x-private']\n\
         [agents.second]\nkind = 'anthropic'\nurl = '{}'\nmodel = 'spare'\ninstructions = 'Ramble.'\n",
        first.url, second.url
    );
    (Launch::new(&config).env("KEY", "first-key").start().await, first, second)
}

#[tokio::test]
async fn the_fallback_answers_as_the_same_agent_with_its_own_credentials() {
    let (gateway, first, second) = with_fallback([refusal(503, "down"), chat::text("back")]).await;
    let request = with(say("t", "hi"), json!({"state": {"cart": "hidden"}}));
    assert_eq!(gateway.with_header("x-private", "1").run(&request).await.text(), "ok");
    let seen = second.last();
    assert_eq!([&seen.body["model"], &seen.body["system"]], ["spare", "Be brief."]);
    assert_eq!((seen.header("x-private"), seen.header("authorization"), has(&seen, "hidden")), (None, None, false));
    gateway.logs("model=\"spare\" outcome=\"success\"").await;

    assert_eq!(gateway.run(&say("t", "more")).await.text(), "back");
    assert_eq!(first.last().said(), ["system: Be brief.", "user: hi", "assistant: ok", "user: more"]);
    gateway.logs("model=\"large\" outcome=\"success\"").await;
}

#[tokio::test]
async fn it_steps_in_before_any_output_and_never_around_a_filter() {
    let cases = [
        (refusal(401, "no"), "success"),
        (refusal(429, "insufficient_quota"), "success"),
        (refusal(400, "context_length_exceeded"), "success"),
        (refusal_in_stream("overloaded"), "success"),
        (refusal(400, "content_filter"), "content_filter"),
        (Reply::sse().token("half").reset(), "truncated"),
    ];
    let (replies, endings): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let (gateway, _first, second) = with_fallback(replies).await;
    for (thread, ending) in endings.into_iter().enumerate() {
        assert_eq!(gateway.run(&say(&thread.to_string(), "hi")).await.ending(), ending, "case {thread}");
    }
    assert_eq!(second.seen().len(), 4);
}

#[tokio::test]
async fn agents_that_fall_back_on_each_other_are_each_asked_once() {
    let down = Upstream::start(|_| refusal(503, "down")).await;
    let agent =
        |id, next| format!("[agents.{id}]\nurl = '{}'\nmodel = '{id}'\nretries = 0\nfallback = '{next}'\n", down.url);
    let gateway = Gateway::start(&[agent("a", "b"), agent("b", "c"), agent("c", "a")].concat()).await;
    assert_eq!(gateway.run_at("/v1/ag-ui/b", &say("t", "hi")).await.ending(), "overloaded");
    assert_eq!(down.seen().iter().map(|seen| seen.body["model"].clone()).collect::<Vec<_>>(), ["b", "c", "a"]);
}

#[tokio::test]
async fn a_fallback_joins_two_models() {
    let model = "url = 'http://127.0.0.1:1'\nmodel = 'm'";
    for (own, fallback) in [(model, "nobody"), (model, "demo"), (model, "a"), ("kind = 'demo'", "b")] {
        let config =
            format!("[agents.a]\nfallback = '{fallback}'\n{own}\n[agents.b]\n{model}\n[agents.demo]\nkind = 'demo'");
        let (passed, output) = Launch::new(&config).output(&["check"]).await;
        assert!(!passed && output.contains("agents.a.fallback"), "{output}");
    }
}

#[tokio::test]
async fn an_address_without_quota_is_passed_over_and_not_asked_again() {
    let spent = Upstream::start(|_| refusal(429, "insufficient_quota")).await;
    let second = Upstream::replying([chat::text("ok"), refusal(429, "insufficient_quota")]).await;
    let gateway = Gateway::start(&format!("[agents.a]\nmodel = 'm'\nurl = ['{}', '{}']", spent.url, second.url)).await;
    for ending in ["success", "quota_exhausted"] {
        assert_eq!(gateway.run(&say("t", "hi")).await.ending(), ending);
    }
    assert_eq!((spent.seen().len(), second.seen().len()), (2, 2));
}
