pub mod chat;
mod checker;
mod client;
pub mod company;
pub mod files;
mod gateway;
pub mod openapi;
pub mod postgres;
pub mod receiver;
pub mod relay;
pub mod tokens;
mod upstream;

use std::time::Duration;

pub use checker::Stream;
pub use client::{Answer, Client, Reader};
pub use gateway::{Gateway, Launch};
use serde_json::{Value, json};
pub use upstream::{Gate, Reply, Seen, Upstream};

/// Long enough for a busy machine. No test asserts on speed.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Waits until `holds`.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let give_up = tokio::time::Instant::now() + PATIENCE;
    while !holds().await {
        assert!(tokio::time::Instant::now() < give_up, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(15)).await;
    }
}

pub fn user(id: &str, text: &str) -> Value {
    json!({"id": id, "role": "user", "content": text})
}

pub fn tool_result(id: &str, call: &str, text: &str) -> Value {
    json!({"id": id, "role": "tool", "toolCallId": call, "content": text})
}

/// A 1.0 client's request, with a fresh run id.
pub fn input(thread: &str, messages: &[Value]) -> Value {
    json!({"threadId": thread, "runId": uuid::Uuid::new_v4(), "protocolVersion": "1.0", "messages": messages})
}

/// A request with one new user message.
pub fn say(thread: &str, text: &str) -> Value {
    input(thread, &[user(&uuid::Uuid::new_v4().to_string(), text)])
}

/// `base` with the members of `more`; a `null` removes one.
pub fn with(mut base: Value, more: Value) -> Value {
    json_patch::merge(&mut base, &more);
    base
}

/// Each message's text.
pub fn contents(messages: &[Value]) -> Vec<&str> {
    messages.iter().map(|message| message["content"].as_str().unwrap_or_default()).collect()
}
