//! What a part has besides what AG-UI can hold. It travels as the encrypted value of its message or call, and goes
//! back to the route with the history: providers refuse reasoning without its signature, for one.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agui::{Entity, Role, Update, Violation};
use crate::upstream::Sink;

/// Tells these values from another kind's.
const PREFIX: &str = "ai-sdk:";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// Members of the part that go back as they came, such as `providerMetadata`.
    #[serde(skip_serializing_if = "serde_json::Map::is_empty")]
    pub members: serde_json::Map<String, Value>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_dynamic: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<ToolOutcome>,
    /// The `metadata` and the source parts of the whole UI message, which a route that saves the chat would lose.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub metadata: Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<Value>,
}

/// How to read a call's result, where its text alone would mislead.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolOutcome {
    /// A string that happens to be JSON.
    Text,
    Error,
    Denied,
}

impl Notes {
    pub fn of(encrypted_value: Option<&str>) -> Self {
        encrypted_value.and_then(|text| serde_json::from_str(text.strip_prefix(PREFIX)?).ok()).unwrap_or_default()
    }

    /// Takes the member `from` of a chunk as the part's member `to`.
    pub fn copy(&mut self, chunk: &Value, from: &str, to: &str) {
        if !chunk[from].is_null() {
            self.members.insert(to.to_owned(), chunk[from].clone());
        }
    }

    pub fn attach_to(&self, entity: Entity<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        if *self == Self::default() {
            return Ok(());
        }
        out.push(Update::Encrypted { entity, value: &format!("{PREFIX}{}", serde_json::json!(self)) })
    }
}

/// Adds them to the notes of the turn's last reply.
pub fn keep_with_answer(metadata: &Value, sources: Vec<Value>, out: &mut Sink<'_>) -> Result<(), Violation> {
    if metadata.is_null() && sources.is_empty() {
        return Ok(());
    }
    out.flush()?;
    let Some(reply) = out.transcript().this_turn().iter().rfind(|message| message.role == Role::Assistant) else {
        return Ok(());
    };
    let notes = Notes { metadata: metadata.clone(), sources, ..Notes::of(reply.encrypted_value.as_deref()) };
    notes.attach_to(Entity::Message(&reply.id.clone()), out)
}
