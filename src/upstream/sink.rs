//! All that a decoder can do to a run.

use std::collections::HashMap;

use super::ThinkTags;
use crate::agui::{Marks, Receiver, Transcript, Update, Violation};

/// Takes a decoder's updates. Through it a decoder cannot end, seal or publish the run.
pub struct Sink<'a> {
    receiver: &'a mut dyn Receiver,
    tags: &'a mut ThinkTags,
    held_bytes: &'a mut usize,
    subagent: Option<&'a str>,
}

impl<'a> Sink<'a> {
    pub(super) fn new(receiver: &'a mut dyn Receiver, tags: &'a mut ThinkTags, held_bytes: &'a mut usize) -> Self {
        Self { receiver, tags, held_bytes, subagent: None }
    }

    /// A sink whose updates are those of this subagent, if there is one.
    #[inline]
    pub fn of_subagent<'s>(&'s mut self, subagent: Option<&'s str>) -> Sink<'s> {
        Sink { receiver: &mut *self.receiver, tags: self.tags, held_bytes: self.held_bytes, subagent }
    }

    pub fn is_a_subagents(&self) -> bool {
        self.subagent.is_some()
    }

    #[inline]
    pub fn push(&mut self, update: Update<'_>) -> Result<(), Violation> {
        self.tags.route(update, Marks { subagent: self.subagent, extra: None }, self.receiver)
    }

    pub fn push_marked(&mut self, update: Update<'_>, marks: Marks<'_>) -> Result<(), Violation> {
        self.tags.route(update, marks, self.receiver)
    }

    /// Passes on the text that was held back because it might have begun a tag.
    pub fn flush(&mut self) -> Result<(), Violation> {
        self.tags.flush(self.receiver)
    }

    /// Whether the newest text has been nothing but tagged reasoning.
    pub fn has_only_thought(&self) -> bool {
        self.tags.has_only_thought()
    }

    /// What the transcript gets of a message with this text: all but its tagged reasoning.
    pub fn answer_in<'t>(&self, text: &'t str) -> &'t str {
        self.tags.answer_in(text)
    }

    /// The id of a message's answer, if what went out under `key` has turned out to be reasoning.
    pub fn new_key_of(&self, key: &str) -> Option<&str> {
        self.tags.new_key_of(key)
    }

    /// Counts bytes of the answer that the decoder keeps instead of reporting. They count as the run's output.
    pub fn hold(&mut self, bytes: usize) {
        *self.held_bytes = self.held_bytes.saturating_add(bytes);
    }

    /// Counts an irregularity in the upstream's stream that the decoder has mended.
    pub fn count_repair(&mut self) {
        self.receiver.count_repair();
    }

    pub fn transcript(&self) -> &Transcript {
        self.receiver.transcript()
    }

    /// The thread's ids for calls that the upstream knows by another.
    pub fn renamed_calls(&self) -> &HashMap<String, String> {
        self.receiver.renamed_calls()
    }
}
