//! Scripted Chat Completions replies.

use serde_json::{Value, json};

use super::{Gate, Reply, Seen, Upstream};

pub fn chunk(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta}]})
}

impl Reply {
    pub fn token(self, text: &str) -> Self {
        self.data(chunk(json!({"content": text})))
    }

    pub fn call(self, id: &str, name: &str, arguments: &str) -> Self {
        self.data(chunk(json!({"tool_calls": [{"id": id, "function": {"name": name, "arguments": arguments}}]})))
    }

    /// The finish reason, a usage of 7 + 3 tokens, and the end marker.
    pub fn done(self) -> Self {
        let usage = json!({"prompt_tokens": 7, "completion_tokens": 3});
        self.data(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage}))
            .data("[DONE]")
    }
}

pub fn text(text: &str) -> Reply {
    Reply::sse().token(text).done()
}

/// Answers `re: <the last message>`, less the caller's data. To `wait` it says `first `, and `second` once the gate opens.
pub async fn echo() -> (Upstream, Gate) {
    let gate = Gate::closed();
    let held = gate.clone();
    let upstream =
        Upstream::start(move |seen| match seen.said().last().and_then(|last| last.split("\n\n# Caller data").next()) {
            Some("user: wait") => Reply::sse().token("first ").wait(&held).token("second").done(),
            Some("user: fail") => Reply::sse().token("half").data(json!({"error": {"message": "boom"}})),
            last => text(&format!("re: {}", last.unwrap().split_once(": ").unwrap().1)),
        });
    (upstream.await, gate)
}

/// An agent called `chat`. Keys that follow it belong to its table.
pub fn agent(upstream: &Upstream) -> String {
    format!("[agents.chat]\nurl = \"{}/v1\"\nmodel = \"m\"\n", upstream.url)
}

impl Seen {
    /// The request's messages, as `role: text`.
    pub fn said(&self) -> Vec<String> {
        let line =
            |m: &Value| format!("{}: {}", m["role"].as_str().unwrap(), m["content"].as_str().unwrap_or_default());
        self.body["messages"].as_array().unwrap().iter().map(line).collect()
    }
}
