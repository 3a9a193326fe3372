//! What an event brings besides text and calls: state, artifacts, other parts, and a workflow's output.

use serde_json::{Map, Value, json};

use super::event::{Actions, Event, Part};
use crate::agui::{Role, Update, Violation, mint_id};
use crate::upstream::kinds::graph::standard_base64;
use crate::upstream::kinds::lenient::Text;
use crate::upstream::{Sink, UpstreamError};

/// Parts that AG-UI has no event for.
pub fn other_part(part: &Part<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
    let mut inline_data = part.inline_data.clone();
    if let Some(Value::String(data)) = inline_data.as_mut().and_then(|inline| inline.get_mut("data")) {
        *data = standard_base64(data);
    }
    let members = [
        ("inlineData", &inline_data),
        ("fileData", &part.file_data),
        ("executableCode", &part.executable_code),
        ("codeExecutionResult", &part.code_execution_result),
    ];
    let mut present = members.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
    present.try_for_each(|(name, value)| out.push(Update::Custom { name: "adk.part", value: &json!({name: value}) }))
}

pub fn apply(actions: Actions, out: &mut Sink<'_>) -> Result<(), Violation> {
    change_state(actions.state_delta.unwrap_or_default(), out)?;
    match actions.artifact_delta.filter(|versions| !versions.is_empty()) {
        Some(versions) => out.push(Update::Custom { name: "adk.artifacts", value: &Value::Object(versions) }),
        None => Ok(()),
    }
}

pub fn change_state(mut keys: Map<String, Value>, out: &mut Sink<'_>) -> Result<(), Violation> {
    // All users share the `app:` keys, so one user's run could show another's data.
    keys.retain(|key, _| !key.starts_with("app:") && !key.starts_with("temp:"));
    if keys.is_empty() { Ok(()) } else { out.push(Update::StateKeys(keys)) }
}

/// The app's output is the run's result. A chat shows no result, so it is a message too, unless it has been said.
pub fn final_output(event: &Event<'_>, out: &mut Sink<'_>) -> Result<(), UpstreamError> {
    let Some(output) = event.output else { return Ok(()) };
    out.push(Update::Result(serde_json::from_str(output.get())?))?;
    let text = Text::or_json(Some(output));
    let last_reply = out.transcript().this_turn().iter().rfind(|message| message.role == Role::Assistant);
    let has_words = event.parts().iter().any(|part| !part.text.is_empty());
    if !has_words && last_reply.is_none_or(|reply| reply.text().trim() != text.trim()) {
        let key = &mint_id();
        out.push(Update::Text { key, delta: &text })?;
        out.push(Update::TextEnd { key })?;
    }
    Ok(())
}
