//! Finds out what a server speaks, and opens a session in that.
//!
//! `initialize` comes first, since servers on older SDKs die of a method that they do not know. Only one that refuses
//! it, or that is new enough to bear the question, is asked whether it speaks the revision without sessions.

use std::sync::{Arc, OnceLock};

use http::HeaderValue;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::connection::{Connection, MODERN, Terms, Wire, capabilities, client_info};
use super::fault::{Fault, RpcError};
use super::message::{Weighed, small_tree};
use super::session::{About, Session};
use super::{Behalf, Transport, streams};
use crate::memory::Reservation;
use crate::tools::outcome::shortened;

/// The last revision with sessions.
const LATEST_EARLIER: &str = "2025-11-25";

const MAX_INSTRUCTIONS: usize = 8 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Speech {
    Modern,
    Earlier { has_sessions: bool },
    OneStream,
}

impl Speech {
    pub(super) fn has_sessions(self) -> bool {
        matches!(self, Self::Earlier { has_sessions: true } | Self::OneStream)
    }
}

pub(super) struct Handshake<'a> {
    pub(super) behalf: &'a Arc<Behalf>,
    pub(super) memory: &'a Reservation,
}

impl Handshake<'_> {
    pub(super) async fn open(&self) -> Result<Session, Fault> {
        let speech = &self.behalf.server.speech;
        let known = *speech.lock();
        let opened = match known {
            Some(Speech::Modern) => self.discover(self.connect().await?).await,
            Some(Speech::Earlier { .. }) => self.initialize(self.connect().await?).await,
            Some(Speech::OneStream) => self.on_one_stream().await,
            None => self.find_out().await,
        };
        let session = match opened {
            // The server may have been replaced.
            Err(fault) if known.is_some() && !fault.is_passing() => self.find_out().await?,
            opened => opened?,
        };
        *speech.lock() = Some(match &session.connection.wire {
            _ if session.connection.is_modern() => Speech::Modern,
            Wire::OneStream(_) => Speech::OneStream,
            Wire::Posts | Wire::Pipes(_) => Speech::Earlier { has_sessions: session.connection.has_state() },
        });
        Ok(session)
    }

    async fn find_out(&self) -> Result<Session, Fault> {
        let fault = match self.initialize(self.connect().await?).await {
            Ok(earlier) => return self.upgraded(earlier).await,
            Err(fault) if fault.is_passing() => return Err(fault),
            Err(fault) => fault,
        };
        match self.discover(self.connect().await?).await {
            Ok(session) => Ok(session),
            Err(_) if fault.has_status(&[400, 404, 405]) => {
                self.on_one_stream().await.map_err(|second| if second.is_passing() { second } else { fault })
            }
            Err(_) => Err(fault),
        }
    }

    /// A server may speak both eras. The later one is better, since any replica can go on with its questions.
    async fn upgraded(&self, earlier: Session) -> Result<Session, Fault> {
        let terms = earlier.connection.terms.lock().clone();
        if terms.version.as_ref().is_none_or(|version| version.as_bytes() < LATEST_EARLIER.as_bytes()) {
            return Ok(earlier);
        }
        let server = &self.behalf.server;
        let patience = (server.connect_timeout / 2).min(super::connection::TIME_TO_TELL);
        if server.remote().is_some() {
            let modern = timeout(patience, self.discover(self.connect().await?)).await;
            return Ok(modern.ok().and_then(Result::ok).unwrap_or(earlier));
        }
        // A child keeps to the era that it began in. One that knows the method at all is worth starting again.
        earlier.connection.terms.lock().is_modern = true;
        let answer = timeout(patience, earlier.connection.request(self.behalf, "server/discover", json!({}))).await;
        *earlier.connection.terms.lock() = terms;
        let knows_it = match answer {
            Ok(Ok(result)) => Greeting::of(&result).is_some_and(|greeting| greeting.is_modern()),
            Ok(Err(Fault::Error(error))) => ![RpcError::NO_SUCH_METHOD, RpcError::INVALID_PARAMS].contains(&error.code),
            _ => false,
        };
        if !knows_it && !earlier.connection.closed.is_cancelled() {
            return Ok(earlier);
        }
        drop(earlier);
        if knows_it && let Ok(modern) = self.discover(self.connect().await?).await {
            return Ok(modern);
        }
        self.initialize(self.connect().await?).await
    }

    async fn connect(&self) -> Result<Session, Fault> {
        let connection = match &self.behalf.server.transport {
            Transport::Remote(_) => Connection::new(Wire::Posts, self.memory),
            Transport::Child(program) => program.start(self.behalf, self.memory).await?,
        };
        Ok(Session::new(connection, self.behalf))
    }

    async fn on_one_stream(&self) -> Result<Session, Fault> {
        let session = Session::new(Connection::new(Wire::OneStream(OnceLock::new()), self.memory), self.behalf);
        streams::open_one_stream(&session.connection, self.behalf).await?;
        self.initialize(session).await
    }

    async fn initialize(&self, mut session: Session) -> Result<Session, Fault> {
        let params =
            json!({"protocolVersion": LATEST_EARLIER, "capabilities": capabilities(), "clientInfo": client_info()});
        let result = session.connection.request(self.behalf, "initialize", params).await?;
        let version = |greeting: &Greeting<'_>| HeaderValue::try_from(greeting.protocol_version.as_ref()?).ok();
        let greeting = Greeting::of(&result).filter(|greeting| version(greeting).is_some());
        let greeting = greeting.ok_or_else(|| Fault::lost("the answer to initialize names no revision"))?;
        session.connection.terms.lock().version = version(&greeting);
        session.about = greeting.about();
        // A server without sessions may not know what to do with it.
        match session.connection.tell(self.behalf, json!({"method": "notifications/initialized"})).await {
            Err(fault) if session.connection.has_state() => Err(fault),
            _ => Ok(session),
        }
    }

    async fn discover(&self, mut session: Session) -> Result<Session, Fault> {
        let version = Some(HeaderValue::from_static(MODERN));
        *session.connection.terms.lock() = Terms { version, session_id: None, is_modern: true };
        let result = session.connection.request(self.behalf, "server/discover", json!({})).await?;
        let greeting = Greeting::of(&result).filter(Greeting::is_modern);
        session.about = greeting.ok_or_else(|| Fault::lost("the server speaks no revision that is known"))?.about();
        Ok(session)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Greeting<'a> {
    protocol_version: Option<String>,
    #[serde(borrow)]
    supported_versions: Option<&'a RawValue>,
    capabilities: Option<&'a RawValue>,
    instructions: Option<&'a RawValue>,
}

impl<'a> Greeting<'a> {
    fn of(result: &'a Weighed) -> Option<Self> {
        serde_json::from_str(result.json.get()).ok()
    }

    fn is_modern(&self) -> bool {
        small_tree(self.supported_versions).as_array().is_some_and(|all| all.iter().any(|one| one == MODERN))
    }

    fn about(&self) -> About {
        let tools = &small_tree(self.capabilities)["tools"];
        let instructions = self.instructions.and_then(|text| serde_json::from_str::<String>(text.get()).ok());
        let instructions = instructions.filter(|text| !text.trim().is_empty());
        About {
            declares_tools: !tools.is_null(),
            announces_changes: tools["listChanged"] == true,
            instructions: instructions.map(|text| shortened(text, MAX_INSTRUCTIONS).into()),
        }
    }
}
