//! Every event goes to both the journal and the transcript, so what is stored is what clients saw, and the calls that
//! were kept from them.

use super::items::Kind;
use crate::agui::event::Event;
use crate::agui::{Journal, Marks, Transcript, View, json};

pub(super) struct Output {
    pub(super) journal: Journal,
    pub(super) transcript: Transcript,
    /// The item's kind and key, if the last event was an unmarked delta of the newest message.
    pub(super) streak: Option<(Kind, String)>,
    pub(super) view: View,
    /// The size of the events that were kept out of the journal.
    pub(super) hidden_bytes: usize,
}

impl Output {
    /// Nearly every token continues the one before. At a model's pace a run is out of the processor's cache by its next
    /// token, so every id that is not looked up saves a trip to memory.
    #[inline]
    pub(super) fn continue_streak(&mut self, kind: Kind, key: &str, delta: &str) -> bool {
        let continues = self.streak.as_ref().is_some_and(|streak| streak.0 == kind && streak.1 == key);
        if continues {
            self.journal.continue_delta(delta);
            self.transcript.continue_newest(delta);
        }
        continues
    }

    pub(super) fn emit(&mut self, event: Event<'_>, marks: Marks<'_>) {
        self.streak = None;
        if self.view.hides_no_call() {
            self.journal.write(event, marks);
        } else if self.view.shows(event, &self.transcript) {
            let mut extra = marks.extra.cloned();
            extra.iter_mut().for_each(|extra| drop(extra.shift_remove("rawEvent")));
            self.journal.write(event, Marks { extra: extra.as_ref(), ..marks });
        } else {
            self.hidden_bytes += json::size(&event.marked(marks));
        }
        self.transcript.apply(event, marks);
    }
}
