//! Text, reasoning and tool calls, in their bracketed, chunked and retired forms.

use std::collections::{HashMap, HashSet};

use serde::de::IgnoredAny;
use serde_json::Value;

use super::decode::Event;
use crate::agui::{Content, Entity, Role, ToolCall, Update, Violation, mint_id, parse_content};
use crate::upstream::Sink;
use crate::upstream::kinds::graph::lenient;
use crate::upstream::kinds::lenient::Text;

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Text,
    Reasoning,
    Call,
}

#[derive(Default)]
pub struct Items {
    /// The key of each family's latest item, which an event without an id continues.
    latest: [String; 3],
    /// The family whose latest item came in chunks. Nothing ends such an item but another event.
    chunked: Option<Family>,
    /// The owner of each reasoning message, which opens only when it has content.
    reasoning: HashMap<String, Option<String>>,
    open_calls: HashSet<String>,
}

type Step = Result<(), Violation>;

impl Items {
    pub fn start(&mut self, family: Family, event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
        let key = event.id(family).map_or_else(mint_id, |id| id.to_string());
        self.open(family, key, event, out)
    }

    pub fn content(&mut self, family: Family, event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
        let (id, delta) = (event.id(family), event.delta.and_then(lenient::<Text<'_>>).unwrap_or_default());
        let (key, delta) = (id.as_deref().unwrap_or(&self.latest[family as usize]), &*delta);
        let update = match family {
            Family::Text => Update::Text { key, delta },
            Family::Reasoning => {
                event.inherit_owner(self.reasoning.get(key).and_then(Option::as_deref));
                Update::Reasoning { key, delta }
            }
            // The call has its whole arguments, so these are a repeat.
            Family::Call if !self.open_calls.contains(key) && unanswered(key, out).is_some() => {
                out.count_repair();
                return Ok(());
            }
            Family::Call => Update::ToolArgs { key, delta },
        };
        event.push(update, out)
    }

    pub fn end(&mut self, family: Family, event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
        let key = event.id(family).map_or_else(|| self.latest[family as usize].clone(), |id| id.to_string());
        self.close(family, &key, out).map_or(Ok(()), |update| event.push(update, out))
    }

    pub fn chunk(&mut self, family: Family, event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
        let id = event.id(family);
        let latest = &self.latest[family as usize];
        if self.chunked != Some(family) || id.as_deref().is_some_and(|id| id != latest) {
            let key = id.as_deref().or(Some(latest.as_str()).filter(|key| !key.is_empty()));
            let key = key.map_or_else(mint_id, str::to_owned);
            self.end_chunks(out)?;
            self.open(family, key, event, out)?;
            self.chunked = Some(family);
        }
        for repeated in ["role", "name", "toolCallName", "parentMessageId"] {
            event.fields.remove(repeated);
        }
        self.content(family, event, out)
    }

    pub fn end_chunks(&mut self, out: &mut Sink<'_>) -> Step {
        let Some(family) = self.chunked.take() else { return Ok(()) };
        let key = self.latest[family as usize].clone();
        self.close(family, &key, out).map_or(Ok(()), |update| out.push(update))
    }

    pub fn result(&mut self, event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
        let (call, key) = (event.id(Family::Call).unwrap_or_default(), event.fields.text("messageId"));
        let content = match event.fields.take::<Value>("content") {
            None => Content::Text(String::new()),
            Some(Value::String(text)) => Content::Text(text),
            Some(value) => {
                let parts = parse_content(value.clone()).ok().filter(|content| *content != Content::Parts(Vec::new()));
                parts.unwrap_or_else(|| Content::Text(value.to_string()))
            }
        };
        event.fields.remove("role");
        self.open_calls.remove(&*call);
        event.push(Update::ToolResult { call: &call, key: key.as_deref(), content }, out)
    }

    pub fn encrypted(&self, event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
        let fields = &mut event.fields;
        let (Some(key), Some(value)) = (fields.text("entityId"), fields.text("encryptedValue")) else { return Ok(()) };
        let entity = match fields.text("subtype").as_deref() {
            Some("tool-call") => Entity::ToolCall(&key),
            _ if self.reasoning.contains_key(&*key) => Entity::Reasoning(&key),
            _ => Entity::Message(&key),
        };
        event.push(Update::Encrypted { entity, value: &value }, out)
    }

    fn open(&mut self, family: Family, key: String, event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
        let role = event.fields.take("role").unwrap_or(Role::Assistant);
        match family {
            Family::Text => {
                // Servers open a message for a turn that only makes calls, so a plain one waits for its text.
                let name = event.fields.text("name");
                if role != Role::Assistant || name.is_some() || event.is_marked() {
                    event.push(Update::TextStart { key: &key, role, name: name.as_deref() }, out)?;
                }
            }
            Family::Reasoning => drop(self.reasoning.insert(key.clone(), event.owner().map(str::to_owned))),
            Family::Call => {
                let (name, parent) = (event.fields.text("toolCallName"), event.fields.text("parentMessageId"));
                if unanswered(&key, out).is_none() && self.open_calls.insert(key.clone()) {
                    let (name, parent) =
                        (name.as_deref().unwrap_or_default(), parent.as_deref().filter(|id| !id.is_empty()));
                    event.push(Update::ToolCall { key: &key, name, parent }, out)?;
                }
            }
        }
        self.latest[family as usize] = key;
        Ok(())
    }

    /// The update that ends an item. A call whose arguments are not whole stays open until its result or the run's
    /// end, because servers end a call when the next one starts and then go on with its arguments.
    fn close<'k>(&mut self, family: Family, key: &'k str, out: &Sink<'_>) -> Option<Update<'k>> {
        match family {
            Family::Text => Some(Update::TextEnd { key }),
            Family::Reasoning => Some(Update::ReasoningEnd { key }),
            Family::Call => {
                serde_json::from_str::<IgnoredAny>(&unanswered(key, out)?.function.arguments).ok()?;
                self.open_calls.remove(key);
                Some(Update::ToolCallEnd { key })
            }
        }
    }
}

/// This run's call with that key, if it has no result.
fn unanswered<'s>(key: &str, out: &'s Sink<'_>) -> Option<&'s ToolCall> {
    let id = out.renamed_calls().get(key).map_or(key, String::as_str);
    out.transcript().unanswered_call(id)
}
