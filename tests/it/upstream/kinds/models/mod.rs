//! The model kinds: no refusal ends a thread, and no part of an answer is lost.

mod answers;
mod failures;
mod fallback;
mod forms;
mod hosted_tools;
mod long_threads;
mod random_rules;
mod refusals;

use serde_json::{Value, json};

use super::scripts::Script;
use super::{MODEL_KINDS, agent};
use crate::support::{Gateway, Reply, Seen, Stream, Upstream, input};

/// A provider that says "ok" unless `objection` has a reply, and a gateway before it.
async fn provider(
    kind: &'static str,
    keys: &str,
    mut objection: impl FnMut(&Seen) -> Option<Reply> + Send + 'static,
) -> (Gateway, Upstream) {
    let upstream = Upstream::start(move |seen| objection(seen).unwrap_or_else(|| ok(kind))).await;
    (Gateway::start(&(agent(kind, &upstream) + keys)).await, upstream)
}

fn ok(kind: &'static str) -> Reply {
    Script(kind).answer("a", &["ok"])
}

fn refusal(status: u16, words: &str) -> Reply {
    Reply::json(status, &json!({"error": {"message": words}}))
}

/// Every API's decoder reads this form.
fn refusal_in_stream(words: &str) -> Reply {
    Reply::sse().bytes(format!("event: error\ndata: {}\n\n", json!({"type": "error", "error": {"message": words}})))
}

fn has(seen: &Seen, text: &str) -> bool {
    String::from_utf8_lossy(&seen.bytes).contains(text)
}

/// Runs `request`, and also says how many requests that took.
async fn counted(gateway: &Gateway, upstream: &Upstream, request: &Value) -> (Stream, usize) {
    let before = upstream.seen().len();
    let stream = gateway.run(request).await;
    (stream, upstream.seen().len() - before)
}

fn warnings(stream: &Stream) -> Value {
    stream.last()["metadata"]["warnings"].clone()
}

fn image(base64: &str) -> Value {
    json!({"type": "image", "source": {"type": "data", "mimeType": "image/png", "value": base64}})
}

fn linked_image(url: &str) -> Value {
    json!({"type": "image", "source": {"type": "url", "value": url}})
}

/// A request with one user message, which has some text and then `parts`.
fn showing(id: &str, parts: &[Value]) -> Value {
    let content = [&[json!({"type": "text", "text": "look"})], parts].concat();
    input("t", &[json!({"id": id, "role": "user", "content": content})])
}

fn calling(id: &str, call: &str) -> Value {
    let call = json!({"id": call, "type": "function", "function": {"name": "find", "arguments": "{}"}});
    json!({"id": id, "role": "assistant", "toolCalls": [call]})
}

/// An Anthropic answer of whole blocks.
fn blocks(blocks: &[Value], stop_reason: &str) -> Reply {
    let mut reply = Reply::sse();
    for (index, block) in blocks.iter().enumerate() {
        reply = reply
            .data(json!({"type": "content_block_start", "index": index, "content_block": block}))
            .data(json!({"type": "content_block_stop", "index": index}));
    }
    reply
        .data(json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}}))
        .data(json!({"type": "message_stop"}))
}

/// A Responses answer of whole items.
fn items(items: &[Value]) -> Reply {
    let done = items.iter().map(|item| json!({"type": "response.output_item.done", "item": item}));
    done.fold(Reply::sse(), Reply::data).data(json!({"type": "response.completed"}))
}

async fn answering(kind: &'static str, keys: &str, replies: impl IntoIterator<Item = Reply>) -> (Gateway, Upstream) {
    let mut replies = Vec::from_iter(replies).into_iter();
    provider(kind, keys, move |_| replies.next()).await
}
