//! What goes into and comes out of a store.

use std::collections::HashSet;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Result, StoreError};
use crate::agui::{Message, json, mint_id};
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
            preview: String::new(),
            created_at,
            updated_at: created_at,
            version: 0,
            machine: StateMachine::default(),
            running: None,
        }
    }
}

#[derive(Debug)]
pub struct Conversation {
    pub thread: Thread,
    pub state: Option<Value>,
    /// Without the superseded ones.
    pub messages: Vec<Message>,
    /// The place of each of `messages` in the store, and its size in bytes.
    pub places: Vec<(i64, usize)>,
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

    /// `body` is absent for a superseded message.
    pub(super) fn add(&mut self, place: i64, id: &str, body: Option<&str>) -> Result<()> {
        match body {
            Some(body) => {
                self.messages.push(decode(body)?);
                self.places.push((place, body.len()));
            }
            None => drop(self.superseded.insert(id.to_owned())),
        }
        Ok(())
    }
}

/// A change to a thread. It applies only if the stored thread is still at `version`, and then moves that on by one.
#[derive(Clone, Debug)]
pub struct Write {
    pub id: String,
    pub uuid: String,
    pub owner: String,
    pub agent: String,
    pub preview: String,
    pub updated_at: Millis,
    pub version: i64,
    pub machine: String,
    pub state: Option<String>,
    /// Sets aside the messages from this place on, before `append` is added.
    pub supersede_from: Option<i64>,
    pub append: Vec<EncodedMessage>,
    /// New bodies for messages that are stored already.
    pub revise: Vec<EncodedMessage>,
    /// The ids of messages that the run had stored and has taken back.
    pub remove: Vec<String>,
    /// Uploads that the thread now names.
    pub files: Vec<String>,
}

impl Write {
    /// Writes `thread`'s own fields and nothing else.
    pub fn of(thread: &Thread) -> Self {
        Self {
            id: thread.id.clone(),
            uuid: thread.uuid.clone(),
            owner: thread.owner.clone(),
            agent: thread.agent.clone(),
            preview: thread.preview.clone(),
            updated_at: thread.updated_at,
            version: thread.version,
            machine: encode(&thread.machine),
            state: None,
            supersede_from: None,
            append: Vec::new(),
            revise: Vec::new(),
            remove: Vec::new(),
            files: Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct EncodedMessage {
    pub id: String,
    pub body: String,
}

impl From<&Message> for EncodedMessage {
    fn from(message: &Message) -> Self {
        Self { id: message.id.clone(), body: encode(message) }
    }
}

#[derive(Clone, Debug)]
pub struct Lease {
    pub run_uuid: String,
    /// The client's id for the run, which the thread remembers as used.
    pub run_id: String,
    /// Whom limits count this run against.
    pub account: String,
    /// Only a shared store needs to enforce this: a lone replica counts its own runs.
    pub max_concurrent: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Begun {
    Yes,
    /// The thread is busy, or is not as it was read. Read it again.
    Conflict,
    TooManyRuns,
}

#[derive(Clone, Debug, Default)]
pub struct Release {
    pub charge: Option<Charge>,
}

#[derive(Clone, Debug)]
pub struct Charge {
    pub account: String,
    pub day: i64,
    pub tokens: i64,
}

#[derive(Clone, Debug)]
pub struct ThreadQuery {
    pub owner: String,
    pub agent: Option<String>,
    /// The `updated_at` and `uuid` of the last thread on the page before.
    pub before: (Millis, String),
    pub limit: u32,
}

#[derive(Clone, Debug)]
pub struct MessageQuery {
    pub after: i64,
    pub limit: u32,
    /// A page ends early once its messages are larger than this.
    pub max_bytes: i64,
    pub with_superseded: bool,
}

#[derive(Debug)]
pub struct StoredMessage {
    pub place: i64,
    pub superseded: bool,
    pub message: Message,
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

pub fn encode(value: &impl Serialize) -> String {
    String::from_utf8(json::to_vec(value)).unwrap_or_default()
}

/// Whatever was written must be readable, and our own wrapping adds levels to values that were at serde's depth limit.
pub(super) fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    let mut reader = serde_json::Deserializer::from_str(text);
    reader.disable_recursion_limit();
    T::deserialize(&mut reader)
        .map_err(|error| StoreError(format!("a stored record is damaged at byte {}", error.column())))
}
