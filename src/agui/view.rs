//! What one reader may see of a thread. Stored messages, state and streamed events all pass through here.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use super::a2ui::RENDER_TOOL;
use super::event::{EntityKind, Event};
use super::{HiddenTools, Message, Role, State, Transcript};

/// An activity that shows a call's result has one of these before the call's id, and may have `-N` after it.
pub const CARD_PREFIX: &str = "a2ui-surface-";
pub const APP_PREFIX: &str = "mcp-app-";

/// The tool of each call, by the call's id.
pub type ToolsByCall = HashMap<String, String>;

/// The default one hides nothing, and is the operator's.
#[derive(Clone, Default)]
pub struct View {
    tools: HiddenTools,
    /// Calls that were hidden when they were made. They stay so, whatever the rules are now.
    stored: Arc<ToolsByCall>,
    /// Calls that the rules hide, among those that have come by. A result does not name its tool.
    seen: ToolsByCall,
    state_keys: Arc<[String]>,
    hides_all_state: bool,
}

impl View {
    /// Without `state_keys` it is not known which keys are hidden, so all are.
    pub fn new(tools: HiddenTools, stored: ToolsByCall, state_keys: Option<Arc<[String]>>) -> Self {
        let hides_all_state = state_keys.is_none();
        let state_keys = state_keys.unwrap_or_default();
        Self { tools, stored: Arc::new(stored), seen: ToolsByCall::new(), state_keys, hides_all_state }
    }

    /// The same for two views of one thread if they show the same.
    pub fn name(&self) -> String {
        format!("{:?} {:?} {}", self.tools, self.state_keys, self.hides_all_state)
    }

    #[inline]
    pub fn hides_no_call(&self) -> bool {
        self.tools.is_empty() && self.stored.is_empty()
    }

    /// Whether what it shows of a message can depend on the messages before that.
    pub fn goes_by_rules(&self) -> bool {
        !self.tools.is_empty()
    }

    /// Of a call that is stored as hidden, or has come by.
    pub fn hides_call(&self, id: &str) -> bool {
        self.tool_of_hidden(id).is_some()
    }

    /// Whether a rule hides the tool now.
    pub fn hides_tool(&self, tool: &str) -> bool {
        self.tools.contains(tool)
    }

    pub fn state(&self, state: Option<&State>) -> Option<State> {
        state.filter(|_| !self.hides_all_state).map(|state| state.without(&self.state_keys))
    }

    /// What is shown of each of a thread's messages, which are in order.
    pub fn each<'m>(&self, messages: impl IntoIterator<Item = &'m Message>) -> Vec<Option<Cow<'m, Message>>> {
        let mut view = Self { seen: ToolsByCall::new(), ..self.clone() };
        messages.into_iter().map(|message| view.next(message)).collect()
    }

    /// [`View::each`] without the gaps.
    pub fn messages<'m>(&self, messages: impl IntoIterator<Item = &'m Message>) -> Vec<Cow<'m, Message>> {
        self.each(messages).into_iter().flatten().collect()
    }

    /// What is shown of the message that follows those that have come by.
    pub fn next<'m>(&mut self, message: &'m Message) -> Option<Cow<'m, Message>> {
        if self.hides_no_call() {
            return Some(Cow::Borrowed(message));
        }
        for call in &message.tool_calls {
            self.note_call(&call.id, &call.function.name);
        }
        self.shown_part(message)
    }

    pub(super) fn state_keys(&self) -> &Arc<[String]> {
        &self.state_keys
    }

    pub(super) fn stored_calls(&self) -> impl Iterator<Item = &String> {
        self.stored.keys()
    }

    /// `transcript` does not have the event yet.
    pub(super) fn shows(&mut self, event: Event<'_>, transcript: &Transcript) -> bool {
        match event {
            Event::ToolCallStart { tool_call_id, tool_call_name, .. } => {
                self.note_call(tool_call_id, tool_call_name);
                !self.hides_call(tool_call_id)
            }
            Event::ToolCallArgs { tool_call_id, .. }
            | Event::ToolCallEnd { tool_call_id }
            | Event::ToolCallResult { tool_call_id, .. }
            | Event::ReasoningEncryptedValue { subtype: EntityKind::ToolCall, entity_id: tool_call_id, .. } => {
                !self.hides_call(tool_call_id)
            }
            Event::ReasoningEncryptedValue { entity_id, .. } => {
                transcript.message(entity_id).is_none_or(|message| self.shown_part(message).is_some())
            }
            Event::ActivitySnapshot { message_id, .. } => !self.hides_activity(message_id),
            // An upstream's own event can repeat any call.
            Event::Raw { .. } => false,
            _ => true,
        }
    }

    fn note_call(&mut self, id: &str, tool: &str) {
        if self.tools.contains(tool) {
            self.seen.insert(id.to_owned(), tool.to_owned());
        } else {
            self.seen.remove(id);
        }
    }

    fn tool_of_hidden(&self, call_id: &str) -> Option<&String> {
        self.stored.get(call_id).or(self.seen.get(call_id))
    }

    /// The card of the tool that only draws is what the model says to the user, and no result.
    pub(super) fn hides_activity(&self, id: &str) -> bool {
        let Some(call) = id.strip_prefix(CARD_PREFIX).or(id.strip_prefix(APP_PREFIX)) else { return false };
        let without_number = call.rsplit_once('-').filter(|(_, nth)| nth.parse::<usize>().is_ok());
        let tool = self.tool_of_hidden(call).or_else(|| self.tool_of_hidden(without_number?.0));
        tool.is_some_and(|tool| tool != RENDER_TOOL)
    }

    fn shown_part<'m>(&self, message: &'m Message) -> Option<Cow<'m, Message>> {
        let is_hidden_result = message.tool_call_id.as_ref().is_some_and(|call| self.hides_call(call));
        if is_hidden_result || (message.role == Role::Activity && self.hides_activity(&message.id)) {
            return None;
        }
        if !message.tool_calls.iter().any(|call| self.hides_call(&call.id)) {
            return Some(Cow::Borrowed(message));
        }
        let mut shown = message.clone();
        shown.tool_calls.retain(|call| !self.hides_call(&call.id));
        let is_empty = shown.tool_calls.is_empty() && shown.text().is_empty();
        if is_empty { None } else { Some(Cow::Owned(shown)) }
    }
}
