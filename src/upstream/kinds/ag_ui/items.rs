//! Text, reasoning and tool calls, in their bracketed, chunked and retired forms.

use std::collections::{HashMap, HashSet};

use serde::de::IgnoredAny;
use serde_json::Value;

use super::brackets::{Brackets, Scope};
use super::event::{Event, Family};
use super::lanes::Lanes;
use crate::agui::{Content, Entity, Message, Role, ToolCall, Update, mint_id, parse_content};
use crate::upstream::{Sink, UpstreamError};

#[derive(Default)]
pub struct Items {
    lanes: Lanes,
    pub brackets: Brackets,
    /// The owner of each reasoning message, which opens only when it has content.
    reasoning: HashMap<String, Option<String>>,
    open_calls: HashSet<String>,
    /// Whether the events are those of an earlier run, whose items the thread may have already.
    pub replaying: bool,
    /// The keys of such items.
    replayed: HashSet<String>,
    /// Calls whose result so far is the user's leave to run them. Agno streams them again, with the real one.
    pub confirmed: HashSet<String>,
}

type Step = Result<(), UpstreamError>;

impl Items {
    pub fn start(&mut self, family: Family, event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
        let key = event.id(family).map_or_else(mint_id, |id| id.to_string());
        self.brackets.start(family, &key, out);
        self.open(family, key, event, out)
    }

    pub fn content(&mut self, family: Family, event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
        let id = event.id(family);
        let lane = self.lanes.get(event.owner.as_deref());
        let key = id.as_deref().unwrap_or(lane.latest(family));
        match family {
            _ if lane.chunked.is_some() => {}
            Family::Text | Family::Reasoning => self.brackets.go_on(family, key, out),
            Family::Call if self.open_calls.contains(key) && !self.brackets.is_open(family, key) => out.count_repair(),
            Family::Call => {}
        }
        let delta = &*event.text_delta()?;
        let update = match family {
            _ if self.replaying && self.replayed.contains(key) => return Ok(()),
            Family::Call if self.confirmed.contains(key) => return Ok(()),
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
        Ok(event.push(update, out)?)
    }

    pub fn end(&mut self, family: Family, event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
        let id = event.id(family);
        let key = &id.as_deref().unwrap_or(self.lanes.get(event.owner.as_deref()).latest(family)).to_owned();
        self.brackets.end(family, key, out);
        self.end_item(family, key, event, out)
    }

    pub fn start_reasoning(&mut self, event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
        self.brackets.scope(Scope::Reasoning, true, None, &event.id(Family::Reasoning).unwrap_or_default(), out);
        Ok(())
    }

    /// The end of a span of reasoning ends its message too, if nothing else has.
    pub fn end_reasoning(&mut self, event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
        let id = event.id(Family::Reasoning);
        self.brackets.scope(Scope::Reasoning, false, None, id.as_deref().unwrap_or_default(), out);
        let latest = self.lanes.get(event.owner.as_deref()).latest(Family::Reasoning);
        self.end_item(Family::Reasoning, &String::from(id.as_deref().unwrap_or(latest)), event, out)
    }

    fn end_item(&mut self, family: Family, key: &str, event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
        match self.close(family, key, out) {
            Some(update) => event.push(update, out)?,
            // The call stays open, and the event's metadata goes with it.
            None if self.open_calls.contains(key) => event.push(Update::ToolArgs { key, delta: "" }, out)?,
            None => {}
        }
        Ok(())
    }

    pub fn chunk(&mut self, family: Family, event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
        let id = event.id(family);
        if event.owner.is_none() {
            event.inherit_owner(self.lanes.owner_of_chunk(family, id.as_deref())?);
        }
        let open_lane = self.lanes.get_mut(event.owner.as_deref());
        if !open_lane.as_ref().is_some_and(|lane| lane.is_continued_by(family, id.as_deref())) {
            let latest = open_lane.as_ref().map(|lane| lane.latest(family)).filter(|key| !key.is_empty());
            let key = id.as_deref().or(latest).map_or_else(mint_id, str::to_owned);
            self.end_chunks(event.owner.as_deref(), out)?;
            self.open(family, key, event, out)?;
            self.lanes.open(event.owner.as_deref()).chunked = Some(family);
        }
        for repeated in ["role", "name", "toolCallName", "parentMessageId"] {
            event.fields.remove(repeated);
        }
        self.content(family, event, out)
    }

    /// Ends the item that `owner` has been sending in chunks.
    pub fn end_chunks(&mut self, owner: Option<&str>, out: &mut Sink<'_>) -> Step {
        let Some(lane) = self.lanes.get_mut(owner) else { return Ok(()) };
        let Some(family) = lane.chunked.take() else { return Ok(()) };
        let key = lane.latest(family).to_owned();
        if let Some(update) = self.close(family, &key, out) {
            out.push(update)?;
        }
        Ok(())
    }

    /// The sequencer closes what the subagent has left open.
    pub fn end_subagent(&mut self, id: &str) {
        self.lanes.close(id);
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
        if self.brackets.is_open(Family::Call, &call) {
            out.count_repair();
        }
        if self.confirmed.remove(&*call) {
            return Ok(out.push(Update::Rewrite(Box::new(Message::tool_result("", &*call, content))))?);
        }
        Ok(event.push(Update::ToolResult { call: &call, key: key.as_deref(), content }, out)?)
    }

    pub fn encrypted(&self, event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
        let fields = &mut event.fields;
        let (Some(key), Some(value)) = (fields.text("entityId"), fields.text("encryptedValue")) else { return Ok(()) };
        let entity = match fields.text("subtype").as_deref() {
            Some("tool-call") => Entity::ToolCall(&key),
            _ if self.reasoning.contains_key(&*key) => Entity::Reasoning(&key),
            _ => Entity::Message(&key),
        };
        Ok(event.push(Update::Encrypted { entity, value: &value }, out)?)
    }

    fn open(&mut self, family: Family, key: String, event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
        let role = event.fields.take("role").unwrap_or(Role::Assistant);
        // An item may open without any event, and its key is kept all the same.
        out.hold(key.len() + event.owner.as_ref().map_or(0, String::len));
        match family {
            _ if self.replaying && out.transcript().had_before_this_turn(&key) => {
                self.replayed.insert(key.clone());
            }
            Family::Text => {
                // Servers open a message for a turn that only makes calls, so a plain one waits for its text.
                let name = event.fields.text("name");
                if role != Role::Assistant || name.is_some() || event.is_marked() {
                    event.push(Update::TextStart { key: &key, role, name: name.as_deref() }, out)?;
                }
            }
            Family::Reasoning => {
                self.reasoning.insert(key.clone(), event.owner.clone());
                event.push(Update::Reasoning { key: &key, delta: "" }, out)?;
            }
            Family::Call if self.confirmed.contains(&key) => {}
            Family::Call => {
                let (name, parent) = (event.fields.text("toolCallName"), event.fields.text("parentMessageId"));
                if unanswered(&key, out).is_none() && self.open_calls.insert(key.clone()) {
                    let (name, parent) =
                        (name.as_deref().unwrap_or_default(), parent.as_deref().filter(|id| !id.is_empty()));
                    event.push(Update::ToolCall { key: &key, name, parent }, out)?;
                }
            }
        }
        self.lanes.open(event.owner.as_deref()).set_latest(family, key);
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
