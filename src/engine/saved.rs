//! What the store holds of a run, and so what its next write has to bring.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::agui::{Message, Sequencer, State, Transcript};
use crate::store::{Charge, EncodedCall, EncodedMessage, Write};
use crate::thread::{Calls, preview};

/// How much of a run a write has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    /// The upstream is still answering.
    MidTurn,
    /// All that the run has said so far is final.
    Whole,
    Last,
}

#[derive(Default)]
pub(super) struct Saved {
    state: Option<State>,
    calls: Calls,
    /// Absent where the ledger may still have what an earlier process booked.
    bill: Option<Vec<Charge>>,
    /// A digest of each of the run's own messages, by id.
    messages: HashMap<String, u64>,
    /// An earlier process's unfinished turn. It stays in the store until this one has something in its place.
    inherited: Vec<Message>,
    /// The ids of messages in a write that failed, and may have been made all the same.
    doubtful: Vec<String>,
}

impl Saved {
    pub(super) fn new(state: Option<State>, calls: Calls) -> Self {
        Self { state, calls, ..Self::default() }
    }

    pub(super) fn state(&self) -> Option<&State> {
        self.state.as_ref()
    }

    pub(super) fn calls(&self) -> &Calls {
        &self.calls
    }

    pub(super) fn inherit(&mut self, unfinished: Vec<Message>) {
        self.inherited = unfinished;
    }

    pub(super) fn inherited(&self) -> &[Message] {
        &self.inherited
    }

    pub(super) fn doubt(&mut self, appended: Vec<String>) {
        self.doubtful.extend(appended);
    }

    pub(super) fn changed_calls(&self, calls: &Calls) -> Vec<EncodedCall> {
        calls.changed_since(&self.calls).map(Into::into).collect()
    }

    /// Only a new run's first commit has a bill.
    pub(super) fn note_first_commit(&mut self, calls: &Calls, bill: Vec<Charge>) {
        self.calls.clone_from(calls);
        self.bill = Some(bill).filter(|bill| !bill.is_empty());
    }

    /// Adds to `write` all that the store lacks, and returns what it holds afterwards.
    pub(super) fn add_changes(&self, write: &mut Write, calls: &Calls, out: &Sequencer, extent: Extent) -> Self {
        let transcript = out.transcript();
        let own: Vec<EncodedMessage> = match extent {
            Extent::MidTurn => without_open_calls(transcript).iter().map(|message| (&**message).into()).collect(),
            Extent::Whole | Extent::Last => transcript.added().iter().map(Into::into).collect(),
        };
        let replaces_inherited = extent == Extent::Last || !own.is_empty();
        let after = match extent {
            Extent::Last => Self::default(),
            Extent::MidTurn | Extent::Whole => Self {
                state: out.state().cloned(),
                calls: calls.clone(),
                bill: Some(write.bill.clone()),
                messages: own.iter().map(|message| (message.id.clone(), digest(message))).collect(),
                inherited: if replaces_inherited { Vec::new() } else { self.inherited.clone() },
                doubtful: Vec::new(),
            },
        };

        write.booked.clone_from(&self.bill);
        write.calls = self.changed_calls(calls);
        if out.state() != self.state.as_ref() {
            write.state = out.state().map(Into::into);
        }
        // The upstream may have rewritten the message that it is made from.
        if let Some(preview) = preview(transcript.all()) {
            write.preview = preview;
        }
        write.revise.extend(transcript.revised().map(EncodedMessage::from));
        let appended_before = write.append.len();
        for message in own {
            match self.messages.get(&message.id) {
                None => write.append.push(message),
                // A late result has been put before it.
                Some(_) if write.append.len() > appended_before => {
                    write.remove.push(message.id.clone());
                    write.append.push(message);
                }
                Some(saved) if *saved != digest(&message) => write.revise.push(message),
                Some(_) => {}
            }
        }
        write.remove.extend(self.messages.keys().filter(|id| transcript.message(id).is_none()).cloned());
        write.remove.extend_from_slice(&self.doubtful);
        if replaces_inherited {
            write.remove.extend(self.inherited.iter().map(|message| message.id.clone()));
        }
        after
    }
}

/// The run's messages without the turn's unanswered calls, which a browser would run if it found them after a crash.
fn without_open_calls(transcript: &Transcript) -> Vec<Cow<'_, Message>> {
    let mut own: Vec<_> = transcript.added().iter().map(Cow::Borrowed).collect();
    let earlier_turns = own.len() - transcript.this_turn().len();
    for message in &mut own[earlier_turns..] {
        if message.tool_calls.iter().any(|call| !transcript.is_answered(&call.id)) {
            message.to_mut().tool_calls.retain(|call| transcript.is_answered(&call.id));
        }
    }
    // One that has others after it keeps its place in the store.
    while own.len() > earlier_turns
        && own.last().is_some_and(|last| last.content.is_none() && last.tool_calls.is_empty())
    {
        own.pop();
    }
    own
}

fn digest(message: &EncodedMessage) -> u64 {
    let mut hasher = DefaultHasher::new();
    message.body.hash(&mut hasher);
    hasher.finish()
}
