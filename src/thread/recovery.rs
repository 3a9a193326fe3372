//! What is stored with a run so that another process can take it over.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recovery {
    /// Who asked, and what came with the messages. Only `run/` reads it.
    pub request: Value,
    /// How many of the run's processes have vanished without handing it over.
    pub crashes: u32,
    pub is_handed_over: bool,
    /// How many of the thread's messages are final. Any after them are an unfinished turn's.
    pub whole_messages: usize,
    pub turn: TurnRecord,
}

/// The turn that was under way at the last commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TurnRecord {
    pub number: u32,
    /// The upstream is given this as the run's id.
    pub id: String,
    /// Answers to interrupts are not stored, so a turn that carries some is never sent again.
    pub has_answers: bool,
    pub is_accepted: bool,
    /// What the adapter needs in order to find the upstream's answer again.
    pub handle: Option<Value>,
}
