//! Reading one thread. A store hands over text, so that it can be weighed before it is parsed.

use std::collections::HashSet;

use super::record::*;
use crate::agui::State;
use crate::thread::{RunRecord, StateMachine, Thread};

/// What a row costs besides its text.
pub(super) const ROW_SIZE: usize = 64;

#[derive(Clone, Debug)]
pub struct Load {
    pub id: String,
    pub parts: Parts,
    /// The client's id for a run, to be looked for among those that the thread has had.
    pub run_id: String,
    /// If the parts are larger than this, only their size is read.
    pub max_bytes: usize,
}

impl Load {
    pub fn new(id: &str, parts: Parts, max_bytes: usize) -> Self {
        Self { id: id.to_owned(), parts, run_id: String::new(), max_bytes }
    }
}

/// Each has those before it too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Parts {
    /// With the last run, and the calls that are open or hidden.
    Machine,
    State,
    /// Without the superseded ones.
    Messages,
}

impl Parts {
    /// For the metrics.
    pub(super) fn operation(self) -> &'static str {
        if self == Self::Messages { "load" } else { "read" }
    }
}

/// A thread as of one moment.
#[derive(Debug)]
pub struct Loaded {
    /// Without its state machine and its last run.
    pub thread: Thread,
    /// The bytes of the parts that were asked for.
    pub size: usize,
    pub texts: Option<Texts>,
}

#[derive(Debug, Default)]
pub struct Texts {
    pub machine: String,
    pub run: Option<String>,
    pub calls: Vec<String>,
    pub state: Option<String>,
    pub messages: Vec<StoredMessage>,
    pub has_superseded: bool,
    pub run_id_used: bool,
}

impl Texts {
    pub(super) fn records(&self) -> impl Iterator<Item = &String> {
        self.calls.iter().chain(&self.run).chain([&self.machine])
    }

    pub(super) fn parse(self, thread: Thread) -> Conversation {
        // Whichever cannot be read, the thread reads as one whose last run failed.
        let (mut machine, last_run) = match decode(&self.machine) {
            Some(machine) => (machine, self.run.map(|run| decode(&run).unwrap_or_else(RunRecord::damaged))),
            None => (StateMachine::damaged(), Some(RunRecord::damaged())),
        };
        machine.calls = self.calls.iter().filter_map(|call| decode(call)).collect();
        let mut conversation = Conversation {
            thread: Thread { machine, last_run: last_run.map(Box::new), ..thread },
            state: self.state.and_then(decode_state),
            messages: Vec::with_capacity(self.messages.len()),
            weights: Vec::with_capacity(self.messages.len()),
            has_superseded: self.has_superseded,
            places: Vec::with_capacity(self.messages.len()),
            superseded: HashSet::new(),
            run_id_used: self.run_id_used,
        };
        for stored in self.messages {
            if let Some(message) = decode(&stored.body) {
                conversation.messages.push(message);
                conversation.places.push(stored.place);
                conversation.weights.push(Weight::of(&stored.body));
            }
        }
        conversation
    }
}

fn decode_state(text: String) -> Option<State> {
    let state = State::from_text(text);
    if state.is_none() {
        tracing::warn!("a stored state cannot be read");
    }
    state
}
