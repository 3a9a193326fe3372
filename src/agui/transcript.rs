//! The fold from events to messages, as a client does it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use hashbrown::HashMap;
use serde_json::Value;

use super::event::{EntityKind, Event};
use super::{Content, Extra, Marks, Message, Role, ToolCall};

/// A thread's messages during a run: those that it began with, and what the run has done to them.
pub struct Transcript {
    history: Arc<Vec<Message>>,
    /// Changed copies of messages in `history`, by position.
    revised: BTreeMap<usize, Message>,
    added: Vec<Message>,
    /// Where in `added` the current turn's output begins.
    turn_start: usize,
    /// Positions count through `history` and on into `added`.
    messages: HashMap<String, usize>,
    /// The position of each call's message, and the call's among that message's.
    calls: HashMap<String, (usize, usize)>,
    /// The id of each call's result.
    results: HashMap<String, String>,
}

impl Transcript {
    pub fn new(history: Arc<Vec<Message>>) -> Self {
        let positioned = || history.iter().enumerate();
        Self {
            messages: positioned().map(|(at, message)| (message.id.clone(), at)).collect(),
            calls: positioned().flat_map(|(at, message)| call_positions(message, at)).collect(),
            results: history.iter().filter_map(|m| Some((m.tool_call_id.clone()?, m.id.clone()))).collect(),
            history,
            revised: BTreeMap::new(),
            added: Vec::new(),
            turn_start: 0,
        }
    }

    /// The messages that this run has added.
    pub fn added(&self) -> &[Message] {
        &self.added
    }

    /// Those of them that the upstream has written in the current turn.
    pub fn this_turn(&self) -> &[Message] {
        self.added.get(self.turn_start..).unwrap_or_default()
    }

    pub(super) fn begin_turn(&mut self) {
        self.turn_start = self.added.len();
    }

    /// Earlier messages that this run has changed, such as an activity that went on.
    pub fn revised(&self) -> impl Iterator<Item = &Message> {
        self.revised.values()
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Message> {
        (0..self.history.len() + self.added.len()).filter_map(|at| self.at(at))
    }

    /// [`Transcript::all`] as a list, which is copied only if the run has changed it.
    pub fn messages(&self) -> Arc<Vec<Message>> {
        if self.added.is_empty() && self.revised.is_empty() {
            return Arc::clone(&self.history);
        }
        Arc::new(self.all().cloned().collect())
    }

    /// Those that it began with and those that it added, unless the run has changed one of the first.
    pub fn as_appended(&self) -> Option<(&Arc<Vec<Message>>, &[Message])> {
        self.revised.is_empty().then_some((&self.history, &self.added))
    }

    /// This run's calls that have no result, in call order.
    pub fn unanswered_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.added.iter().flat_map(|message| &message.tool_calls).filter(|call| !self.is_answered(&call.id))
    }

    /// One of [`Transcript::unanswered_calls`].
    pub fn unanswered_call(&self, id: &str) -> Option<&ToolCall> {
        let is_this_runs = self.calls.get(id)?.0 >= self.history.len();
        self.call(id).map(|(call, _)| call).filter(|_| is_this_runs && !self.is_answered(id))
    }

    /// Whether a message or a call had this id when the current turn began.
    pub fn had_before_this_turn(&self, id: &str) -> bool {
        let at = self.messages.get(id).or(self.calls.get(id).map(|(at, _)| at));
        at.is_some_and(|at| *at < self.history.len() + self.turn_start)
    }

    pub fn is_answered(&self, call_id: &str) -> bool {
        self.results.contains_key(call_id)
    }

    pub fn result_of(&self, call_id: &str) -> Option<&Message> {
        self.message(self.results.get(call_id)?)
    }

    pub fn message(&self, id: &str) -> Option<&Message> {
        self.at(*self.messages.get(id)?)
    }

    /// A call and the message that made it.
    pub fn call(&self, id: &str) -> Option<(&ToolCall, &Message)> {
        let &(at, nth) = self.calls.get(id)?;
        let message = self.at(at)?;
        Some((message.tool_calls.get(nth)?, message))
    }

