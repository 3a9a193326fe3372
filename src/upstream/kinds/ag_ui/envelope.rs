//! A CopilotKit runtime on a single route, as Mastra's `registerCopilotKit` makes one. It takes a run only inside
//! `{method, params, body}`, and says so when it refuses a bare one.

use http::StatusCode;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use crate::agui::Reason;
use crate::upstream::{Link, UpstreamError};

#[derive(Default)]
pub struct Runtime {
    /// The agent that the operator has chosen.
    wanted: Option<String>,
    /// Present once the server has turned out to be such a runtime.
    agent: Mutex<Option<String>>,
}

#[derive(Serialize)]
pub struct Envelope<T> {
    method: &'static str,
    params: Value,
    body: T,
}

impl Runtime {
    pub fn new(wanted: Option<String>) -> Self {
        Self { wanted, ..Self::default() }
    }

    pub fn known_agent(&self) -> Option<String> {
        self.agent.lock().clone()
    }

    /// After a refusal, since the server may have been replaced by one with other agents or none.
    pub fn forget(&self) {
        self.agent.lock().take();
    }

    /// Asks the runtime for its agents, and picks the one to run. It never guesses among several.
    pub async fn find_agent(&self, link: &Link) -> Result<String, UpstreamError> {
        let info = link.fetch_json::<Value>(link.post(&[], &json!({"method": "info"}))).await;
        let info = info.map_err(UpstreamError::not_sent)?;
        let names: Vec<&str> = info["agents"].as_object().into_iter().flatten().map(|(name, _)| &**name).collect();
        let agent = match (self.wanted.as_deref(), &names[..]) {
            (Some(wanted), _) => wanted,
            (None, [only]) => only,
            (None, _) => "default",
        };
        if !names.contains(&agent) {
            let advice = format_args!("it is a CopilotKit runtime; set `graph` to one of: {}", names.join(", "));
            return Err(UpstreamError::new(Reason::UpstreamNotFound, advice).not_sent());
        }
        Ok(self.agent.lock().insert(agent.to_owned()).clone())
    }
}

pub fn is_asked_for(refusal: &UpstreamError) -> bool {
    let body: Value = serde_json::from_str(&refusal.detail).unwrap_or_default();
    let names_the_method = body["message"].as_str().is_some_and(|text| text.to_ascii_lowercase().contains("method"));
    refusal.status == Some(StatusCode::BAD_REQUEST) && body["error"] == "invalid_request" && names_the_method
}

pub fn run<T>(agent: &str, body: T) -> Envelope<T> {
    Envelope { method: "agent/run", params: json!({"agentId": agent}), body }
}

/// A runtime's run outlives its connection, and keeps the thread busy.
pub fn stop(agent: &str, thread: &str) -> Value {
    json!({"method": "agent/stop", "params": {"agentId": agent, "threadId": thread}})
}
