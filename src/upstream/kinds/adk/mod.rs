//! Google ADK's `api_server`. A thread is a session, and its owner the session's user.

mod decoder;
mod event;
mod extras;
mod pause;
mod request;
mod rewind;
mod session;
mod speaker;
#[cfg(test)]
mod tests;

use async_trait::async_trait;
use serde_json::Value;
use serde_json::{Map, json};

use self::decoder::EventDecoder;
use self::rewind::{TURN_KEY, turn_id};
use self::session::Session;
use super::{Kind, graph};
use crate::agui::approval::Terms;
use crate::agui::{Interrupt, MediaKind, Reason};
use crate::auth::Caller;
use crate::toml_reader::Section;
use crate::upstream::{Abilities, Adapter, Call, Exchange, Framing, InputRequest, Link, UpstreamError};

pub const KIND: Kind = Kind { name: "adk", remote: true, pasted_paths: &["/run_sse", "/run"], build };

fn build(section: &mut Section<'_>) -> Box<dyn Adapter> {
    Box::new(Adk { app: section.required_text("graph", "the app's name, which is that of its folder") })
}

struct Adk {
    app: String,
}

#[async_trait]
impl Adapter for Adk {
    fn abilities(&self) -> Abilities {
        Abilities {
            parses_state: true,
            // The agent is not told of them, but a client may answer the agent's long-running tool of the same name.
            client_tools: true,
            declares_client_tools: true,
            state: true,
            rewind: true,
            interrupts: true,
            reasoning: true,
            side_effects: true,
            forgets: true,
            media: MediaKind::ALL,
            ..Abilities::NONE
        }
    }

    fn approval_terms(&self, interrupt: &Interrupt) -> Option<Terms> {
        pause::approval_terms(interrupt)
    }

    async fn prepare<'a>(&'a self, link: &Link, call: &'a Call<'a>) -> Result<InputRequest<'a>, UpstreamError> {
        let session = Session::new(&self.app, call.caller, call.thread);
        let mut body = json!({"appName": self.app, "userId": session.user, "sessionId": session.id, "streaming": true});
        if let Some(turn) = turn_id(call) {
            body["customMetadata"] = json!({TURN_KEY: turn});
        }
        match request::new_parts(call) {
            // Without a message, ADK runs again on what the session holds.
            parts if parts.is_empty() && !call.retried.is_empty() => {}
            parts if parts.is_empty() => {
                return Err(UpstreamError::new(Reason::NothingToSend, "a message needs at least one part"));
            }
            parts => body["newMessage"] = json!({"role": "user", "parts": parts}),
        }
        graph::warn_of_context_and_props(call);

        let mut delta = request::state_delta(call);
        let mut restored_state = Map::new();
        if call.first {
            session.create(link, call).await?;
        } else if call.rewound && call.resume.is_empty() {
            restored_state = session.rewind(link, call, &mut delta).await?;
        }
        if !delta.is_empty() {
            body["stateDelta"] = delta.into();
        }
        Ok(InputRequest::new(async move |link| {
            let run = || link.send(link.post(&["run_sse"], &body));
            let response = match run().await {
                // ADK's default session store does not outlive its process.
                Err(error)
                    if error.reason == Reason::UpstreamNotFound && error.detail.contains("Session not found") =>
                {
                    session.create(&link, call).await?;
                    run().await?
                }
                response => response?,
            };
            let client_tools = call.tools.iter().map(|tool| tool.name.clone()).collect();
            let decoder = EventDecoder::new(client_tools, !call.resume.is_empty())
                .after_rewind(restored_state)
                .after_results(call.resume.iter().filter_map(pause::given_result).collect());
            Ok(Exchange::new(response, Framing::Sse, decoder))
        }))
    }

    async fn probe(&self, link: &Link) -> Result<String, String> {
        let apps: Vec<String> = link.fetch_json(link.get(&["list-apps"])).await.map_err(|error| error.advice())?;
        if apps.contains(&self.app) {
            return Ok(format!("reachable, and it has the app {}", self.app));
        }
        Err(format!("the server has no app {}; set `graph` to one of: {}", self.app, apps.join(", ")))
    }

    async fn forget(
        &self,
        link: &Link,
        thread: &str,
        caller: &Caller,
        _memo: Option<&Value>,
    ) -> Result<(), UpstreamError> {
        Session::new(&self.app, caller, thread).delete(link).await
    }
}

#[cfg(fuzzing)]
pub fn fuzzed() -> impl crate::upstream::Decoder {
    EventDecoder::new(Vec::new(), false)
}