    pub(super) fn apply(&mut self, event: Event<'_>, marks: Marks<'_>) {
        match event {
            Event::TextMessageStart { message_id, role, name } => {
                let message = self.open(message_id, role, marks);
                message.content.get_or_insert_with(|| Content::Text(String::new()));
                message.name = name.map(str::to_owned);
            }
            Event::ReasoningMessageStart { message_id, role } => {
                self.open(message_id, role, marks).content.get_or_insert_with(|| Content::Text(String::new()));
            }
            Event::TextMessageContent { message_id, delta } | Event::ReasoningMessageContent { message_id, delta } => {
                if let Some(Message { content: Some(Content::Text(text)), .. }) = self.message_mut(message_id) {
                    text.push_str(delta);
                }
                self.annotate_message(message_id, marks);
            }
            Event::TextMessageEnd { message_id } | Event::ReasoningMessageEnd { message_id } => {
                self.annotate_message(message_id, marks);
            }
            Event::ToolCallStart { tool_call_id, tool_call_name, parent_message_id } => {
                let mut call = ToolCall::new(tool_call_id, tool_call_name, "");
                merge_metadata(&mut call.extra, marks.extra);
                self.add_call(parent_message_id, call, Marks { extra: None, ..marks });
            }
            Event::ToolCallArgs { tool_call_id, delta } => {
                if let Some(call) = self.call_mut(tool_call_id) {
                    call.function.arguments.push_str(delta);
                }
                self.annotate_call(tool_call_id, marks);
            }
            Event::ToolCallEnd { tool_call_id } => self.annotate_call(tool_call_id, marks),
            Event::ToolCallResult { message_id, tool_call_id, content, role } => {
                let message = self.open(message_id, role, marks);
                message.content = Some(content.clone());
                message.tool_call_id = Some(tool_call_id.to_owned());
                self.results.insert(tool_call_id.to_owned(), message_id.to_owned());
                self.move_newest_behind(tool_call_id);
            }
            Event::ReasoningEncryptedValue { subtype, entity_id, encrypted_value } => {
                let carrier = match subtype {
                    EntityKind::Message => self.message_mut(entity_id).map(|m| (&mut m.encrypted_value, &mut m.extra)),
                    EntityKind::ToolCall => self.call_mut(entity_id).map(|c| (&mut c.encrypted_value, &mut c.extra)),
                };
                if let Some((value, extra)) = carrier {
                    *value = Some(encrypted_value.to_owned());
                    copy_encrypted_value_type(extra, marks.extra);
                }
            }
            Event::ActivitySnapshot { message_id, activity_type, content } => {
                let message = self.open(message_id, Role::Activity, marks);
                message.activity_type = Some(activity_type.to_owned());
                message.subagent_run_id = marks.subagent.map(str::to_owned);
                message.content = Some(Content::Activity(content.clone()));
            }
            _ => {}
        }
    }

    /// Clients put a result behind its call, however late it is reported. What is before this turn stays in place.
    fn move_newest_behind(&mut self, call: &str) {
        let Some(&(made_at, _)) = self.calls.get(call) else { return };
        let from = (made_at + 1).saturating_sub(self.history.len()).max(self.turn_start);
        let later = self.added.get_mut(from..).unwrap_or_default();
        if later.iter().any(|message| message.role == Role::Assistant) {
            let other_results = later.iter().take_while(|message| message.role == Role::Tool).count();
            later[other_results..].rotate_right(1);
            self.index_added();
        }
    }

    /// Adds a message that no event announces.
    pub fn add(&mut self, message: Message) {
        let at = self.history.len() + self.added.len();
        self.messages.insert(message.id.clone(), at);
        self.calls.extend(call_positions(&message, at));
        self.results.extend(message.tool_call_id.clone().map(|call| (call, message.id.clone())));
        self.added.push(message);
    }

    /// Adds the message `parent` too, if there is none.
    pub fn add_call(&mut self, parent: &str, call: ToolCall, marks: Marks<'_>) {
        let id = call.id.clone();
        let calls = &mut self.open(parent, Role::Assistant, marks).tool_calls;
        let nth = calls.len();
        calls.push(call);
        self.calls.extend(self.messages.get(parent).map(|&at| (id, (at, nth))));
    }

    pub(super) fn continue_newest(&mut self, delta: &str) {
        if let Some(Message { content: Some(Content::Text(text)), .. }) = self.added.last_mut() {
            text.push_str(delta);
        }
    }

    pub(super) fn annotate_message(&mut self, id: &str, marks: Marks<'_>) {
        if marks.extra.is_some()
            && let Some(message) = self.message_mut(id)
        {
            merge_metadata(&mut message.extra, marks.extra);
        }
    }

