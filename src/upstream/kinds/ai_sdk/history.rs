//! The thread as UI messages. All that answers one user message is one assistant message, in steps.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::approval;
use super::notes::{Notes, ToolOutcome};
use crate::agui::{Answer, Content, Media, Message, Part, Role, Source, ToolCall};

/// The SDK refuses a history in which a call has no result.
const NO_RESULT: &str = "The tool gave no result.";

pub fn ui_messages(history: &[Message], resume: &[Answer]) -> Vec<Value> {
    let is_callers = |message: &Message| message.role == Role::User || message.role.instructs();
    let mut results = results_by_position(history);
    let mut messages = Vec::new();
    let mut answer = AssistantMessage::default();
    for (at, message) in history.iter().enumerate() {
        if is_callers(message) {
            messages.extend(std::mem::take(&mut answer).finish());
            let role = if message.role == Role::User { "user" } else { "system" };
            messages.push(json!({"id": message.id, "role": role, "parts": callers_parts(message)}));
            continue;
        }
        answer.add(message);
        for call in &message.tool_calls {
            let decision = resume.iter().find(|answer| answer.interrupt.tool_call_id.as_ref() == Some(&call.id));
            answer.parts.push(tool_part(call, results.remove(&(at, &call.id)), decision));
        }
    }
    messages.extend(answer.finish());
    messages
}

/// Each call's result, by the position of its message and its id. A route may use an id again in a later turn.
fn results_by_position(history: &[Message]) -> HashMap<(usize, &String), &Message> {
    let (mut made_at, mut results) = (HashMap::new(), HashMap::new());
    for (at, message) in history.iter().enumerate() {
        made_at.extend(message.tool_calls.iter().map(|call| (&call.id, at)));
        if let Some(call) = &message.tool_call_id
            && let Some(&at) = made_at.get(call)
        {
            results.entry((at, call)).or_insert(message);
        }
    }
    results
}

#[derive(Default)]
struct AssistantMessage<'a> {
    id: Option<&'a str>,
    parts: Vec<Value>,
    metadata: Value,
    /// Until a call is made. What follows one has seen its result, and so is another step.
    is_in_step: bool,
}

impl<'a> AssistantMessage<'a> {
    /// Adds all of `message` but its calls.
    fn add(&mut self, message: &'a Message) {
        let part = match (message.role, &message.content) {
            (Role::Tool, _) => return,
            (Role::Activity, Some(Content::Activity(content))) => {
                activity_part(message.activity_type.as_deref(), content)
            }
            (Role::Reasoning, _) => Some(text_part("reasoning", message)),
            _ => (!message.text().is_empty()).then(|| text_part("text", message)),
        };
        if part.is_none() && message.tool_calls.is_empty() {
            return;
        }
        if message.role != Role::Activity {
            self.id.get_or_insert(&message.id);
            if !self.is_in_step {
                self.parts.push(json!({"type": "step-start"}));
            }
            self.is_in_step = message.tool_calls.is_empty();
        }
        self.parts.extend(part);
        let notes = Notes::of(message.encrypted_value.as_deref());
        self.parts.extend(notes.sources);
        if !notes.metadata.is_null() {
            json_patch::merge(&mut self.metadata, &notes.metadata);
        }
    }

    fn finish(self) -> Option<Value> {
        let id = self.id.map_or_else(crate::agui::mint_id, str::to_owned);
        let mut message =
            (!self.parts.is_empty()).then(|| json!({"id": id, "role": "assistant", "parts": self.parts}))?;
        if !self.metadata.is_null() {
            message["metadata"] = self.metadata;
        }
        Some(message)
    }
}

fn text_part(kind: &str, message: &Message) -> Value {
    let mut part = Notes::of(message.encrypted_value.as_deref()).members;
    part.extend([("type", json!(kind)), ("text", json!(message.text())), ("state", json!("done"))].map(named));
    part.into()
}

fn activity_part(activity_type: Option<&str>, content: &Value) -> Option<Value> {
    match activity_type? {
        "media" => Some(file_part(serde_json::from_value::<Part>(content.clone()).ok()?.media()?.1)),
        kind if kind == "custom" || kind.starts_with("data-") => {
            let mut part = content.as_object()?.clone();
            part.insert("type".to_owned(), kind.into());
            Some(part.into())
        }
        _ => None,
    }
}

fn tool_part(call: &ToolCall, result: Option<&Message>, decision: Option<&Answer>) -> Value {
    let Notes { members: mut part, is_dynamic, outcome, .. } = Notes::of(call.encrypted_value.as_deref());
    let (name, arguments) = (&call.function.name, &call.function.arguments);
    if is_dynamic {
        part.extend([("type", json!("dynamic-tool")), ("toolName", json!(name))].map(named));
    } else {
        part.insert("type".to_owned(), format!("tool-{name}").into());
    }
    let input = serde_json::from_str(arguments).unwrap_or_else(|_| json!(arguments));
    part.extend([("toolCallId", json!(call.id)), ("input", input)].map(named));

    let text = result.map(Message::text).unwrap_or_default();
    let (state, member) = match (result, decision, outcome) {
        (None, Some(answer), _) => ("approval-responded", Some(("approval", approval::answered(answer)))),
        (None, None, _) => ("output-error", Some(("errorText", json!(NO_RESULT)))),
        (Some(Message { error: Some(error), .. }), ..) => ("output-error", Some(("errorText", json!(error)))),
        (_, _, Some(ToolOutcome::Denied)) => ("output-denied", None),
        (_, _, Some(ToolOutcome::Error)) => ("output-error", Some(("errorText", json!(text)))),
        (_, _, Some(ToolOutcome::Text)) => ("output-available", Some(("output", json!(text)))),
        (_, _, None) => {
            ("output-available", Some(("output", serde_json::from_str(&text).unwrap_or_else(|_| json!(text)))))
        }
    };
    part.extend([("state", json!(state))].into_iter().chain(member).map(named));
    part.into()
}

fn callers_parts(message: &Message) -> Vec<Value> {
    let text_part = |text: &str| json!({"type": "text", "text": text});
    if message.parts().is_empty() {
        return vec![text_part(&message.text())];
    }
    let parts = message.parts().iter();
    parts.filter_map(|part| part.media().map(|(_, media)| file_part(media)).or(part.text().map(text_part))).collect()
}

fn file_part(media: &Media) -> Value {
    let url = match &media.source {
        Source::Data { value, mime_type } => format!("data:{mime_type};base64,{value}"),
        located => located.value().to_owned(),
    };
    let media_type = media.source.mime_type().unwrap_or("application/octet-stream");
    let mut part = json!({"type": "file", "mediaType": media_type, "url": url});
    if let Some(filename) = media.filename() {
        part["filename"] = filename.into();
    }
    part
}

fn named((name, value): (&str, Value)) -> (String, Value) {
    (name.to_owned(), value)
}
