//! Items that stream: text messages, reasoning and tool calls.

use serde_json::json;

use super::{CallEvent, MAX_OPEN, Sequencer, Violation};
use crate::agui::event::{EntityKind, Event};
use crate::agui::transcript::merge_metadata;
use crate::agui::{Content, Entity, Extra, Marks, Role, mint_id};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Message,
    Reasoning,
    Call,
    Activity,
}

pub(super) struct Item {
    pub(super) kind: Kind,
    pub(super) key: String,
    pub(super) id: String,
    pub(super) owner: Option<String>,
    /// A call that the client has from the paused run. Streaming it again would double its arguments.
    silent: bool,
    /// Metadata came with an empty delta, which is never sent, so the event that ends the item has to carry it.
    owes_metadata: bool,
}

impl Sequencer {
    #[inline]
    pub(super) fn delta(&mut self, kind: Kind, key: &str, delta: &str, marks: Marks<'_>) -> Result<(), Violation> {
        let unmarked = marks.subagent.is_none() && marks.extra.is_none();
        if delta.is_empty() {
            return self.annotate(kind, key, marks);
        }
        if unmarked && self.out.continue_streak(kind, key, delta) {
            return Ok(());
        }
        let at = self.find_or_open(kind, key, marks)?;
        let Item { id, owner, silent, .. } = &self.open[at];
        let event = match kind {
            _ if *silent => return Ok(()),
            Kind::Reasoning => Event::ReasoningMessageContent { message_id: id, delta },
            Kind::Call => Event::ToolCallArgs { tool_call_id: id, delta },
            _ => Event::TextMessageContent { message_id: id, delta },
        };
        self.out.emit(event, Marks { subagent: owner.as_deref(), ..marks });
        let is_newest = self.out.transcript.added().last().is_some_and(|newest| newest.id == *id);
        if unmarked && owner.is_none() && kind != Kind::Call && is_newest {
            self.out.streak = Some((kind, key.to_owned()));
        }
        Ok(())
    }

    fn annotate(&mut self, kind: Kind, key: &str, marks: Marks<'_>) -> Result<(), Violation> {
        if !marks.extra.is_some_and(|extra| extra.contains_key("metadata")) {
            return Ok(());
        }
        let at = self.find_or_open(kind, key, marks)?;
        let item = &mut self.open[at];
        item.owes_metadata = true;
        match kind {
            _ if item.silent => {}
            Kind::Call => self.out.transcript.annotate_call(&item.id, marks),
            _ => self.out.transcript.annotate_message(&item.id, marks),
        }
        Ok(())
    }

    #[inline]
    fn find_or_open(&mut self, kind: Kind, key: &str, marks: Marks<'_>) -> Result<usize, Violation> {
        let opener = Marks { extra: None, ..marks };
        match (self.find_open(kind, key), kind) {
            (Some(at), _) => Ok(at),
            (None, Kind::Reasoning) => self.open_reasoning(key, opener),
            (None, Kind::Call) => Err(Violation::ArgumentsWithoutCall),
            (None, _) => self.open_text(key, Role::Assistant, None, opener),
        }
    }

    pub(super) fn open_text(
        &mut self,
        key: &str,
        role: Role,
        name: Option<&str>,
        marks: Marks<'_>,
    ) -> Result<usize, Violation> {
        if let Some(at) = self.find_open(Kind::Message, key) {
            return Ok(at);
        }
        let role = if role.instructs() || role == Role::User { role } else { Role::Assistant };
        let id = self.message_id(Kind::Message, key, role, marks);
        // A message that is opened again has to repeat its name.
        let earlier_name = self.out.transcript.message(&id).filter(|m| m.content.is_some()).map(|m| m.name.clone());
        let name = earlier_name.as_ref().map_or(name, Option::as_deref);
        let at = self.track(Kind::Message, key, id.clone(), marks)?;
        self.out.emit(Event::TextMessageStart { message_id: &id, role, name }, marks);
        Ok(at)
    }

    fn open_reasoning(&mut self, key: &str, marks: Marks<'_>) -> Result<usize, Violation> {
        let id = self.message_id(Kind::Reasoning, key, Role::Reasoning, marks);
        let at = self.track(Kind::Reasoning, key, id.clone(), marks)?;
        self.out.emit(Event::ReasoningStart { message_id: &id }, marks);
        self.out.emit(Event::ReasoningMessageStart { message_id: &id, role: Role::Reasoning }, marks);
        Ok(at)
    }

