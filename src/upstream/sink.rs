//! All that a decoder can do to a run.

use std::collections::HashMap;

use crate::agui::{Marks, Receiver, Transcript, Update, Violation};

/// Takes a decoder's updates. Through it a decoder cannot end, seal or publish the run.
pub struct Sink<'a> {
    receiver: &'a mut dyn Receiver,
    held_bytes: &'a mut usize,
}

impl<'a> Sink<'a> {
    pub(super) fn new(receiver: &'a mut dyn Receiver, held_bytes: &'a mut usize) -> Self {
        Self { receiver, held_bytes }
    }

    #[inline]
    pub fn push(&mut self, update: Update<'_>) -> Result<(), Violation> {
        self.receiver.receive(update, Marks::default())
    }

    pub fn push_marked(&mut self, update: Update<'_>, marks: Marks<'_>) -> Result<(), Violation> {
        self.receiver.receive(update, marks)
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
