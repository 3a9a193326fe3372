//! A stored thread, arranged for comparing a request with it.

use std::collections::HashMap;

use super::{RunRecord, StateMachine, Thread};
use crate::agui::{Ending, Message, Role};

pub(super) struct ThreadIndex<'a> {
    pub(super) messages: &'a [Message],
    pub(super) machine: &'a StateMachine,
    pub(super) last_ending: Option<Ending>,
    positions: HashMap<&'a str, usize>,
    /// The stored result of each call.
    results: HashMap<&'a str, &'a Message>,
}

impl<'a> ThreadIndex<'a> {
    pub(super) fn new(thread: &'a Thread, messages: &'a [Message]) -> Self {
        let positions = messages.iter().enumerate().map(|(at, message)| (message.id.as_str(), at)).collect();
        let results = messages.iter().filter_map(|message| Some((message.tool_call_id.as_deref()?, message))).collect();
        let last_ending = thread.last_run.as_ref().map(RunRecord::ending);
        Self { messages, machine: &thread.machine, last_ending, positions, results }
    }

    pub(super) fn position(&self, id: &str) -> Option<usize> {
        self.positions.get(id).copied()
    }

    pub(super) fn message(&self, id: &str) -> Option<&'a Message> {
        self.messages.get(self.position(id)?)
    }

    pub(super) fn result(&self, call: &str) -> Option<&'a Message> {
        self.results.get(call).copied()
    }

    /// The input of a run that failed or was stopped.
    pub(super) fn unfinished_input(&self) -> impl Iterator<Item = &'a Message> {
        self.machine.input().iter().filter_map(|id| self.message(id))
    }
}

/// Where a request's turn starts: after its last assistant message.
pub(super) fn turn_start(messages: &[Message]) -> usize {
    messages.iter().rposition(|message| message.role == Role::Assistant).map_or(0, |at| at + 1)
}

/// The user and tool messages of a request's turn.
pub(super) fn turn_of(messages: &[Message]) -> impl DoubleEndedIterator<Item = &Message> {
    messages[turn_start(messages)..].iter().filter(|message| matches!(message.role, Role::User | Role::Tool))
}
