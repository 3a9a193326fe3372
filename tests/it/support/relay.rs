//! A gateway before a scripted AG-UI server.

use serde_json::{Value, json};

use super::*;

/// An AG-UI server's whole run.
pub fn events(events: &[Value]) -> Reply {
    let reply = events.iter().fold(Reply::sse(), |reply, event| reply.data(event));
    reply.data(json!({"type": "RUN_FINISHED", "threadId": "x", "runId": "y"}))
}

pub fn ok() -> Reply {
    events(&[json!({"type": "TEXT_MESSAGE_CHUNK", "messageId": "m", "delta": "ok"})])
}

/// `keys` belong to the agent's table.
pub async fn relay(upstream: &Upstream, keys: &str) -> Gateway {
    Gateway::start(&format!("[agents.a]\nkind = 'ag-ui'\nurl = '{}'\n{keys}", upstream.url)).await
}

pub fn assistant(id: &str, text: &str) -> Value {
    json!({"id": id, "role": "assistant", "content": text})
}
