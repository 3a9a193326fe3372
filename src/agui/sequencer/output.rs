//! Every event goes to both the journal and the transcript, so what is stored is what clients saw, and the calls that
//! were kept from them.

use std::collections::HashSet;

use super::items::Kind;
use crate::agui::event::{EntityKind, Event};
use crate::agui::{HiddenTools, Journal, Marks, Transcript, json};

pub(super) struct Output {
    pub(super) journal: Journal,
    pub(super) transcript: Transcript,
    /// The item's kind and key, if the last event was an unmarked delta of the newest message.
    pub(super) streak: Option<(Kind, String)>,
    pub(super) hidden_tools: HiddenTools,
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
        if self.hidden_tools.is_empty() {
            self.journal.write(event, marks);
        } else if self.is_hidden(event) {
            self.hidden_bytes += json::size(&event.marked(marks));
        } else {
            let mut extra = marks.extra.cloned();
            extra.iter_mut().for_each(|extra| drop(extra.shift_remove("rawEvent")));
            self.journal.write(event, Marks { extra: extra.as_ref(), ..marks });
        }
        self.transcript.apply(event, marks);
    }

    fn is_hidden(&self, event: Event<'_>) -> bool {
        match event {
            Event::ToolCallStart { tool_call_name, .. } => self.hidden_tools.contains(tool_call_name),
            Event::ToolCallArgs { tool_call_id, .. }
            | Event::ToolCallEnd { tool_call_id }
            | Event::ToolCallResult { tool_call_id, .. }
            | Event::ReasoningEncryptedValue { subtype: EntityKind::ToolCall, entity_id: tool_call_id, .. } => {
                self.is_hidden_call(tool_call_id)
            }
            Event::ReasoningEncryptedValue { entity_id, .. } => self.is_hidden_message(entity_id),
            // An upstream's own event can repeat any call.
            Event::Raw { .. } => true,
            _ => false,
        }
    }

    pub(super) fn is_hidden_call(&self, id: &str) -> bool {
        self.transcript.call(id).is_some_and(|(call, _)| self.hidden_tools.contains(&call.function.name))
    }

    fn is_hidden_message(&self, id: &str) -> bool {
        self.transcript.message(id).is_some_and(|message| match &message.tool_call_id {
            Some(call) => self.is_hidden_call(call),
            None => self.hidden_tools.shown_part(message, &mut HashSet::new()).is_none(),
        })
    }
}
