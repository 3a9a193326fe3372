//! What comes out of a store.

use std::collections::HashSet;
use std::iter::Sum;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::agui::json::Shape;
use crate::agui::{Message, State, json};
use crate::clock::Millis;
use crate::thread::Thread;

#[derive(Debug)]
pub struct Conversation {
    pub thread: Thread,
    pub state: Option<State>,
    /// Without the superseded ones.
    pub messages: Vec<Message>,
    /// Of each of `messages`.
    pub weights: Vec<Weight>,
    /// Of each of them in the store. Empty if they come from a [recent copy](super::Recent).
    pub places: Vec<i64>,
    pub has_superseded: bool,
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
            weights: Vec::new(),
            places: Vec::new(),
            has_superseded: false,
            superseded: HashSet::new(),
            run_id_used: false,
        }
    }
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Weight {
    /// As it is stored.
    pub text: usize,
    /// See [`Shape::tree_size`].
    pub tree: usize,
}

impl Weight {
    pub fn of(json: &str) -> Self {
        Self { text: json.len(), tree: Shape::of(json.as_bytes()).tree_size }
    }
}

impl Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, one| Self { text: sum.text + one.text, tree: sum.tree + one.tree })
    }
}

#[derive(Clone, Debug)]
pub struct ThreadQuery {
    /// `None` for all, which no index serves.
    pub owner: Option<String>,
    /// `None` for the threads of all agents.
    pub agents: Option<Vec<String>>,
    pub with_archived: bool,
    pub page: Page,
    pub limit: u32,
}

/// Each has the `updated_at` and `uuid` of the last thread on the page before.
#[derive(Clone, Debug)]
pub enum Page {
    NewestFirst((Millis, String)),
    /// A run moves its thread to the end of this order, so none is missed, and some may come twice.
    OldestFirst((Millis, String)),
}

impl Page {
    /// How a thread's place compares with that which is given, and the direction of the order, in SQL.
    pub(super) fn in_sql(&self) -> (&'static str, &'static str, &(Millis, String)) {
        match self {
            Self::NewestFirst(place) => ("<", "DESC", place),
            Self::OldestFirst(place) => (">", "ASC", place),
        }
    }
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
    /// JSON, unless it is damaged.
    pub body: String,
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
