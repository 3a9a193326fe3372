//! Edits in front of AG-UI servers that keep a history of their own.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::support::relay::{events, ok, relay};
use crate::support::*;

/// Says "No nuts" and "pay 400", and edits that to "pay 40". Gives the requests.
async fn edit(upstream: &Upstream) -> Vec<Seen> {
    let gateway = relay(upstream, "").await;
    gateway.run(&input("t", &[user("u1", "No nuts")])).await;
    gateway.run(&input("t", &[user("u2", "pay 400")])).await;
    assert_eq!(gateway.run(&input("t", &[user("u2", "pay 40")])).await.text(), "ok");
    gateway.run(&input("t", &[user("u3", "Thanks")])).await;
    assert_eq!(contents(&gateway.messages("t").await), ["No nuts", "ok", "pay 40", "ok", "Thanks", "ok"]);
    upstream.seen()
}

/// For each request, the number of the first one with its thread id.
fn threads(seen: &[Seen]) -> Vec<usize> {
    let first = |own: &Seen| seen.iter().position(|other| other.body["threadId"] == own.body["threadId"]).unwrap();
    seen.iter().map(first).collect()
}

fn is_retold(seen: &Seen) -> bool {
    matches!(&seen.said()[..], [only] if only.ends_with("user: No nuts\nassistant: ok\n</earlier_conversation>\n\npay 40"))
}

fn answer() -> Value {
    json!({"type": "TEXT_MESSAGE_CHUNK", "messageId": "m", "delta": "ok"})
}

#[tokio::test]
async fn a_stateless_server_gets_the_edited_list_under_the_same_id() {
    let seen = edit(&Upstream::start(|_| ok()).await).await;
    assert_eq!(threads(&seen), [0, 0, 0, 0]);
    assert_eq!(seen[2].said(), ["user: No nuts", "assistant: ok", "user: pay 40"]);
}

#[tokio::test]
async fn agno_gets_a_new_thread_that_quotes_the_earlier_turns() {
    let sign = json!({"type": "RAW", "source": "agno", "event": {"event": "RunStarted"}});
    let seen = edit(&Upstream::start(move |_| events(&[sign.clone(), answer()])).await).await;
    assert_eq!((threads(&seen), is_retold(&seen[2])), (vec![0, 0, 2, 2], true));
}

#[tokio::test]
async fn mastra_gets_a_new_thread_with_the_edited_list() {
    let finish = json!({"type": "RUN_FINISHED", "metadata": {"mastra": {"finishReason": "stop"}}});
    let seen = edit(&Upstream::start(move |_| Reply::sse().data(answer()).data(&finish)).await).await;
    assert_eq!(threads(&seen), [0, 0, 2, 2]);
    assert_eq!(seen[2].said(), ["user: No nuts", "assistant: ok", "user: pay 40"]);
}

#[tokio::test]
async fn a_server_that_passes_over_a_known_message_is_asked_again_on_a_new_thread() {
    let mut known = HashSet::new();
    let upstream = Upstream::start(move |seen| {
        let last = seen.body["messages"].as_array().unwrap().last().unwrap();
        if known.insert(format!("{} {}", seen.body["threadId"], last["id"])) { ok() } else { events(&[]) }
    });
    let seen = edit(&upstream.await).await;
    assert_eq!((threads(&seen), is_retold(&seen[3])), (vec![0, 0, 0, 3, 3], true));
}
