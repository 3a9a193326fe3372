//! What of a request a runtime has no place for.

use serde_json::{Value, json};

use super::agent;
use super::scripts::Script;
use crate::support::*;

async fn serve(kind: &'static str, keys: &str) -> (Gateway, Upstream) {
    let script = Script(kind);
    let upstream = Upstream::start(move |seen| script.aside(seen).unwrap_or_else(|| script.answer("a", &["ok"]))).await;
    (Gateway::start(&(agent(kind, &upstream) + keys)).await, upstream)
}

fn codes(stream: &Stream) -> Vec<&str> {
    assert_eq!(stream.ending(), "success");
    let listed = stream.last()["metadata"]["warnings"].as_array().into_iter().flatten();
    let mut codes: Vec<_> = listed.map(|warning| warning["code"].as_str().unwrap()).collect();
    codes.sort_unstable();
    codes
}

fn everything() -> Value {
    json!({
        "context": [{"description": "page", "value": "cart"}],
        "state": {"items": 1},
        "forwardedProps": {"tone": "dry"},
    })
}

#[tokio::test]
async fn context_props_and_state_reach_a_runtime_or_are_listed() {
    let all = ["context_ignored", "props_ignored", "state_ignored"];
    for (kind, keys, expected) in [
        ("a2a", "", &all[..]),
        ("a2a", "send_metadata = true", &[]),
        ("adk", "", &all[..2]),
        ("langgraph", "", &[]),
        ("10xgraph", "", &[]),
        ("ag-ui", "", &[]),
    ] {
        let (gateway, upstream) = serve(kind, keys).await;
        let stream = gateway.run(&with(say("t", "hi"), everything())).await;
        assert_eq!(codes(&stream), expected, "{kind} {keys}");
        let sent = upstream.seen().into_iter().find(|seen| Script(kind).is_run(seen)).unwrap().body.to_string();
        for (code, word) in all.into_iter().zip(["cart", "dry", "items"]) {
            assert_eq!(sent.contains(word), !expected.contains(&code), "{kind} {keys}: {word}");
        }
    }
}

#[tokio::test]
async fn the_echo_of_a_state_is_no_loss_and_the_log_names_the_key_for_a_change() {
    let (gateway, _upstream) = serve("a2a", "").await;
    for (items, expected) in [(1, &["state_ignored"][..]), (1, &[]), (2, &["state_ignored"])] {
        let stream = gateway.run(&with(say("t", "hi"), json!({"state": {"items": items}}))).await;
        assert_eq!(codes(&stream), expected);
    }
    gateway.logs("send_metadata = true").await;
}

#[tokio::test]
async fn a_providers_file_is_listed_for_an_a2a_agent() {
    let (gateway, _upstream) = serve("a2a", "").await;
    let file = json!({"type": "document", "source": {"type": "file", "value": "file-1", "provider": "openai"}});
    let message = json!({"id": "u", "role": "user", "content": [{"type": "text", "text": "hi"}, file]});
    let stream = gateway.run(&input("t", &[message])).await;
    assert!(codes(&stream).iter().any(|code| code.starts_with("media_")), "{stream:?}");
}

#[tokio::test]
async fn a_click_is_told_in_words_to_a_runtime_that_takes_no_props() {
    for kind in ["adk", "a2a"] {
        let (gateway, upstream) = serve(kind, "").await;
        let click = json!({"forwardedProps": {"a2uiAction": {"name": "book_hotel"}}});
        assert!(codes(&gateway.run(&with(input("t", &[]), click)).await).is_empty());
        assert!(upstream.last().body.to_string().contains("book_hotel"), "{kind}");
    }
}
