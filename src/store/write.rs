//! What goes into a store.

use super::{AuditEvent, Charge, Millis, Status, Thread, encode};
use crate::agui::Message;

pub const MAX_SUPERSEDED: usize = 20_000;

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
    /// What lists show of `machine`.
    pub status: Status,
    pub state: Option<String>,
    /// Sets aside the messages from this place on, before `append` is added.
    pub supersede_from: Option<i64>,
    /// The oldest of all that are set aside are then dropped, down to this many bytes and [`MAX_SUPERSEDED`] messages.
    pub superseded_limit: usize,
    pub append: Vec<EncodedMessage>,
    /// New bodies for messages that are stored already.
    pub revise: Vec<EncodedMessage>,
    /// The ids of messages that the run had stored and has taken back.
    pub remove: Vec<String>,
    /// Uploads that the thread now names.
    pub files: Vec<String>,
    /// These are on record if, and only if, the change is made.
    pub audit: Vec<AuditEvent>,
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
            status: Status::of(&thread.machine),
            state: None,
            supersede_from: None,
            superseded_limit: i64::MAX as usize,
            append: Vec::new(),
            revise: Vec::new(),
            remove: Vec::new(),
            files: Vec::new(),
            audit: Vec::new(),
        }
    }

    /// About how many bytes it adds to the store.
    pub fn size(&self) -> usize {
        let messages: usize = self.append.iter().chain(&self.revise).map(|message| message.body.len()).sum();
        self.machine.len() + self.state.as_ref().map_or(0, String::len) + messages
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
