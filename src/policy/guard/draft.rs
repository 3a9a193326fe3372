//! An answer as the upstream gave it, before any guard has seen it. A decoder finds here all that it has reported,
//! unchanged and at once, and the guards take copies of the updates from here. No event is made from it.

use std::collections::{HashMap, HashSet};
use std::mem::take;
use std::sync::Arc;

use super::held::{Held, Stream, StreamKind, parts_of};
use crate::agui::{
    Content, Entity, Marks, Message, Receiver, Role, ToolCall, Transcript, Update, Violation, json, mint_id,
};

/// About what is kept of any update besides its text.
const UPDATE_SIZE: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Reasoning,
    Call,
}

struct Item {
    /// In the draft's transcript.
    id: String,
    stream: Arc<Stream>,
    /// It has had text since it was last flushed.
    has_text: bool,
}

pub struct Draft {
    transcript: Transcript,
    renamed_calls: HashMap<String, String>,
    /// Unanswered calls of the paused run, which the upstream may announce again.
    carried_calls: HashSet<String>,
    /// By [`Kind`] and key. A call is here only while it is open, since its key may come again for another.
    items: [HashMap<String, Item>; 3],
    stream_count: usize,
    held: Vec<Held>,
    open_reasonings: usize,
    /// Encrypted values wait for the end of the reasoning, since only then is it known whether that was changed.
    after_reasoning: Vec<Held>,
    size: usize,
    repairs: u64,
}

impl Draft {
    /// For one attempt, which begins with nothing open.
    pub fn new(checked: &dyn Receiver, carried_calls: HashSet<String>) -> Self {
        Self {
            transcript: Transcript::new(checked.transcript().messages()),
            renamed_calls: checked.renamed_calls().clone(),
            carried_calls,
            items: Default::default(),
            stream_count: 0,
            held: Vec::new(),
            open_reasonings: 0,
            after_reasoning: Vec::new(),
            size: 0,
            repairs: 0,
        }
    }

    /// The copies of the updates since this was last called.
    pub(super) fn take_copies(&mut self) -> Vec<Held> {
        take(&mut self.held)
    }

    /// The answer is complete, so all of its text is due.
    pub fn complete(&mut self) {
        self.flush_where(|_| true);
    }

