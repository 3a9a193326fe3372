//! A fallback's own guards stand between it and the thread.

use serde_json::json;

use super::{CARD, Guarded, Method, assert_no_card};
use crate::support::files::{attached, with_file};
use crate::support::*;

with_each_method!(its_guards_mask_all_that_it_is_sent_and_says, its_guards_can_keep_it_from_being_asked);

/// The agent `local` has no guard. It answers once, and then falls back on the agent `chat`.
async fn with_fallback(method: Method, keys: &str) -> (Guarded, Upstream, Upstream) {
    let local = Upstream::replying([chat::text(&format!("Noted {CARD}"))]).await;
    let hosted = Upstream::start(|_| chat::text(&format!("Guess: {CARD}"))).await;
    let first = format!("[agents.local]\nurl = '{}'\nmodel = 'm'\nretries = 0\nfallback = 'chat'\n", local.url);
    let gateway = Guarded::start(method, &(first + &chat::agent(&hosted)), keys).await;
    assert_eq!(gateway.run_at("/v1/ag-ui/local", &say("t", CARD)).await.text(), format!("Noted {CARD}"));
    (gateway, local, hosted)
}

async fn its_guards_mask_all_that_it_is_sent_and_says(method: Method) {
    let (gateway, local, hosted) = with_fallback(method, "").await;
    let more = json!({
        "state": {"card": CARD},
        "context": [{"description": "card", "value": CARD}],
        "tools": [{"name": "pay", "description": CARD}],
    });
    let request = with(input("t", &[with_file("u", &attached("f", "text/csv", CARD.as_bytes()))]), more);
    assert_eq!(gateway.run_at("/v1/ag-ui/local", &request).await.text(), "Guess: [redacted]");
    let count = |seen: &Seen, text| seen.body.to_string().matches(text).count();
    assert_eq!((count(&local.seen()[1], CARD), count(&hosted.last(), "[redacted]")), (6, 6));
    assert_no_card(&hosted.last().body.to_string());
    assert_eq!(gateway.verdicts().await.as_array().unwrap().len(), 2);
}

async fn its_guards_can_keep_it_from_being_asked(method: Method) {
    let (gateway, _local, hosted) = with_fallback(method, "action = 'block'").await;
    assert_eq!(gateway.run_at("/v1/ag-ui/local", &say("t", "And?")).await.ending(), "blocked");
    assert!(hosted.seen().is_empty());
}