    pub(super) fn open_call(
        &mut self,
        key: &str,
        name: &str,
        parent: Option<&str>,
        marks: Marks<'_>,
    ) -> Result<(), Violation> {
        if self.find_open(Kind::Call, key).is_some() {
            self.repairs += 1;
            return Ok(());
        }
        let known = self.call_id(key).to_owned();
        if self.carried_calls.contains(&known) {
            let at = self.track(Kind::Call, key, known, marks)?;
            self.open[at].silent = true;
            return Ok(());
        }
        if name.is_empty() {
            return Err(Violation::NamelessCall);
        }
        let id = if key.is_empty() || self.is_taken(key) || self.renamed_calls.contains_key(key) {
            // Nine letters and digits is the one form of call id that every provider takes.
            let id: String = std::iter::repeat_with(fastrand::alphanumeric).take(9).collect();
            self.renamed_calls.insert(key.to_owned(), id.clone());
            self.repairs += 1;
            id
        } else {
            key.to_owned()
        };
        self.track(Kind::Call, key, id.clone(), marks)?;
        let parent = match parent {
            Some(parent) => self.message_id(Kind::Message, parent, Role::Assistant, marks),
            None => self.newest_assistant_message(marks).unwrap_or_else(mint_id),
        };
        self.out
            .emit(Event::ToolCallStart { tool_call_id: &id, tool_call_name: name, parent_message_id: &parent }, marks);
        self.note(CallEvent::Opened, &id);
        Ok(())
    }

    pub(super) fn end_item(&mut self, kind: Kind, key: &str, marks: Marks<'_>) {
        if let Some(at) = self.find_open(kind, key) {
            let item = self.open.remove(at);
            self.close(&item, true, marks.extra);
        }
    }

    /// `orderly` says that the upstream meant the item to end here, so a call without arguments is a whole one.
    pub(super) fn close(&mut self, item: &Item, orderly: bool, extra: Option<&Extra>) {
        if item.silent {
            return;
        }
        let id = item.id.as_str();
        let owned = Marks { subagent: item.owner.as_deref(), extra: None };
        let with_owed = self.with_owed_metadata(item, extra);
        let marks = Marks { extra: with_owed.as_ref().or(extra), ..owned };
        match item.kind {
            Kind::Reasoning => {
                self.out.emit(Event::ReasoningMessageEnd { message_id: id }, marks);
                self.out.emit(Event::ReasoningEnd { message_id: id }, owned);
            }
            Kind::Call => {
                if orderly && self.out.transcript.call(id).is_some_and(|(call, _)| call.function.arguments.is_empty()) {
                    self.out.emit(Event::ToolCallArgs { tool_call_id: id, delta: "{}" }, owned);
                }
                self.out.emit(Event::ToolCallEnd { tool_call_id: id }, marks);
                self.note(CallEvent::Closed, id);
            }
            _ => self.out.emit(Event::TextMessageEnd { message_id: id }, marks),
        }
    }

    /// The members `extra` of an item's last event, over all the metadata that the item has gathered.
    fn with_owed_metadata(&self, item: &Item, extra: Option<&Extra>) -> Option<Extra> {
        let gathered = match item.kind {
            _ if !item.owes_metadata => return None,
            Kind::Call => &self.out.transcript.call(&item.id)?.0.extra,
            _ => &self.out.transcript.message(&item.id)?.extra,
        };
        let mut members = extra.cloned().unwrap_or_default();
        merge_metadata(&mut members, Some(gathered));
        merge_metadata(&mut members, extra);
        Some(members)
    }

    pub(super) fn tool_result(&mut self, call: &str, key: Option<&str>, content: &Content, marks: Marks<'_>) {
        self.end_item(Kind::Call, call, Marks::default());
        let call_id = self.call_id(call).to_owned();
        if self.out.transcript.call(&call_id).is_none() || self.out.transcript.is_answered(&call_id) {
            self.repairs += 1;
            return;
        }
        self.carried_calls.remove(&call_id);
        let id = self.free_id(key.unwrap_or_default());
        if let Some(key) = key {
            self.named[Kind::Message as usize].entry(key.to_owned()).or_insert_with(|| id.clone());
        }
        self.out
            .emit(Event::ToolCallResult { message_id: &id, tool_call_id: &call_id, content, role: Role::Tool }, marks);
        self.note(CallEvent::Answered, &call_id);
    }

    /// A result that does not come from the upstream, so the call is named by its id and not by a key. `error` says in
    /// a word why the call came to nothing. Returns the id of the result.
    pub fn answer_call(&mut self, call_id: &str, content: &Content, error: Option<&str>) -> String {
        let id = mint_id();
        let extra = error
            .map(|error| Extra::from_iter([("metadata".to_owned(), json!({"ag-ui:tool-result": {"error": error}}))]));
        let event = Event::ToolCallResult { message_id: &id, tool_call_id: call_id, content, role: Role::Tool };
        self.out.emit(event, Marks { subagent: None, extra: extra.as_ref() });
        if let Some(result) = self.out.transcript.message_mut(&id) {
            result.error = error.map(str::to_owned);
        }
        self.note(CallEvent::Answered, call_id);
        id
    }