    /// About how many bytes it holds.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn repairs(&self) -> u64 {
        self.repairs
    }

    fn call_id<'k>(&'k self, key: &'k str) -> &'k str {
        self.renamed_calls.get(key).map_or(key, String::as_str)
    }

    fn free_id(&self, key: &str) -> String {
        let is_taken = self.transcript.message(key).is_some() || self.transcript.call(key).is_some();
        if key.trim().is_empty() || is_taken { mint_id() } else { key.to_owned() }
    }

    fn add_item(&mut self, kind: Kind, key: &str, id: String, of: StreamKind, marks: Marks<'_>) {
        let owner = marks.subagent.map(str::to_owned);
        let stream = Arc::new(Stream { number: self.stream_count, kind: of, key: key.to_owned(), owner });
        self.stream_count += 1;
        self.size += UPDATE_SIZE + key.len();
        self.items[kind as usize].insert(key.to_owned(), Item { id, stream, has_text: false });
    }

    /// Returns the message's id.
    fn open_message(&mut self, kind: Kind, key: &str, role: Role, marks: Marks<'_>) -> String {
        if let Some(item) = self.items[kind as usize].get(key) {
            return item.id.clone();
        }
        let id = self.free_id(key);
        self.transcript.add(Message::new(&id, role, Some(Content::Text(String::new()))));
        let of = if kind == Kind::Reasoning { StreamKind::Reasoning } else { StreamKind::Text };
        self.add_item(kind, key, id.clone(), of, marks);
        id
    }

    fn open_call(&mut self, key: &str, name: &str, parent: Option<&str>, marks: Marks<'_>) {
        if self.items[Kind::Call as usize].contains_key(key) {
            return;
        }
        let of = StreamKind::Arguments { tool: name.to_owned() };
        if self.carried_calls.contains(self.call_id(key)) {
            return self.add_item(Kind::Call, key, String::new(), of, marks);
        }
        let id = if self.renamed_calls.contains_key(key) { mint_id() } else { self.free_id(key) };
        if id != key {
            self.renamed_calls.insert(key.to_owned(), id.clone());
        }
        let newest = self.transcript.added().last().filter(|newest| newest.role == Role::Assistant);
        let parent = match (parent, newest) {
            (Some(parent), _) => self.open_message(Kind::Text, parent, Role::Assistant, marks),
            (None, Some(newest)) => newest.id.clone(),
            (None, None) => mint_id(),
        };
        self.transcript.add_call(&parent, ToolCall::new(&id, name, ""), Marks::default());
        self.add_item(Kind::Call, key, id, of, marks);
    }

    fn delta(&mut self, kind: Kind, key: &str, delta: &str, marks: Marks<'_>) -> Result<(), Violation> {
        if delta.is_empty() {
            return Ok(());
        }
        if kind != Kind::Call && !self.items[kind as usize].contains_key(key) {
            let role = if kind == Kind::Reasoning { Role::Reasoning } else { Role::Assistant };
            self.open_message(kind, key, role, marks);
        }
        let item = self.items[kind as usize].get_mut(key).ok_or(Violation::ArgumentsWithoutCall)?;
        if kind == Kind::Call {
            self.transcript.call_mut(&item.id).into_iter().for_each(|call| call.function.arguments.push_str(delta));
        } else if let Some(Message { content: Some(Content::Text(text)), .. }) = self.transcript.message_mut(&item.id) {
            text.push_str(delta);
        }
        if !std::mem::replace(&mut item.has_text, true) {
            self.open_reasonings += usize::from(kind == Kind::Reasoning);
        }
        self.size += delta.len();
        self.held.push(Held::Delta(Arc::clone(&item.stream), delta.to_owned()));
        Ok(())
    }

    fn answer(&mut self, call: &str, key: Option<&str>, content: &Content) {
        self.close(Kind::Call, call);
        let call_id = self.call_id(call).to_owned();
        if self.transcript.call(&call_id).is_some() && !self.transcript.is_answered(&call_id) {
            self.carried_calls.remove(&call_id);
            self.size += UPDATE_SIZE + json::size(content);
            self.transcript.add(Message::tool_result(self.free_id(key.unwrap_or_default()), call_id, content.clone()));
        }
    }

    fn flush(&mut self, kind: Kind, key: &str) {
        let Some(item) = self.items[kind as usize].get_mut(key).filter(|item| item.has_text) else { return };
        item.has_text = false;
        self.held.push(Held::Flush(Arc::clone(&item.stream)));
        self.open_reasonings -= usize::from(kind == Kind::Reasoning);
        if self.open_reasonings == 0 {
            self.held.append(&mut self.after_reasoning);
        }
    }

    fn close(&mut self, kind: Kind, key: &str) {
        self.flush(kind, key);
        if kind == Kind::Call {
            self.items[kind as usize].remove(key);
        }
    }

    /// In the order in which they were opened.
    fn flush_where(&mut self, is_due: impl Fn(&Stream) -> bool) {
        let mut due = Vec::new();
        for kind in [Kind::Text, Kind::Reasoning, Kind::Call] {
            let items = self.items[kind as usize].values().filter(|item| item.has_text && is_due(&item.stream));
            due.extend(items.map(|item| (kind, Arc::clone(&item.stream))));
        }
        due.sort_by_key(|(_, stream)| stream.number);
        for (kind, stream) in due {
            self.flush(kind, &stream.key);
        }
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
        for key in &settled_keys {
            [Kind::Text, Kind::Reasoning, Kind::Call].into_iter().for_each(|kind| self.flush(kind, key));
        }
        if is_encrypted && self.open_reasonings > 0 {
            self.after_reasoning.extend(copy);
        } else {
            self.held.extend(copy);
        }
    }

    /// A decoder may name an item by the id that was made up for it here, which the sequencer does not know.
    fn key_of(&self, id: &str) -> String {
        let is_own = self.transcript.message(id).is_some() || self.transcript.call(id).is_some();
        if !is_own || self.transcript.had_before_this_turn(id) {
            return id.to_owned();
        }
        let messages = self.items.iter().flatten().map(|(key, item)| (key, &item.id));
        messages.chain(&self.renamed_calls).find(|(_, given)| *given == id).map_or(id, |(key, _)| key).to_owned()
    }
}

impl Receiver for Draft {
    fn receive(&mut self, update: Update<'_>, marks: Marks<'_>) -> Result<(), Violation> {
        let is_delta = matches!(update, Update::Text { .. } | Update::Reasoning { .. } | Update::ToolArgs { .. });
        match &update {
            Update::Text { key, delta } => self.delta(Kind::Text, key, delta, marks)?,
            Update::Reasoning { key, delta } => self.delta(Kind::Reasoning, key, delta, marks)?,
            Update::ToolArgs { key, delta } => self.delta(Kind::Call, key, delta, marks)?,
            Update::TextStart { key, role, .. } => drop(self.open_message(Kind::Text, key, *role, marks)),
            Update::ToolCall { key, name, parent } => self.open_call(key, name, *parent, marks),
            Update::TextEnd { key } => self.close(Kind::Text, key),
            Update::ReasoningEnd { key } => self.close(Kind::Reasoning, key),
            Update::ToolCallEnd { key } => self.close(Kind::Call, key),
            Update::ToolResult { call, key, content } => self.answer(call, *key, content),
            Update::SubagentEnd { id, .. } => self.flush_where(|stream| stream.owner.as_deref() == Some(id)),
            Update::Encrypted { entity: Entity::Reasoning(key), .. } => {
                self.open_message(Kind::Reasoning, key, Role::Reasoning, marks);
            }
            Update::Activity { key, .. } if self.transcript.message(key).is_none() => {
                self.size += UPDATE_SIZE + key.len();
                self.transcript.add(Message::new(*key, Role::Activity, None));
            }
            // No decoder reads the others back.
            _ => {}
        }
        if !is_delta || marks.extra.is_some_and(|extra| extra.contains_key("metadata")) {
            self.copy_whole(update, marks);
        }
        Ok(())
    }

    fn count_repair(&mut self) {
        self.repairs += 1;
    }

    fn transcript(&self) -> &Transcript {
        &self.transcript
    }

    fn renamed_calls(&self) -> &HashMap<String, String> {
        &self.renamed_calls
    }
}
