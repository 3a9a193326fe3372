//! What pages rely on when they talk to their backend directly.

mod adoption;
mod branches;
mod empty_runs;
mod pauses;
mod reposts;
mod suggestions;
mod warnings;

use serde_json::{Value, json};

use crate::support::*;

/// An AG-UI server's whole run.
fn events(events: &[Value]) -> Reply {
    let reply = events.iter().fold(Reply::sse(), |reply, event| reply.data(event));
    reply.data(json!({"type": "RUN_FINISHED", "threadId": "x", "runId": "y"}))
}

fn ok() -> Reply {
    events(&[json!({"type": "TEXT_MESSAGE_CHUNK", "messageId": "m", "delta": "ok"})])
}

/// `keys` belong to the agent's table.
async fn relay(upstream: &Upstream, keys: &str) -> Gateway {
    Gateway::start(&format!("[agents.a]\nkind = 'ag-ui'\nurl = '{}'\n{keys}", upstream.url)).await
}

fn assistant(id: &str, text: &str) -> Value {
    json!({"id": id, "role": "assistant", "content": text})
}
