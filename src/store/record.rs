//! What comes out of a store.

use std::collections::HashSet;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::agui::{Message, State, json, mint_id};
use crate::thread::StateMachine;

/// Milliseconds since the Unix epoch.
pub type Millis = i64;

pub const DAY: Millis = 24 * 60 * 60 * 1000;

pub fn now() -> Millis {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(Millis::MAX)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Thread {
    /// The client's name for it.
    pub id: String,
    /// Minted with the thread. It is the id that upstreams get, and it tells a thread from a deleted namesake.
    pub uuid: String,
    pub owner: String,
    pub agent: String,
    pub name: Option<String>,
    pub archived: bool,
    /// The start of the first user message.
    pub preview: String,
    pub created_at: Millis,
    /// When the last run began.
    pub updated_at: Millis,
    /// Counts writes. Zero until the thread is stored.
    pub version: i64,
    pub machine: StateMachine,
    /// The UUID of the run that holds the lease.
    pub running: Option<String>,
}

impl Thread {
    pub fn new(id: &str, owner: &str, agent: &str) -> Self {
        let created_at = now();
        Self {
            id: id.to_owned(),
            uuid: mint_id(),
            owner: owner.to_owned(),
            agent: agent.to_owned(),
            name: None,
            archived: false,
            preview: String::new(),
            created_at,
            updated_at: created_at,
            version: 0,
            machine: StateMachine::default(),
            running: None,
        }
    }

    /// The UUID of the thread's run, which holds the lease or waits to be taken over.
    pub fn unfinished_run(&self) -> Option<&str> {
        let recoverable = self.machine.last_run().filter(|_| self.machine.recovery().is_some());
        self.running.as_deref().or(recoverable.map(|run| run.uuid.as_str()))
    }

    pub fn awaits_takeover(&self) -> bool {
        self.running.is_none() && self.machine.recovery().is_some()
    }

    /// Whether this UUID is that of a run which has gone on in another process, or is about to.
    pub fn has_passed_on(&self, run_uuid: &str) -> bool {
        let run = self.machine.last_run().filter(|run| run.is_named(run_uuid));
        run.is_some_and(|run| run.uuid != run_uuid || self.awaits_takeover())
    }

    pub fn summary(&self) -> ThreadSummary {
        ThreadSummary {
            id: self.id.clone(),
            uuid: self.uuid.clone(),
            agent: self.agent.clone(),
            name: self.name.clone(),
            archived: self.archived,
            preview: self.preview.clone(),
            created_at: self.created_at,
            updated_at: self.updated_at,
            status: if self.running.is_some() { Status::Running } else { Status::of(&self.machine) },
        }
    }
}

/// What a list shows of a thread.
#[derive(Clone, Debug, PartialEq)]
pub struct ThreadSummary {
    pub id: String,
    pub uuid: String,
    pub agent: String,
    pub name: Option<String>,
    pub archived: bool,
    pub preview: String,
    pub created_at: Millis,
    pub updated_at: Millis,
    pub status: Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Running,
    Paused,
    Failed,
    Idle,
}

impl Status {
    /// The status of a thread that has no lease.
    pub(super) fn of(machine: &StateMachine) -> Self {
        if machine.recovery().is_some() {
            Self::Running
        } else if machine.is_paused() {
            Self::Paused
        } else if machine.has_failed() {
            Self::Failed
        } else {
            Self::Idle
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Failed => "failed",
            Self::Idle => "idle",
        }
    }

    /// `stored` is a status's name. For a thread that the first release wrote last, it is the whole state machine.
    pub(super) fn read(stored: &str) -> Self {
        let named =
            [Self::Running, Self::Paused, Self::Failed, Self::Idle].into_iter().find(|status| status.name() == stored);
        named.unwrap_or_else(|| Self::of(&decode_machine(stored)))
    }
}

#[derive(Debug)]
pub struct Conversation {
    pub thread: Thread,
    pub state: Option<State>,
    /// Without the superseded ones.
    pub messages: Vec<Message>,
    /// The place of each of `messages` in the store, and its size in bytes.
    pub places: Vec<(i64, usize)>,
    /// Those of the request's messages that have been set aside.
    pub superseded: HashSet<String>,
    pub run_id_used: bool,
}

impl Conversation {
    pub fn of(thread: Thread) -> Self {
        Self {
            thread,
            state: None,
            messages: Vec::new(),
            places: Vec::new(),
            superseded: HashSet::new(),
            run_id_used: false,
        }
    }
}

#[derive(Clone, Debug)]
pub struct ThreadQuery {
    pub owner: String,
    pub agent: Option<String>,
    pub with_archived: bool,
    /// The `updated_at` and `uuid` of the last thread on the page before.
    pub before: (Millis, String),
    pub limit: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct MessageQuery {
    pub after: i64,
    pub limit: u32,
    pub with_superseded: bool,
}

#[derive(Debug)]
pub struct StoredMessage {
    pub place: i64,
    pub superseded: bool,
    /// JSON, unless it is damaged. A later release may have written what this one cannot take for a [`Message`].
    pub body: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub id: String,
    pub owner: String,
    pub name: Option<String>,
    pub mime_type: String,
    pub created_at: Millis,
    pub body: bytes::Bytes,
}

/// A file without its bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct FileSummary {
    pub id: String,
    pub name: Option<String>,
    pub mime_type: String,
    pub created_at: Millis,
    pub size: usize,
}

pub fn encode(value: &impl Serialize) -> String {
    String::from_utf8(json::to_vec(value)).unwrap_or_default()
}

/// Whatever was written must be readable, and our own wrapping adds levels to values that were at serde's depth limit.
pub fn decode<T: DeserializeOwned>(text: &str) -> Option<T> {
    let mut reader = serde_json::Deserializer::from_str(text);
    reader.disable_recursion_limit();
    // The error's own text could quote the record.
    let log = |error: &serde_json::Error| tracing::warn!(byte = error.column(), "a stored record cannot be read");
    T::deserialize(&mut reader).inspect_err(log).ok()
}

/// One that cannot be read stands for a thread whose last run failed, and which its upstream may have a copy of.
pub(super) fn decode_machine(text: &str) -> StateMachine {
    const FAILED: &str = r#"{
        "last_run": {"token": "", "id": "unknown", "request_id": "", "ending": {"failed": "internal"}},
        "known_upstream": true
    }"#;
    decode(text).or_else(|| decode(FAILED)).unwrap_or_default()
}
