//! All that a decoder can do to a run.

use std::collections::HashMap;

use crate::agui::{Marks, Sequencer, Transcript, Update, Violation};
use crate::memory::Reservation;

/// Takes a decoder's updates. Through it a decoder cannot end, seal or publish the run.
pub struct Sink<'a> {
    sequencer: &'a mut Sequencer,
    held_bytes: &'a mut usize,
    memory: &'a Reservation,
}

impl<'a> Sink<'a> {
    pub(super) fn new(sequencer: &'a mut Sequencer, held_bytes: &'a mut usize, memory: &'a Reservation) -> Self {
        Self { sequencer, held_bytes, memory }
    }

    #[inline]
    pub fn push(&mut self, update: Update<'_>) -> Result<(), Violation> {
        self.reserve_for(&update)?;
        self.sequencer.push(update)
    }

    pub fn push_marked(&mut self, update: Update<'_>, marks: Marks<'_>) -> Result<(), Violation> {
        self.reserve_for(&update)?;
        self.sequencer.push_marked(update, marks)
    }

    /// A small patch can make the sequencer parse a large part of the state.
    #[inline]
    fn reserve_for(&mut self, update: &Update<'_>) -> Result<(), Violation> {
        let Update::StatePatch(patch) = update else { return Ok(()) };
        let weight = self.sequencer.weight_to_patch(patch);
        self.memory.try_grow(weight).map_err(|shortage| Violation::NoRoom(shortage.into()))
    }

    /// Counts bytes of the answer that the decoder keeps instead of reporting. They count as the run's output.
    pub fn hold(&mut self, bytes: usize) {
        *self.held_bytes = self.held_bytes.saturating_add(bytes);
    }

    /// Counts an irregularity in the upstream's stream that the decoder has mended.
    pub fn count_repair(&mut self) {
        self.sequencer.count_repair();
    }

    pub fn transcript(&self) -> &Transcript {
        self.sequencer.transcript()
    }

    /// The thread's ids for calls that the upstream knows by another.
    pub fn renamed_calls(&self) -> &HashMap<String, String> {
        self.sequencer.renamed_calls()
    }
}
