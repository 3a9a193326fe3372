//! `RunAgentInput`, read from a request body.

mod body;
mod fields;
mod messages;

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::body::{BodyText, RunBody, StatePlace};
pub use self::fields::InvalidInput;
use self::fields::{Fields, Parsed, required};
pub use self::messages::{parse_content, parse_message};
use super::Schema;
use super::{Contract, Extra, Message, State, json as measure, mint_id};

const MAX_TOOLS: usize = 64;
const MAX_TOOL_NAME: usize = 64;
const MAX_TOOL_DESCRIPTION: usize = 4096;
const MAX_TOOL_SCHEMA: usize = 16 * 1024;

#[derive(Clone, Copy, Debug)]
pub struct InputLimits {
    pub json_depth: usize,
    pub id_length: usize,
    pub messages: usize,
}

#[derive(Debug, Default)]
pub struct RunInput {
    pub thread_id: String,
    pub run_id: String,
    /// Whether the client declared a protocol version.
    pub versioned: bool,
    /// A message that came without an id has an empty one here.
    pub messages: Vec<Message>,
    /// `None` if absent or an empty object.
    pub state: Option<State>,
    pub tools: Vec<Tool>,
    pub context: Vec<ContextEntry>,
    pub forwarded_props: Option<Value>,
    pub resume: Vec<ResumeEntry>,
    /// `parentRunId`, and members that this version of the protocol does not define.
    pub extra: Extra,
    /// How many content parts were left out because this version does not define their type.
    pub unknown_parts: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// A tool that came without one has that of an empty object.
    #[schemars(with = "Value")]
    pub parameters: Schema,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContextEntry {
    pub description: String,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResumeEntry {
    pub interrupt_id: String,
    pub cancelled: bool,
    /// `null` if absent or cancelled.
    pub payload: Value,
    /// `metadata` and unknown fields.
    pub extra: Extra,
}

impl ResumeEntry {
    pub fn resolving(interrupt_id: &str, payload: Value) -> Self {
        Self { interrupt_id: interrupt_id.to_owned(), cancelled: false, payload, extra: Extra::new() }
    }
}

impl RunInput {
    pub fn parse(body: RunBody, contract: Contract, limits: InputLimits) -> Result<Self, InvalidInput> {
        body.check_depth(limits.json_depth)?;
        let mut fields = Fields::of(body.value)?;
        // If a body has two, the second must not be left for the upstream as an unknown member.
        let state = fields.take("state").map(|state| State::of(&state)).or(body.state);
        let mut id = |name| match (fields.id(name, limits.id_length)?, contract) {
            (None, Contract::Run) => Ok(mint_id()),
            (id, _) => required(name, id),
        };
        let (thread_id, run_id) = (id("threadId")?, id("runId")?);
        let parent_run_id = fields.id("parentRunId", limits.id_length)?;
        let mut unknown_parts = 0;
        let parse = |message| parse_message(message, limits.id_length, &mut unknown_parts);
        let messages = fields.list("messages", limits.messages, parse)?;
        let mut input = Self {
            thread_id,
            run_id,
            versioned: Self::is_versioned(fields.text("protocolVersion")?.as_deref())?,
            messages: required("messages", messages)?,
            state: state.filter(|state| !state.is_empty_object() && state.text() != "null"),
            tools: fields.list("tools", MAX_TOOLS, Tool::parse)?.unwrap_or_default(),
            context: fields.list("context", limits.messages, parse_context)?.unwrap_or_default(),
            forwarded_props: fields.take("forwardedProps"),
            resume: fields.list("resume", limits.messages, parse_resume)?.unwrap_or_default(),
            extra: fields.rest(),
            unknown_parts,
        };
        input.extra.extend(parent_run_id.map(|id| ("parentRunId".to_owned(), id.into())));
        unique("tools", "name", input.tools.iter().map(|tool| &tool.name))?;
        unique("resume", "interruptId", input.resume.iter().map(|entry| &entry.interrupt_id))?;
        Ok(input)
    }

    pub fn parent_run_id(&self) -> Option<&str> {
        self.extra.get("parentRunId")?.as_str()
    }

    /// A member of `forwardedProps`.
    pub fn prop(&self, name: &str) -> Option<&Value> {
        self.forwarded_props.as_ref()?.get(name).filter(|value| !value.is_null())
    }

    /// Whether a client that declares `version` takes 1.0 streams. Any later 1.x does, and the specification
    /// has a version that is no number treated like a later one.
    pub fn is_versioned(version: Option<&str>) -> Result<bool, InvalidInput> {
        match version.and_then(|version| version.trim().split('.').next()) {
            None | Some("" | "0") => Ok(false),
            Some(major) if major.parse::<u64>().is_ok_and(|major| major > 1) => {
                Err(InvalidInput::new("protocolVersion", "is not supported; this gateway speaks 1.x"))
            }
            Some(_) => Ok(true),
        }
    }
}

impl Tool {
    pub fn parse(value: Value) -> Result<Self, InvalidInput> {
        let mut fields = Fields::of(value)?;
        let name = fields.required_text("name")?;
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
        if name.is_empty() || name.len() > MAX_TOOL_NAME || !name.bytes().all(allowed) {
            return Err(InvalidInput::new("name", format!("must be 1 to {MAX_TOOL_NAME} letters, digits, _ or -")));
        }
        let description = fields.text("description")?.unwrap_or_default();
        if description.chars().count() > MAX_TOOL_DESCRIPTION {
            return Err(InvalidInput::new("description", format!("is longer than {MAX_TOOL_DESCRIPTION} characters")));
        }
        let parameters = match fields.take("parameters") {
            None => json!({"type": "object", "properties": {}}),
            Some(schema @ Value::Object(_)) if measure::size_within(&schema, MAX_TOOL_SCHEMA).is_some() => schema,
            Some(Value::Object(_)) => return Err(InvalidInput::new("parameters", "is larger than 16 KB as JSON")),
            Some(_) => return Err(InvalidInput::new("parameters", "must be a JSON Schema object")),
        };
        Ok(Self { name, description, parameters: parameters.into(), extra: fields.rest() })
    }
}

fn parse_context(value: Value) -> Parsed<ContextEntry> {
    let mut fields = Fields::of(value)?;
    let value = match fields.take("value") {
        None => String::new(),
        Some(Value::String(text)) => text,
        Some(other) => other.to_string(),
    };
    Ok(ContextEntry { description: fields.text("description")?.unwrap_or_default(), value })
}

fn parse_resume(value: Value) -> Parsed<ResumeEntry> {
    let mut fields = Fields::of(value)?;
    let interrupt_id = fields.required_text("interruptId")?;
    let cancelled = match fields.keyword("status")?.as_str() {
        "resolved" => false,
        "cancelled" => true,
        _ => return Err(InvalidInput::new("status", "must be resolved or cancelled")),
    };
    let payload = fields.take("payload").filter(|_| !cancelled).unwrap_or_default();
    Ok(ResumeEntry { interrupt_id, cancelled, payload, extra: fields.rest() })
}

fn unique<'a>(list: &str, member: &str, mut values: impl Iterator<Item = &'a String>) -> Parsed<()> {
    let mut seen = HashSet::new();
    match values.position(|value| !seen.insert(value)) {
        Some(at) => Err(InvalidInput::new(format!("{list}[{at}].{member}"), "repeats an earlier one")),
        None => Ok(()),
    }
}
