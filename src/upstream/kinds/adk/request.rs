//! What is sent to ADK. Its session holds the history, so a run carries only what is new.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::pause;
use crate::agui::{Media, Message, Role, Source, State};
use crate::upstream::Call;

/// The parts of `newMessage`.
pub fn new_parts(call: &Call<'_>) -> Vec<Value> {
    let mut parts: Vec<Value> = call.resume.iter().map(pause::answer_part).collect();
    let has_words = call.input.iter().any(|message| message.role == Role::User);
    for message in call.input {
        match message.role {
            Role::Tool => parts.extend(result_part(message, call.history, has_words)),
            _ => parts.extend(content_parts(message)),
        }
    }
    parts
}

/// The conversation before this run's input, to seed a session with. Tool calls are left out.
pub fn earlier_events(call: &Call<'_>, app: &str) -> Vec<Value> {
    let unsent: HashSet<&str> = call.input.iter().map(|message| message.id.as_str()).collect();
    let event = |message: &Message| {
        let (author, role) = match message.role {
            Role::User => ("user", "user"),
            Role::Assistant => (app, "model"),
            _ => return None,
        };
        let parts = Some(content_parts(message)).filter(|parts| !parts.is_empty())?;
        Some(json!({"author": author, "invocationId": message.id, "content": {"role": role, "parts": parts}}))
    };
    call.history.iter().filter(|message| !unsent.contains(message.id.as_str())).filter_map(event).collect()
}

/// The page's state. A session cannot lose a key, so one that the page has removed becomes `null`.
pub fn state_delta(call: &Call<'_>) -> Map<String, Value> {
    let mut keys = session_keys(if call.first { call.state } else { call.client_state });
    keys.extend(call.removed_keys.iter().filter(|key| is_the_sessions(key)).map(|key| (key.clone(), Value::Null)));
    keys
}

pub fn session_keys(state: Option<&State>) -> Map<String, Value> {
    let Some(Value::Object(mut keys)) = state.map(State::to_value) else { return Map::new() };
    keys.retain(|key, _| is_the_sessions(key));
    keys
}

/// A client may not write the keys that are shared with other sessions or users.
fn is_the_sessions(key: &str) -> bool {
    !["app:", "user:", "temp:"].iter().any(|scope| key.starts_with(scope))
}

/// ADK refuses a message that has both function responses and text, so a result beside the user's words is told in text.
fn result_part(result: &Message, history: &[Message], as_text: bool) -> Option<Value> {
    let id = result.tool_call_id.as_deref()?;
    let call = history.iter().rev().flat_map(|message| &message.tool_calls).find(|call| call.id == id)?;
    let text = result.text();
    let response = match &result.error {
        Some(error) => json!({"error": error}),
        None => serde_json::from_str(&text).unwrap_or_else(|_| text.as_ref().into()),
    };
    let name = &call.function.name;
    if as_text {
        return Some(json!({"text": format!("Result of {name}: {response}")}));
    }
    Some(pause::response_part(id, name, response))
}

pub fn content_parts(message: &Message) -> Vec<Value> {
    let text_part = |text: &str| (!text.is_empty()).then(|| json!({"text": text}));
    if message.parts().is_empty() {
        return text_part(&message.text()).into_iter().collect();
    }
    let parts = message.parts().iter();
    parts
        .filter_map(|part| part.media().map(|(_, media)| media_part(media)).or_else(|| text_part(part.text()?)))
        .collect()
}

fn media_part(media: &Media) -> Value {
    match &media.source {
        Source::Data { value, mime_type } => json!({"inlineData": {"mimeType": mime_type, "data": value}}),
        located => json!({"fileData": {"mimeType": located.mime_type(), "fileUri": located.value()}}),
    }
}
