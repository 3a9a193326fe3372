//! Google ADK's `api_server`. A thread is a session, and its owner the session's user.

mod decoder;
mod event;
mod pause;
mod request;
mod speaker;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use async_trait::async_trait;
use http::StatusCode;
use serde_json::json;
use sha2::{Digest, Sha256};

use self::decoder::EventDecoder;
use super::Kind;
use crate::agui::{MediaKind, Reason};
use crate::auth::Caller;
use crate::toml_reader::Section;
use crate::upstream::{Abilities, Adapter, Call, Exchange, Framing, InputRequest, Link, UpstreamError};

pub const KIND: Kind = Kind { name: "adk", remote: true, pasted_paths: &["/run_sse", "/run"], build };

fn build(section: &mut Section<'_>) -> Box<dyn Adapter> {
    Box::new(Adk {
        app: section.required_text("graph", "the app's name, which is that of its folder"),
        forward_state: section.get("forward_state").unwrap_or(false),
    })
}

struct Adk {
    app: String,
    forward_state: bool,
}

impl Adk {
    /// Makes the session, holding whatever was said before this run. One that exists already is left as it is.
    async fn create_session(
        &self,
        link: &Link,
        call: &Call<'_>,
        user: &str,
        session: &str,
    ) -> Result<(), UpstreamError> {
        let body = json!({"sessionId": session, "events": request::earlier_events(call, &self.app)});
        match link.fetch(link.post(&["apps", &self.app, "users", user, "sessions"], &body)).await {
            Err(error) if error.status != Some(StatusCode::CONFLICT) && !error.detail.contains("already exists") => {
                Err(error)
            }
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Adapter for Adk {
    fn abilities(&self) -> Abilities {
        Abilities {
            // The agent is not told of them, but a client may answer the agent's long-running tool of the same name.
            client_tools: true,
            state: true,
            interrupts: true,
            reasoning: true,
            side_effects: true,
            media: MediaKind::ALL,
            ..Abilities::NONE
        }
    }

    async fn prepare<'a>(&'a self, link: &Link, call: &'a Call<'a>) -> Result<InputRequest<'a>, UpstreamError> {
        let (user, session) = (path_safe(call.caller.user_id()), path_safe(call.thread));
        let mut body = json!({"appName": self.app, "userId": user, "sessionId": session, "streaming": true});
        match request::new_parts(call) {
            // Without a message, ADK runs again on what the session holds.
            parts if parts.is_empty() && !call.retried.is_empty() => {}
            parts if parts.is_empty() => {
                return Err(UpstreamError::new(Reason::NothingToSend, "a message needs at least one part"));
            }
            parts => body["newMessage"] = json!({"role": "user", "parts": parts}),
        }
        if let Some(delta) = call.client_state.filter(|_| self.forward_state).and_then(request::session_state) {
            body["stateDelta"] = delta.into();
        }

        if call.first {
            self.create_session(link, call, &user, &session).await?;
        }
        Ok(InputRequest::new(async move |link| {
            let run = || link.send(link.post(&["run_sse"], &body));
            let response = match run().await {
                // ADK's default session store does not outlive its process.
                Err(error)
                    if error.reason == Reason::UpstreamNotFound && error.detail.contains("Session not found") =>
                {
                    self.create_session(&link, call, &user, &session).await?;
                    run().await?
                }
                response => response?,
            };
            let client_tools = call.tools.iter().map(|tool| tool.name.clone()).collect();
            Ok(Exchange::new(response, Framing::Sse, EventDecoder::new(client_tools, !call.resume.is_empty())))
        }))
    }

    async fn probe(&self, link: &Link) -> Result<String, String> {
        let apps: Vec<String> = link.fetch_json(link.get(&["list-apps"])).await.map_err(|error| error.advice())?;
        match apps.contains(&self.app) {
            true => Ok(format!("reachable, and it has the app {}", self.app)),
            false => Err(format!("the server has no app {}; set `graph` to one of: {}", self.app, apps.join(", "))),
        }
    }

    async fn forget(&self, link: &Link, thread: &str, caller: &Caller) -> Result<(), UpstreamError> {
        let (user, session) = (path_safe(caller.user_id()), path_safe(thread));
        match link.fetch(link.delete(&["apps", &self.app, "users", &user, "sessions", &session])).await {
            Err(error) if error.reason != Reason::UpstreamNotFound => Err(error),
            _ => Ok(()),
        }
    }
}

/// ADK trims ids and cannot route one with a slash in it. Such an id is replaced by a digest, which starts with a
/// character that no unchanged id has.
fn path_safe(id: &str) -> Cow<'_, str> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.@:|+".contains(&byte);
    match id.len() <= 128 && id.starts_with(|c: char| c.is_ascii_alphanumeric()) && id.bytes().all(plain) {
        true => id.into(),
        false => format!("~{}", hex::encode(&Sha256::digest(id)[..16])).into(),
    }
}

#[cfg(fuzzing)]
pub fn fuzzed() -> impl crate::upstream::Decoder {
    EventDecoder::new(Vec::new(), false)
}
