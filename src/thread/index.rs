//! A stored thread, arranged for comparing a request with it.

use hashbrown::HashMap;

use super::{RunRecord, StateMachine, Thread};
use crate::agui::{Ending, Message, Role};

pub(super) struct ThreadIndex<'a> {
    pub(super) messages: &'a [Message],
    pub(super) machine: &'a StateMachine,
    pub(super) last_ending: Option<Ending>,
    pub(super) approves_by_result: bool,
    positions: HashMap<&'a str, usize>,
    /// The stored result of each call.
    results: HashMap<&'a str, &'a Message>,
}

impl<'a> ThreadIndex<'a> {
    pub(super) fn new(thread: &'a Thread, messages: &'a [Message]) -> Self {
        let positions = messages.iter().enumerate().map(|(at, message)| (message.id.as_str(), at)).collect();
        let results = messages.iter().filter_map(|message| Some((message.tool_call_id.as_deref()?, message))).collect();
        let last_ending = thread.last_run.as_deref().map(RunRecord::ending);
        Self { messages, machine: &thread.machine, last_ending, approves_by_result: false, positions, results }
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

    /// The upstream's own open call, if `result` is the user's yes or no to it. A page can give it no other result.
    pub(super) fn call_confirmed_by(&self, result: &Message) -> Option<&'a str> {
        let id = result.tool_call_id.as_deref().filter(|id| self.approves_by_result && self.result(id).is_none())?;
        let is_hidden = self.machine.calls.get(id).is_some_and(|call| call.is_hidden);
        if is_hidden || self.machine.is_paused() || result.as_confirmation().is_none() {
            return None;
        }
        let last_turn = self.messages.iter().rev().take_while(|message| message.role != Role::User);
        last_turn.flat_map(|message| &message.tool_calls).map(|call| call.id.as_str()).find(|made| *made == id)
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
