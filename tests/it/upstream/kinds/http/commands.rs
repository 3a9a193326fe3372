use serde_json::json;

use super::{QUESTION, answering, service};
use crate::support::{Launch, Reply, Upstream};

#[tokio::test]
async fn try_shows_each_frame_with_its_rule_and_events() {
    let reply =
        || Reply::sse().data(json!({"chat": "c-1"})).data(json!({"t": "key-123456 \u{1b}[2J"})).data("\u{1b}[2J");
    let upstream = Upstream::replying([reply(), reply()]).await;
    let keys =
        "request = { q = '{{text}}', chat = '{{kept.chat}}' }\nkeep = { chat = '/chat' }\non = [{ text = '/t' }]\n";
    let launch = Launch::new(&service(&upstream, &format!("{keys}api_key_env = 'KEY'"))).env("KEY", "key-123456");
    let (passed, output) = launch.output(&["try", "One", "Two"]).await;
    assert!(passed, "{output}");

    let mut rest = output.as_str();
    for expected in [
        "/ask {\"q\":\"One\"}\nresponse 200 OK text/event-stream\n",
        "frame    {\"chat\":\"c-1\"}\n  rule   no rule\n",
        "  rule   on[0]\n  event  {\"type\":\"TEXT_MESSAGE_START\"",
        "RUN_FINISHED",
        "/ask {\"chat\":\"c-1\",\"q\":\"Two\"}\n",
    ] {
        rest = rest.split_once(expected).unwrap_or_else(|| panic!("no {expected} in {output}")).1;
    }
    assert!(!output.contains("key-123456") && !output.contains('\u{1b}'), "{output}");
    assert!(!launch.path("agui-gateway.db").exists());
}

#[tokio::test]
async fn try_fails_and_says_why() {
    let replies =
        [Reply::json(200, &json!({"reply": "Hi"})), Reply::json(422, &json!({"detail": "query is required"}))];
    let upstream = Upstream::replying(replies).await;
    let launch = Launch::new(&service(&upstream, QUESTION));
    for why in ["none took a frame with the members \"reply\"", "query is required"] {
        let (passed, output) = launch.output(&["try"]).await;
        assert!(!passed && output.contains(why), "{output}");
    }
}

#[tokio::test]
async fn try_serves_other_kinds_too() {
    let (passed, output) = Launch::new("").output(&["try", "Hello"]).await;
    assert!(passed && output.contains("TEXT_MESSAGE_CONTENT"), "{output}");
}

#[tokio::test]
async fn a_printed_preset_is_a_configuration_that_sends_what_the_preset_sends() {
    let upstream = answering().await;
    for name in ["n8n", "dify", "flowise", "langserve"] {
        let (_, printed) = Launch::new("not TOML").output(&["preset", name]).await;
        let url = format!("url = '{}'", upstream.url);
        let lines: Vec<_> = printed.lines().map(|line| if line.starts_with("url = ") { &url } else { line }).collect();
        let mut sent = Vec::new();
        for config in [lines.join("\n"), format!("[agents.a]\npreset = '{name}'\n{url}")] {
            let launch = Launch::new(&config);
            let (is_valid, output) = launch.output(&["check"]).await;
            assert!(is_valid, "{output}");
            launch.output(&["try", "Question"]).await;
            sent.push((upstream.last().path, upstream.last().bytes.len()));
            assert!(upstream.last().body.to_string().contains("Question"));
        }
        assert_eq!(sent[0], sent[1], "{name}");
    }
    assert_eq!(upstream.seen().len(), 8);
}

#[tokio::test]
async fn check_names_each_mistake_in_a_mapping() {
    let upstream = answering().await;
    for (keys, advice) in [
        ("", "must say where the user's message goes"),
        ("request = '{{question}}'", "{{question}} is not known here; choose from text"),
        ("request = ['{{text}}', '{{kept.id}}']", "{{kept.id}} names nothing in `keep`"),
        ("request = '{{text}}'\ntext = '$.data[0].answer'", "must be a JSON Pointer, such as \"/data/0/answer\""),
        ("request = '{{text}}'\nmethod = 'get'", "a GET has no body"),
        ("request = '{{text}}'\non = [{ txet = '/a' }]", "did you mean text?"),
        ("request = '{{text}}'\nstop = { path = '{{text}}' }", "stop.path: {{text}} is not known here"),
        ("request = '{{text}}'\nrequest_headers = { host = 'a' }", "the gateway's own header"),
        ("request = '{{text}}'\nheaders = { x-user = '{{caller}}' }", "put them in `request_headers`"),
        ("request = '{{text}}'\neach_message.user = '{{caller}}'", "each_message.user: {{caller}} is not known"),
        ("preset = 'zapier'", "must be one of n8n, dify, flowise, langserve"),
    ] {
        let (passed, output) = Launch::new(&service(&upstream, keys)).output(&["check"]).await;
        assert!(!passed && output.contains(advice), "{keys}: {output}");
    }
}