    pub(super) fn annotate_call(&mut self, id: &str, marks: Marks<'_>) {
        if marks.extra.is_some()
            && let Some(call) = self.call_mut(id)
        {
            merge_metadata(&mut call.extra, marks.extra);
        }
    }

    /// Takes back calls of this run with their results, what its messages say, and any message that then holds nothing.
    /// Says whether anything went.
    pub(super) fn withdraw(&mut self, call_ids: &HashSet<String>, message_ids: &HashSet<String>) -> bool {
        let mut gone_calls = HashSet::new();
        let mut anything_went = false;
        self.added.retain_mut(|message| {
            let calls_before = gone_calls.len();
            gone_calls
                .extend(message.tool_calls.extract_if(.., |call| call_ids.contains(&call.id)).map(|call| call.id));
            let lost_a_call = gone_calls.len() > calls_before;
            let loses_content = match &message.tool_call_id {
                Some(call) => gone_calls.contains(call),
                None => message.content.is_some() && message_ids.contains(&message.id),
            };
            if !lost_a_call && !loses_content {
                return true;
            }
            anything_went = true;
            if loses_content {
                message.content = None;
            }
            !message.tool_calls.is_empty() || !message.text().is_empty()
        });
        self.results.retain(|call, _| !gone_calls.contains(call));
        self.index_added();
        anything_went
    }

    fn index_added(&mut self) {
        let first = self.history.len();
        self.messages.retain(|_, at| *at < first);
        self.calls.retain(|_, (at, _)| *at < first);
        for (message, at) in self.added.iter().zip(first..) {
            self.messages.insert(message.id.clone(), at);
            self.calls.extend(call_positions(message, at));
        }
    }

    /// The message with this id, added if there is none.
    fn open(&mut self, id: &str, role: Role, marks: Marks<'_>) -> &mut Message {
        let next = self.history.len() + self.added.len();
        let at = *self.messages.entry(id.to_owned()).or_insert(next);
        if at == next {
            self.added
                .push(Message { subagent_run_id: marks.subagent.map(str::to_owned), ..Message::new(id, role, None) });
        }
        let message = self.at_mut(at);
        merge_metadata(&mut message.extra, marks.extra);
        message
    }

    pub fn message_mut(&mut self, id: &str) -> Option<&mut Message> {
        Some(self.at_mut(*self.messages.get(id)?))
    }

    pub fn call_mut(&mut self, id: &str) -> Option<&mut ToolCall> {
        let &(at, nth) = self.calls.get(id)?;
        self.at_mut(at).tool_calls.get_mut(nth)
    }

    fn at(&self, at: usize) -> Option<&Message> {
        match at.checked_sub(self.history.len()) {
            Some(at) => self.added.get(at),
            None => self.revised.get(&at).or(self.history.get(at)),
        }
    }

    /// `at` comes from one of the position maps.
    fn at_mut(&mut self, at: usize) -> &mut Message {
        match at.checked_sub(self.history.len()) {
            Some(at) => &mut self.added[at],
            None => self.revised.entry(at).or_insert_with(|| self.history[at].clone()),
        }
    }
}

fn call_positions(message: &Message, at: usize) -> impl Iterator<Item = (String, (usize, usize))> {
    message.tool_calls.iter().enumerate().map(move |(nth, call)| (call.id.clone(), (at, nth)))
}

/// Metadata adds up over an item's events, key by key, and the last value of a key wins.
pub(super) fn merge_metadata(members: &mut Extra, newer: Option<&Extra>) {
    let Some(Value::Object(newer)) = newer.and_then(|newer| newer.get("metadata")) else { return };
    match members.get_mut("metadata") {
        Some(Value::Object(metadata)) => metadata.extend(newer.clone()),
        _ => drop(members.insert("metadata".to_owned(), newer.clone().into())),
    }
}

/// The type describes one encrypted value, so a new value that has none removes the old one's.
pub(super) fn copy_encrypted_value_type(members: &mut Extra, newer: Option<&Extra>) {
    const TYPE: &str = "encryptedValueType";
    match newer.and_then(|newer| newer.get(TYPE)) {
        Some(kind) => members.insert(TYPE.to_owned(), kind.clone()),
        None => members.shift_remove(TYPE),
    };
}
