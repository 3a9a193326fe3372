//! What the store holds of a run, and so what its next write has to bring.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::agui::{Message, Sequencer, State, Transcript};
use crate::store::{EncodedMessage, Thread, Write};
use crate::thread::preview;

#[derive(Default)]
pub(super) struct Saved {
    state: Option<State>,
    /// A digest of each of the run's own messages, by id.
    messages: HashMap<String, u64>,
    /// An earlier process's unfinished turn. It stays in the store until this one has something in its place.
    inherited: Vec<Message>,
    /// The ids of messages in a write that failed, and may have been made all the same.
    doubtful: Vec<String>,
}

impl Saved {
    pub(super) fn new(state: Option<State>) -> Self {
        Self { state, ..Self::default() }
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

    /// The write for a run's end.
    pub(super) fn last_changes(&self, thread: &Thread, out: &Sequencer) -> Write {
        self.write(thread, out, encoded(out.transcript().added()), true)
    }

    /// The write for a run between two turns, and what the store holds after it.
    pub(super) fn changes(&self, thread: &Thread, out: &Sequencer) -> (Write, Self) {
        self.write_and_result(thread, out, encoded(out.transcript().added()))
    }

    /// Likewise in the middle of a turn.
    pub(super) fn progress(&self, thread: &Thread, out: &Sequencer) -> (Write, Self) {
        let own = without_open_calls(out.transcript()).iter().map(|message| EncodedMessage::from(&**message)).collect();
        self.write_and_result(thread, out, own)
    }

    fn write_and_result(&self, thread: &Thread, out: &Sequencer, own: Vec<EncodedMessage>) -> (Write, Self) {
        let replaces_inherited = !own.is_empty();
        let after = Self {
            state: out.state().cloned(),
            messages: own.iter().map(|message| (message.id.clone(), digest(message))).collect(),
            inherited: if replaces_inherited { Vec::new() } else { self.inherited.clone() },
            doubtful: Vec::new(),
        };
        (self.write(thread, out, own, replaces_inherited), after)
    }

    fn write(&self, thread: &Thread, out: &Sequencer, own: Vec<EncodedMessage>, replaces_inherited: bool) -> Write {
        let transcript = out.transcript();
        let mut write = Write::of(thread);
        if out.state() != self.state.as_ref() {
            write.state = out.state().map(State::to_string);
        }
        // The upstream may have rewritten the message that it is made from.
        if let Some(preview) = preview(transcript.all()) {
            write.preview = preview;
        }
        write.revise.extend(transcript.revised().map(EncodedMessage::from));
        for message in own {
            match self.messages.get(&message.id) {
                None => write.append.push(message),
                Some(saved) if *saved != digest(&message) => write.revise.push(message),
                Some(_) => {}
            }
        }
        write.remove.extend(self.messages.keys().filter(|id| transcript.message(id).is_none()).cloned());
        write.remove.extend_from_slice(&self.doubtful);
        if replaces_inherited {
            write.remove.extend(self.inherited.iter().map(|message| message.id.clone()));
        }
        write
    }
}

fn encoded(messages: &[Message]) -> Vec<EncodedMessage> {
    messages.iter().map(EncodedMessage::from).collect()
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
