use serde_json::json;

use super::{QUESTION, service};
use crate::support::{Gateway, Reply, Upstream, say};

#[tokio::test]
async fn without_rules_the_body_is_the_text_in_its_charset() {
    let replies = [
        ("text/plain", &b"data: {gr\xc3\xbc\xc3\x9f}\n"[..], "data: {grüß}\n"),
        ("Text/Plain;charset=\"ISO-8859-1\"", b"gr\xfc\xdf", "grüß"),
        ("text/plain; charset=utf-16", b"\xff\xfeH\0i\0", "Hi"),
        ("application/json", b"\"a\\nb\"", "a\nb"),
        ("text/event-stream", b"Labelled, but\n\nnot SSE", "Labelled, but\n\nnot SSE"),
    ];
    let upstream = Upstream::replying(replies.map(|(label, body, _)| Reply::new(200, label).bytes(body))).await;
    let gateway = Gateway::start(&service(&upstream, "request = { question = '{{text}}' }")).await;
    for (label, _, text) in replies {
        let stream = gateway.run(&say("t", "Hi")).await;
        assert_eq!((stream.text().as_str(), stream.ending()), (text, "success"), "{label}");
    }
}

#[tokio::test]
async fn the_framing_key_beats_the_content_type() {
    let upstream = Upstream::replying([Reply::new(200, "text/plain").data("a").data(" b")]).await;
    let gateway = Gateway::start(&service(&upstream, "request = '{{text}}'\nframing = 'SSE'")).await;
    assert_eq!(gateway.run(&say("t", "Hi")).await.text(), "a b");
}

#[tokio::test]
async fn the_log_names_the_members_of_a_reply_that_no_rule_takes_but_not_their_values() {
    let upstream = Upstream::replying([Reply::json(200, &json!({"reply": "a private matter"}))]).await;
    let gateway = Gateway::start(&service(&upstream, QUESTION)).await;
    assert_eq!(gateway.run(&say("t", "Hi")).await.ending(), "malformed");
    gateway.logs("no rule found an answer").await;
    assert!(gateway.log().contains("reply\\\"") && !gateway.log().contains("private"), "{}", gateway.log());
}

#[tokio::test]
async fn an_endless_reply_ends_at_a_limit() {
    let filler = "x".repeat(4096);
    let json = || Reply::new(200, "application/json");
    let replies =
        [json().bytes("{\"answer\":\"").endless(filler.clone()), json().endless(json!({"answer": filler}).to_string())];
    let upstream = Upstream::replying(replies).await;
    let limits = "[limits]\nupstream_frame_size = '64KiB'\nrun_output_size = '128KiB'";
    let gateway = Gateway::start(&service(&upstream, &format!("{QUESTION}{limits}"))).await;
    for ending in ["frame_too_large", "output_too_large"] {
        assert_eq!(gateway.run(&say(ending, "Hi")).await.ending(), ending);
    }
}
