//! A draft stands in for the run's sequencer while guards check an answer. The decoder finds in it all that it has
//! reported, unchanged and at once, and the run's own sequencer gets only the copies that have been checked.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;

use super::items::{Item, Kind};
use super::{Sequencer, ThreadAtStart, Violation};
use crate::agui::held::parts_of;
use crate::agui::{Held, Marks, Stream, StreamKind, Update};

#[derive(Default)]
pub(super) struct Copies {
    held: Vec<Held>,
    /// By [`Kind`] and key, each with whether it has had text since it was last flushed.
    streams: [HashMap<String, (Arc<Stream>, bool)>; 3],
    stream_count: usize,
    open_reasonings: usize,
    /// Encrypted values wait for the end of the reasoning, since only then is it known whether that was changed.
    after_reasoning: Vec<Held>,
}

impl Copies {
    fn flush(&mut self, kind: Kind, key: &str) {
        let Some((stream, is_open @ true)) = self.streams[kind as usize].get_mut(key) else { return };
        *is_open = false;
        self.held.push(Held::Flush(Arc::clone(stream)));
        self.open_reasonings -= usize::from(kind == Kind::Reasoning);
        if self.open_reasonings == 0 {
            self.held.append(&mut self.after_reasoning);
        }
    }

    pub(super) fn note_closed(&mut self, item: &Item) {
        self.flush(item.kind, &item.key);
        // A call's key that comes again names another call, whereas a message's goes on with the same text.
        if item.kind == Kind::Call {
            self.streams[Kind::Call as usize].remove(&item.key);
        }
    }
}

impl Sequencer {
    /// For one attempt, which begins with nothing open.
    pub fn draft(&self) -> Self {
        let at_start = ThreadAtStart {
            history: self.out.transcript.messages(),
            renamed_calls: self.renamed_calls.clone(),
            id_length: Some(self.id_length),
            ..ThreadAtStart::default()
        };
        Self {
            foreign_ids: self.foreign_ids.clone(),
            carried_calls: self.carried_calls.clone(),
            copies: Some(Box::default()),
            ..Self::start(self.ids.clone(), at_start)
        }
    }

    /// The copies of a draft's updates since this was last called.
    pub fn take_copies(&mut self) -> Vec<Held> {
        self.hand_over(|_| ());
        self.copies.as_mut().map(|copies| take(&mut copies.held)).unwrap_or_default()
    }

    /// The draft's answer is complete, so all of its text is due.
    pub fn flush_copies(&mut self) {
        if let Some(copies) = &mut self.copies {
            self.open.iter().for_each(|item| copies.flush(item.kind, &item.key));
        }
    }

    /// These count even if the rest of the draft is blocked.
    pub fn take_counts_from(&mut self, draft: &mut Self) {
        for usage in take(&mut draft.usage) {
            self.push(Update::Usage(usage)).ok();
        }
        self.repairs = self.repairs.max(draft.repairs);
    }

    pub(super) fn push_to_draft(&mut self, update: Update<'_>, marks: Marks<'_>) -> Result<(), Violation> {
        match update {
            Update::Text { key, delta } => self.draft_delta(Kind::Message, key, delta, marks)?,
            Update::Reasoning { key, delta } => self.draft_delta(Kind::Reasoning, key, delta, marks)?,
            Update::ToolArgs { key, delta } => self.draft_delta(Kind::Call, key, delta, marks)?,
            Update::Usage(_) => return self.apply(update, marks),
            // No decoder reads these back.
            Update::State(_) | Update::StateKeys(_) | Update::StatePatch(_) | Update::ActivityPatch { .. } => {}
            Update::Custom { .. } | Update::Raw { .. } | Update::Result(_) | Update::RunMetadata(_) => {}
            _ => self.apply(update.clone(), marks)?,
        }
        let is_delta = matches!(update, Update::Text { .. } | Update::Reasoning { .. } | Update::ToolArgs { .. });
        if !is_delta || marks.extra.is_some_and(|extra| extra.contains_key("metadata")) {
            self.copy_whole(update, marks);
        }
        Ok(())
    }

    fn draft_delta(&mut self, kind: Kind, key: &str, delta: &str, marks: Marks<'_>) -> Result<(), Violation> {
        let marks = self.scopes.admit(marks);
        self.delta(kind, key, delta, marks)?;
        let Some(copies) = self.copies.as_mut().filter(|_| !delta.is_empty()) else { return Ok(()) };
        let number = match copies.streams[kind as usize].get(key) {
            Some((stream, true)) => {
                copies.held.push(Held::Delta(Arc::clone(stream), delta.to_owned()));
                return Ok(());
            }
            Some((earlier, false)) => earlier.number,
            None => copies.stream_count,
        };
        let item = self.open.iter().rfind(|item| item.kind == kind && item.key == key);
        let call = item.and_then(|item| self.out.transcript.call(&item.id));
        let stream_kind = match kind {
            Kind::Reasoning => StreamKind::Reasoning,
            Kind::Call => {
                StreamKind::Arguments { tool: call.map(|(call, _)| call.function.name.clone()).unwrap_or_default() }
            }
            _ => StreamKind::Text,
        };
        let owner = item.and_then(|item| item.owner.clone());
        let stream = Arc::new(Stream { number, kind: stream_kind, key: key.to_owned(), owner });
        copies.stream_count = copies.stream_count.max(number + 1);
        copies.open_reasonings += usize::from(kind == Kind::Reasoning);
        copies.streams[kind as usize].insert(key.to_owned(), (Arc::clone(&stream), true));
        copies.held.push(Held::Delta(stream, delta.to_owned()));
        Ok(())
    }

    fn copy_whole(&mut self, update: Update<'_>, marks: Marks<'_>) {
        let mut settled_keys = Vec::new();
        let is_encrypted = matches!(update, Update::Encrypted { .. });
        let copy = match update {
            Update::Rewrite(mut record) => {
                for id in record.tool_calls.iter_mut().map(|call| &mut call.id).chain([&mut record.id]) {
                    *id = self.key_of(id);
                    settled_keys.push(id.clone());
                }
                Held::whole(Update::Rewrite(record), marks)
            }
            Update::Withdraw(entity) => {
                let (make, id) = parts_of(entity);
                settled_keys.push(self.key_of(id));
                Held::whole(Update::Withdraw(make(&settled_keys[0])), marks)
            }
            Update::ToolCall { key, name, parent } => {
                let parent = parent.map(|parent| self.key_of(parent));
                Held::whole(Update::ToolCall { key, name, parent: parent.as_deref() }, marks)
            }
            other => Held::whole(other, marks),
        };
        let Some(copies) = &mut self.copies else { return };
        for key in &settled_keys {
            [Kind::Message, Kind::Reasoning, Kind::Call].into_iter().for_each(|kind| copies.flush(kind, key));
        }
        if is_encrypted && copies.open_reasonings > 0 {
            copies.after_reasoning.extend(copy);
        } else {
            copies.held.extend(copy);
        }
    }

    /// A decoder may name an item by the id that the draft made up for it, which the run's sequencer does not know.
    fn key_of(&self, id: &str) -> String {
        let transcript = &self.out.transcript;
        let is_drafts = transcript.message(id).is_some() || transcript.call(id).is_some();
        let may_be_made_up = is_drafts && !transcript.had_before_this_turn(id);
        let mut names = self.named.iter().chain([&self.renamed_calls]).filter(|_| may_be_made_up).flatten();
        names.find(|(_, given)| *given == id).map_or(id, |(key, _)| key).to_owned()
    }
}
