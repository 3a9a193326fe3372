//! The forms in which pages take a pause, and answer it.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Dialect, Interrupt, ResumeEntry};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PauseForm {
    /// AG-UI's interrupt outcome.
    #[default]
    Outcome,
    /// The same, with the metadata that TanStack AI needs before it lets the user answer.
    BoundOutcome,
    /// A `CUSTOM` event for each interrupt and then a plain finish, as `@ag-ui/langgraph` sends them.
    CustomEvent,
}

impl Interrupt {
    /// The event of [`PauseForm::CustomEvent`]. Its value is text, which pages parse.
    pub(super) fn to_custom_event(&self, dialect: Dialect) -> Value {
        let value = match &self.value {
            Some(Value::String(text)) => text.clone(),
            Some(other) => other.to_string(),
            None => self.to_wire(dialect, None).to_string(),
        };
        json!({"type": "CUSTOM", "name": "on_interrupt", "value": value})
    }
}

/// Ties an interrupt in its wire form to the run that reports it. An upstream's own binding knows that run by
/// another id, and keeps the rest.
pub(super) fn bind(interrupt: &mut Value, run_id: &str) {
    let id = interrupt["id"].clone();
    let schema = interrupt.get("responseSchema").and_then(|schema| serde_json_canonicalizer::to_vec(schema).ok());
    let binding = &mut interrupt["metadata"]["tanstack:interruptBinding"];
    if !binding.is_object() {
        *binding = json!({"v": 1, "kind": "generic", "generation": 0});
        if let Some(schema) = schema {
            binding["responseSchemaHash"] = format!("sha256:{}", hex::encode(Sha256::digest(schema))).into();
        }
    }
    binding["interruptId"] = id;
    binding["interruptedRunId"] = run_id.into();
}

/// The answers in `forwardedProps.command.resume`: a value for a lone interrupt, or an object of values by id.
/// Only interrupts that were put to the page as `CUSTOM` events can be answered that way.
pub fn command_answers(props: Option<&Value>, open: &[Interrupt], form: PauseForm) -> Vec<ResumeEntry> {
    let Some(answer) = props.and_then(|props| props.pointer("/command/resume")) else { return Vec::new() };
    let entry = |interrupt: &Interrupt, payload: &Value| ResumeEntry::resolving(&interrupt.id, payload.clone());
    if answer.is_null() {
        return Vec::new();
    }
    // The upstream that asked this way also reads the answer, as it is.
    if let [lone @ Interrupt { by_command: true, .. }] = open {
        return vec![entry(lone, answer)];
    }
    if form != PauseForm::CustomEvent {
        return Vec::new();
    }
    // Pages send JSON as text, and graphs get it parsed.
    let parsed = answer.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    let answer = parsed.as_ref().unwrap_or(answer);
    let by_id: Vec<_> = open.iter().filter_map(|open| Some(entry(open, answer.get(&open.id)?))).collect();
    match open {
        [lone] if by_id.is_empty() => vec![entry(lone, answer)],
        // LangChain's form has a decision for each call, in order.
        [first, ..] if by_id.is_empty() && first.by_gateway && answer.get("decisions").is_some() => {
            vec![entry(first, answer)]
        }
        _ => by_id,
    }
}