    /// No event changes a call, so this sends a snapshot.
    pub fn edit_arguments(&mut self, call_id: &str, arguments: String) {
        if let Some(call) = self.out.transcript.call_mut(call_id).filter(|call| call.function.arguments != arguments) {
            call.function.arguments = arguments;
            self.snapshot_messages(usize::MAX);
        }
    }

    fn note(&mut self, event: fn(String) -> CallEvent, call_id: &str) {
        if let Some(events) = &mut self.call_events {
            events.push(event(call_id.to_owned()));
        }
    }

    pub(super) fn encrypted(&mut self, entity: Entity<'_>, value: &str, marks: Marks<'_>) -> Result<(), Violation> {
        if let Entity::Reasoning(key) = entity
            && self.id_of(Kind::Reasoning, key).is_none()
        {
            let opener = Marks { extra: None, ..marks };
            self.open_reasoning(key, opener)?;
            self.end_item(Kind::Reasoning, key, opener);
        }
        let transcript = &self.out.transcript;
        let message = |id| transcript.message(id).filter(|m| m.role != Role::Activity).map(|m| (&m.id, m));
        let (subtype, found) = match entity {
            Entity::Reasoning(key) => (EntityKind::Message, self.id_of(Kind::Reasoning, key).and_then(message)),
            Entity::Message(key) => {
                let id = self.id_of(Kind::Reasoning, key).or(self.id_of(Kind::Message, key)).unwrap_or(key);
                (EntityKind::Message, message(id))
            }
            Entity::ToolCall(key) => {
                (EntityKind::ToolCall, transcript.call(self.call_id(key)).map(|(call, message)| (&call.id, message)))
            }
        };
        let Some((id, owner)) = found.map(|(id, message)| (id.clone(), message.subagent_run_id.clone())) else {
            self.repairs += 1;
            return Ok(());
        };
        let marks = self.scopes.admit(Marks { subagent: owner.as_deref(), ..marks });
        self.out.emit(Event::ReasoningEncryptedValue { subtype, entity_id: &id, encrypted_value: value }, marks);
        Ok(())
    }

    /// The thread's id for the newest call that the upstream knows as `key`.
    pub(super) fn call_id<'k>(&'k self, key: &'k str) -> &'k str {
        self.renamed_calls.get(key).map_or(key, String::as_str)
    }

    pub(super) fn id_of(&self, kind: Kind, key: &str) -> Option<&str> {
        self.named[kind as usize].get(key).map(String::as_str)
    }

    /// The id of this run's message for `key`. A key that returns with another role or owner names a new message.
    pub(super) fn message_id(&mut self, kind: Kind, key: &str, role: Role, marks: Marks<'_>) -> String {
        let earlier = self.id_of(kind, key).and_then(|id| self.out.transcript.message(id));
        if let Some(message) = earlier.filter(|m| m.role == role && m.subagent_run_id.as_deref() == marks.subagent) {
            return message.id.clone();
        }
        let id = self.free_id(key);
        self.named[kind as usize].insert(key.to_owned(), id.clone());
        id
    }

    fn newest_assistant_message(&self, marks: Marks<'_>) -> Option<String> {
        let newest = self.out.transcript.added().last()?;
        (newest.role == Role::Assistant && newest.subagent_run_id.as_deref() == marks.subagent)
            .then(|| newest.id.clone())
    }

    fn free_id(&self, wanted: &str) -> String {
        let can_come_back = !wanted.trim().is_empty() && wanted.chars().count() <= self.id_length;
        if can_come_back && !self.is_taken(wanted) { wanted.to_owned() } else { mint_id() }
    }

    fn is_taken(&self, id: &str) -> bool {
        self.out.transcript.message(id).is_some()
            || self.out.transcript.call(id).is_some()
            || self.reserved_ids.contains(id)
    }

    #[inline]
    fn find_open(&self, kind: Kind, key: &str) -> Option<usize> {
        self.open.iter().rposition(|item| item.kind == kind && item.key == key)
    }

    fn track(&mut self, kind: Kind, key: &str, id: String, marks: Marks<'_>) -> Result<usize, Violation> {
        if self.open.len() >= MAX_OPEN {
            return Err(Violation::TooManyOpen);
        }
        let owner = marks.subagent.map(str::to_owned);
        self.open.push(Item { kind, key: key.to_owned(), id, owner, silent: false, owes_metadata: false });
        Ok(self.open.len() - 1)
    }
}
