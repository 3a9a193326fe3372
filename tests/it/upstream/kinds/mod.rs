//! The kinds of upstream, against scripted servers.

mod a2a;
mod ag_ui;
mod ai_sdk;
mod chat_faults;
mod every_kind;
mod frameworks;
mod history;
mod http;
mod langgraph;
mod models;
mod omissions;
mod providers;
mod reasoning;
mod requests;
pub mod scripts;

use crate::support::Upstream;

pub const MODEL_KINDS: [&str; 3] = ["openai-chat", "openai-responses", "anthropic"];

/// An agent named after its kind. Keys that follow it belong to its table.
pub fn agent(kind: &str, upstream: &Upstream) -> String {
    agent_at(kind, &upstream.url)
}

pub fn agent_at(kind: &str, url: &str) -> String {
    let (path, keys) = match kind {
        "openai-chat" | "openai-responses" => ("/v1", "model = \"m\"\n"),
        "anthropic" => ("", "model = \"m\"\n"),
        "langgraph" | "adk" => ("", "graph = \"g\"\n"),
        "http" => ("", scripts::HTTP_KEYS),
        "10xgraph" => ("", "identity = { mode = \"none\" }\n"),
        _ => ("", ""),
    };
    format!("[agents.{kind}]\nkind = \"{kind}\"\nurl = \"{url}{path}\"\n{keys}")
}
