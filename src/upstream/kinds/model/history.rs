//! Repairs a conversation so that strict providers accept it. Only the copy that goes upstream is changed.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::LazyLock;

use serde_json::value::RawValue;

use super::envelope::marks_provider_call;
use super::recovery::digest;
use super::{Concession, Concessions};
use crate::agui::{Content, Message, Role, ToolCall};

const MAX_TOOL_NAME: usize = 64;
const SHORT_ID: usize = 9;

pub enum Turn<'a> {
    User(&'a Message),
    Assistant(AssistantTurn<'a>),
}

impl<'a> Turn<'a> {
    pub fn user_message(&self) -> Option<&'a Message> {
        match self {
            Self::User(message) => Some(message),
            Self::Assistant(_) => None,
        }
    }
}

/// What the model said in one go. It has text or a client call and does not end in reasoning, unless it is unfinished.
#[derive(Default)]
pub struct AssistantTurn<'a> {
    pub items: Vec<Item<'a>>,
}

pub enum Item<'a> {
    Reasoning(&'a Message),
    /// Never blank.
    Text(&'a Message),
    Call(ClientCall<'a>),
    /// A call that the provider ran. Its result is not part of the conversation.
    ProviderCall(&'a ToolCall),
}

pub struct ClientCall<'a> {
    /// Unique in the conversation.
    pub id: Cow<'a, str>,
    pub call: &'a ToolCall,
    /// The message that made the call.
    pub parent: &'a Message,
    result: Option<&'a Message>,
}

impl<'a> ClientCall<'a> {
    /// The name in the form that providers insist on. A model may have made up any name at all.
    pub fn name(&self) -> Cow<'a, str> {
        let name = self.call.function.name.as_str();
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        match name.len() {
            0 => "unnamed".into(),
            ..=MAX_TOOL_NAME if name.chars().all(allowed) => name.into(),
            _ => name.chars().take(MAX_TOOL_NAME).map(|c| if allowed(c) { c } else { '_' }).collect(),
        }
    }

    /// The arguments, unless they are cut short or no object. `{}` then has to stand in.
    pub fn arguments(&self) -> Option<&'a RawValue> {
        serde_json::from_str(&self.call.function.arguments).ok().filter(|json: &&RawValue| json.get().starts_with('{'))
    }

    pub fn arguments_text(&self) -> &'a str {
        self.arguments().map_or("{}", RawValue::get)
    }

    pub fn result(&self) -> Cow<'a, Message> {
        self.result.map_or_else(|| Cow::Owned(Message::not_run(&self.id)), Cow::Borrowed)
    }
}

impl<'a> AssistantTurn<'a> {
    pub fn calls(&self) -> impl Iterator<Item = &ClientCall<'a>> {
        self.items.iter().filter_map(|item| match item {
            Item::Call(call) => Some(call),
            _ => None,
        })
    }

    /// Drops reasoning that led to nothing, and says whether anything is left to send.
    fn settle(&mut self) -> bool {
        let spoken = self.items.iter().rposition(|item| matches!(item, Item::Text(_) | Item::Call(_)));
        self.items.truncate(spoken.map_or(0, |last| last + 1));
        spoken.is_some()
    }
}

/// Turns in which every call has exactly one result. They end with the model's own words only if it `continues` them.
pub(super) fn repair<'a>(history: &'a [Cow<'a, Message>], continues: bool, concessions: &Concessions) -> Vec<Turn<'a>> {
    static OPENING: LazyLock<Message> =
        LazyLock::new(|| Message::new("", Role::User, Some(Content::Text("(start of the conversation)".to_owned()))));
    let mut repair = Repair { short_ids: concessions.contains(&Concession::ShortCallIds), ..Repair::default() };
    for message in history {
        match message.role {
            Role::User => {
                repair.end_assistant_turn();
                repair.turns.push(Turn::User(message));
            }
            Role::Reasoning => repair.speaking.items.push(Item::Reasoning(message)),
            Role::Assistant => repair.add_assistant(message),
            Role::Tool => repair.add_result(message),
            Role::System | Role::Developer | Role::Activity => {}
        }
    }
    if repair.speaking.calls().next().is_some() {
        repair.end_assistant_turn();
    } else if continues && !repair.speaking.items.is_empty() {
        repair.turns.push(Turn::Assistant(repair.speaking));
    }
    if concessions.contains(&Concession::AlternateRoles) && matches!(repair.turns.first(), Some(Turn::Assistant(_))) {
        repair.turns.insert(0, Turn::User(&OPENING));
    }
    repair.turns
}

#[derive(Default)]
struct Repair<'a> {
    turns: Vec<Turn<'a>>,
    /// The turn after `turns`, while assistant messages follow one another.
    speaking: AssistantTurn<'a>,
    /// The turn and item of the newest call with each id.
    places: HashMap<&'a str, (usize, usize)>,
    renamed: usize,
    short_ids: bool,
}

impl<'a> Repair<'a> {
    fn add_assistant(&mut self, message: &'a Message) {
        if !message.text().trim().is_empty() {
            self.speaking.items.push(Item::Text(message));
        }
        for call in &message.tool_calls {
            if marks_provider_call(&call.encrypted_value) {
                self.speaking.items.push(Item::ProviderCall(call));
                continue;
            }
            let place = (self.turns.len(), self.speaking.items.len());
            let id = if self.places.insert(&call.id, place).is_some() || call.id.is_empty() {
                self.renamed += 1;
                format!("again{:04}", self.renamed).into()
            } else if self.short_ids && !is_short_id(&call.id) {
                digest(&call.id)[..SHORT_ID].to_owned().into()
            } else {
                call.id.as_str().into()
            };
            self.speaking.items.push(Item::Call(ClientCall { id, call, parent: message, result: None }));
        }
    }

    fn add_result(&mut self, message: &'a Message) {
        let Some(&(turn, item)) = message.tool_call_id.as_deref().and_then(|id| self.places.get(id)) else { return };
        if turn == self.turns.len() {
            self.end_assistant_turn();
        }
        if let Some(Turn::Assistant(turn)) = self.turns.get_mut(turn)
            && let Some(Item::Call(call)) = turn.items.get_mut(item)
        {
            call.result.get_or_insert(message);
        }
    }

    fn end_assistant_turn(&mut self) {
        let mut turn = std::mem::take(&mut self.speaking);
        if turn.settle() {
            self.turns.push(Turn::Assistant(turn));
        }
    }
}

fn is_short_id(id: &str) -> bool {
    id.len() == SHORT_ID && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
}
