//! Which message each part of an answer becomes. The route's ids for parts repeat from step to step, so ours are used.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::notes::Notes;
use crate::agui::{Entity, MediaKind, Update, Violation, json, mint_id};
use crate::upstream::Sink;

const MAX_OPEN: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Voice {
    Text,
    Reasoning,
}

#[derive(Default)]
pub struct Parts {
    /// The route's id for the whole answer, which its first message gets so that the route sees it again.
    pub answer_id: Option<String>,
    /// Whether text, reasoning or a call has come. A data part is no message, so the id may still follow one.
    pub has_a_message: bool,
    open: Vec<OpenPart>,
    /// The message that the step's calls belong to.
    parent: Option<String>,
    /// The newest message with text.
    pub last_text: String,
    /// The key of each data part that has an id, by its type and that id.
    data_keys: HashMap<(String, String), String>,
    /// What `reset-step` would take back.
    step: Vec<Item>,
}

struct OpenPart {
    voice: Voice,
    id: String,
    key: String,
    notes: Notes,
}

enum Item {
    Message(String),
    Reasoning(String),
    Call(String),
}

impl Parts {
    /// Counts a repair for a part that starts twice, or goes on without a start.
    #[inline]
    pub fn expect(&self, voice: Voice, id: &str, to_be_open: bool, out: &mut Sink<'_>) {
        if self.open.iter().any(|part| part.voice == voice && part.id == id) != to_be_open {
            out.count_repair();
        }
    }

    #[inline]
    pub fn add(&mut self, voice: Voice, id: &str, delta: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        let key = &self.find_or_open(voice, id, out)?.key;
        out.push(if voice == Voice::Text { Update::Text { key, delta } } else { Update::Reasoning { key, delta } })
    }

    pub fn note(&mut self, voice: Voice, id: &str, chunk: &Value, out: &mut Sink<'_>) -> Result<(), Violation> {
        out.hold(json::size(&chunk["providerMetadata"]));
        self.find_or_open(voice, id, out)?.notes.copy(chunk, "providerMetadata", "providerMetadata");
        Ok(())
    }

    pub fn end(&mut self, voice: Voice, id: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        let at = self.open.iter().position(|part| part.voice == voice && part.id == id);
        at.map_or(Ok(()), |at| self.open.remove(at).close(out))
    }

    /// The answer is whole, so each part that is still open lacks its end.
    pub fn finish(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.open.iter().for_each(|_| out.count_repair());
        self.end_all(out)
    }

    pub fn end_all(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.open.drain(..).try_for_each(|part| part.close(out))
    }

    /// The key of the message that makes this call.
    pub fn parent_of(&mut self, call: &str) -> &str {
        self.step.push(Item::Call(call.to_owned()));
        self.has_a_message = true;
        self.parent.get_or_insert_with(|| self.answer_id.take().unwrap_or_else(mint_id))
    }

    pub fn start_step(&mut self) {
        self.parent = None;
        self.step.clear();
    }

    /// Takes back all of the step, and returns the ids of its calls.
    pub fn reset_step(&mut self, out: &mut Sink<'_>) -> Result<Vec<String>, Violation> {
        self.end_all(out)?;
        self.parent = None;
        let mut calls = Vec::new();
        for item in std::mem::take(&mut self.step) {
            match item {
                Item::Message(key) => {
                    self.data_keys.retain(|_, known| *known != key);
                    out.push(Update::Withdraw(Entity::Message(&key)))?;
                }
                Item::Reasoning(key) => out.push(Update::Withdraw(Entity::Reasoning(&key)))?,
                Item::Call(id) => {
                    out.push(Update::ToolCallEnd { key: &id })?;
                    out.push(Update::Withdraw(Entity::ToolCall(&id)))?;
                    calls.push(id);
                }
            }
        }
        Ok(calls)
    }

    /// A data part or a provider's own. One with the type and id of an earlier one replaces that.
    pub fn show_data(&mut self, kind: &str, chunk: Value, out: &mut Sink<'_>) -> Result<(), Violation> {
        let Value::Object(mut content) = chunk else { return Ok(()) };
        content.retain(|name, _| name != "type" && name != "transient");
        let mut new_key = || {
            let key = mint_id();
            self.step.push(Item::Message(key.clone()));
            key
        };
        let key = match content.get("id").and_then(Value::as_str) {
            Some(id) => self.data_keys.entry((kind.to_owned(), id.to_owned())).or_insert_with(new_key).clone(),
            None => new_key(),
        };
        out.push(Update::Activity { key: &key, activity_type: kind, content, replace: true })
    }

    /// Shows a generated file as the model kinds do.
    pub fn show_file(&mut self, chunk: &Value, out: &mut Sink<'_>) -> Result<(), Violation> {
        let (url, mime_type) =
            (chunk["url"].as_str().unwrap_or_default(), chunk["mediaType"].as_str().unwrap_or_default());
        let source = match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            Some((_, data)) => json!({"type": "data", "value": data, "mimeType": mime_type}),
            None if ["https://", "http://", "data:"].iter().any(|scheme| url.starts_with(scheme)) => {
                json!({"type": "url", "value": url, "mimeType": mime_type})
            }
            None => {
                out.count_repair();
                return Ok(());
            }
        };
        let kind = json!(MediaKind::of_mime_type(mime_type));
        let content = Map::from_iter([("type".to_owned(), kind), ("source".to_owned(), source)]);
        let key = mint_id();
        out.push(Update::Activity { key: &key, activity_type: "media", content, replace: true })?;
        self.step.push(Item::Message(key));
        Ok(())
    }

    #[inline]
    fn find_or_open(&mut self, voice: Voice, id: &str, out: &mut Sink<'_>) -> Result<&mut OpenPart, Violation> {
        let at = match self.open.iter().rposition(|part| part.voice == voice && part.id == id) {
            Some(at) => at,
            None if self.open.len() >= MAX_OPEN => return Err(Violation::TooManyOpen),
            None => {
                let key = self.answer_id.take().unwrap_or_else(mint_id);
                self.has_a_message = true;
                out.hold(id.len() + key.len());
                if voice == Voice::Text {
                    self.last_text.clone_from(&key);
                }
                // Calls join the text before them, and never a message that stands before this part.
                self.parent = (voice == Voice::Text).then(|| key.clone());
                self.step.push(if voice == Voice::Text {
                    Item::Message(key.clone())
                } else {
                    Item::Reasoning(key.clone())
                });
                self.open.push(OpenPart { voice, id: id.to_owned(), key, notes: Notes::default() });
                self.open.len() - 1
            }
        };
        Ok(&mut self.open[at])
    }
}

impl OpenPart {
    fn close(self, out: &mut Sink<'_>) -> Result<(), Violation> {
        let key = &self.key;
        if self.voice == Voice::Reasoning {
            self.notes.attach_to(Entity::Reasoning(key), out)?;
            return out.push(Update::ReasoningEnd { key });
        }
        if out.transcript().message(key).is_some() {
            self.notes.attach_to(Entity::Message(key), out)?;
        }
        out.push(Update::TextEnd { key })
    }
}
