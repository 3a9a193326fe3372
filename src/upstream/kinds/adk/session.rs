//! A thread's session: making it, taking it back to an earlier turn, and deleting it.

use std::borrow::Cow;

use http::StatusCode;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::request;
use super::rewind::{Plan, Stored};
use crate::agui::Reason;
use crate::auth::Caller;
use crate::upstream::{Call, Link, UpstreamError};

pub struct Session<'a> {
    pub app: &'a str,
    pub user: Cow<'a, str>,
    pub id: Cow<'a, str>,
}

impl<'a> Session<'a> {
    pub fn new(app: &'a str, caller: &'a Caller, thread: &'a str) -> Self {
        Self { app, user: path_safe(caller.user_id()), id: path_safe(thread) }
    }

    /// Makes it, holding whatever was said before this run. One that exists already is left as it is.
    pub async fn create(&self, link: &Link, call: &Call<'_>) -> Result<(), UpstreamError> {
        let mut body = json!({"sessionId": self.id, "events": request::earlier_events(call, self.app)});
        if !call.first {
            body["state"] = request::session_keys(call.state).into();
        }
        match link.fetch(link.post(&["apps", self.app, "users", &self.user, "sessions"], &body)).await {
            Err(error) if error.status != Some(StatusCode::CONFLICT) && !error.detail.contains("already exists") => {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// Takes it back to just before this run's input, and gives the keys of the state that this has changed.
    /// `delta` is what the run is about to write, and loses what the agent wrote in the turns that go.
    pub async fn rewind(
        &self,
        link: &Link,
        call: &Call<'_>,
        delta: &mut Map<String, Value>,
    ) -> Result<Map<String, Value>, UpstreamError> {
        let (plan, stored) = match link.fetch_json::<Stored>(link.get(&self.path())).await {
            Ok(stored) => (stored.plan(call), stored),
            Err(error) if matches!(error.reason, Reason::UpstreamNotFound | Reason::FrameTooLarge) => {
                (Plan::StartOver, Stored::default())
            }
            Err(error) => return Err(error),
        };
        match plan {
            Plan::Keep => return Ok(Map::new()),
            Plan::RewindBefore(invocation) => {
                let path = [&self.path()[..], &["rewind"]].concat();
                match link
                    .fetch_json::<Stored>(link.post(&path, &json!({"rewindBeforeInvocationId": invocation})))
                    .await
                {
                    Ok(rewound) => {
                        let mut restored = rewound.into_last_state_change();
                        // What this run writes comes after the rewind.
                        let taken_back = stored.take_back(&invocation, delta);
                        restored.retain(|key, _| !delta.contains_key(key));
                        restored.extend(taken_back);
                        return Ok(restored);
                    }
                    // Older servers have no such route.
                    Err(error)
                        if matches!(error.status, Some(StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED)) => {}
                    Err(error) => return Err(error),
                }
            }
            Plan::StartOver => {}
        }
        self.delete(link).await?;
        self.create(link, call).await?;
        Ok(Map::new())
    }

    pub async fn delete(&self, link: &Link) -> Result<(), UpstreamError> {
        match link.fetch(link.delete(&self.path())).await {
            Err(error) if error.reason != Reason::UpstreamNotFound => Err(error),
            _ => Ok(()),
        }
    }

    fn path(&self) -> [&str; 6] {
        ["apps", self.app, "users", &self.user, "sessions", &self.id]
    }
}

/// ADK trims ids and cannot route one with a slash in it. Such an id is replaced by a digest, which starts with a
/// character that no unchanged id has.
pub fn path_safe(id: &str) -> Cow<'_, str> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.@:|+".contains(&byte);
    if id.len() <= 128 && id.starts_with(|c: char| c.is_ascii_alphanumeric()) && id.bytes().all(plain) {
        return id.into();
    }
    format!("~{}", hex::encode(&Sha256::digest(id)[..16])).into()
}
