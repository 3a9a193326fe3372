//! The `messages` of a run's input.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::checkpoint::Checkpoint;
use super::wire::Author;
use crate::agui::{Content, MediaKind, Message, Part, Role, Source};
use crate::upstream::Call;
use crate::upstream::kinds::graph;

/// What turns the messages of `base` into the thread's, this run's input included.
pub fn for_turn(call: &Call<'_>, base: &Checkpoint) -> Vec<Value> {
    if !base.exists() {
        whole_history(call).collect()
    } else if call.rewound && (base.is_too_large || !leads_up_to_turn(base, call)) {
        std::iter::once(remove_all()).chain(whole_history(call)).collect()
    } else if base.is_too_large {
        call.retried.iter().chain(call.input).filter_map(to_langchain).collect()
    } else {
        new_messages(call, base)
    }
}

fn remove_all() -> Value {
    json!({"type": "remove", "id": "__remove_all__", "content": ""})
}

/// Whether `checkpoint` holds just the conversation that comes before this run's input.
fn leads_up_to_turn(checkpoint: &Checkpoint, call: &Call<'_>) -> bool {
    let input: HashSet<&str> = call.input.iter().map(|message| message.id.as_str()).collect();
    let earlier =
        call.history.iter().filter(|m| matches!(m.role, Role::User | Role::Assistant) && !input.contains(&*m.id));
    let saved = checkpoint.messages.iter().filter(|saved| matches!(saved.author, Author::Human | Author::Ai));
    let earlier = earlier.map(Message::text).filter(|text| !text.is_empty());
    earlier.eq(saved.map(|saved| saved.text.as_str()).filter(|text| !text.is_empty()))
}

/// A result for every call that the checkpoint leaves open, then the user messages that it lacks.
/// A message whose id it has would overwrite the saved one.
fn new_messages(call: &Call<'_>, checkpoint: &Checkpoint) -> Vec<Value> {
    let unsent = graph::unsent(call);
    let mut at_the_end = Vec::new();
    let mut in_between = Vec::new();
    for open in &checkpoint.open_calls {
        let result = unsent.iter().rfind(|message| message.tool_call_id.as_ref() == Some(&open.id));
        // Graphs act on a client's result when it is their last message, but CopilotKit's middleware drops it there.
        let can_go_last = !open.is_buried || (result.is_some() && !has_copilotkit_middleware(checkpoint));
        let Some(result) = result.map_or_else(|| to_langchain(&Message::not_run(&open.id)), |r| to_langchain(r)) else {
            continue;
        };
        if can_go_last || checkpoint.rewritable.is_none() {
            at_the_end.push(result);
        } else {
            in_between.push((open.at, result));
        }
    }
    let saved: HashSet<&str> = checkpoint.messages.iter().map(|saved| saved.id.as_str()).collect();
    let said = unsent.iter().filter(|message| message.role == Role::User && !saved.contains(&*message.id));
    at_the_end.extend(said.filter_map(|message| to_langchain(message)));

    match &checkpoint.rewritable {
        Some(saved) if !in_between.is_empty() => [with_results(saved, &in_between), at_the_end].concat(),
        _ => at_the_end,
    }
}

fn has_copilotkit_middleware(checkpoint: &Checkpoint) -> bool {
    checkpoint.values.get("copilotkit").is_some_and(|own| own.get("intercepted_tool_calls").is_some())
}

/// `saved` with each result behind the message at its position. Models refuse a result anywhere else, and the reducer
/// can put one there only by starting over.
fn with_results(saved: &[Value], results: &[(usize, Value)]) -> Vec<Value> {
    let mut messages = vec![remove_all()];
    for (at, message) in saved.iter().enumerate() {
        messages.push(with_invalid_calls_listed(message.clone()));
        messages.extend(results.iter().filter(|(call_at, _)| *call_at == at).map(|(_, result)| result.clone()));
    }
    messages
}

/// Input has no form for a call whose arguments do not parse, and its result must not be left without one.
fn with_invalid_calls_listed(mut message: Value) -> Value {
    let invalid = message.as_object_mut().and_then(|members| members.shift_remove("invalid_tool_calls"));
    if let (Some(Value::Array(invalid)), Some(Value::Array(calls))) = (invalid, message.get_mut("tool_calls")) {
        calls.extend(invalid.iter().map(|call| json!({"id": call["id"], "name": call["name"], "args": {}})));
    }
    message
}

fn whole_history(call: &Call<'_>) -> impl Iterator<Item = Value> {
    graph::paired(call.history, false).into_iter().filter_map(|message| to_langchain(&message))
}

fn to_langchain(message: &Message) -> Option<Value> {
    let (id, text) = (&message.id, message.text());
    let content = match &message.content {
        Some(Content::Parts(parts)) if message.media().next().is_some() => parts.iter().map(to_block).collect(),
        _ => json!(message.error.as_deref().filter(|_| text.is_empty()).unwrap_or(&text)),
    };
    Some(match message.role {
        Role::User => json!({"type": "human", "id": id, "content": content}),
        Role::System | Role::Developer => json!({"type": "system", "id": id, "content": content}),
        Role::Tool => {
            let status = if message.error.is_some() { "error" } else { "success" };
            json!({"type": "tool", "id": id, "content": content, "tool_call_id": message.tool_call_id, "status": status})
        }
        Role::Assistant => {
            let calls = message.tool_calls.iter().map(|call| {
                let args: Map<String, Value> = serde_json::from_str(&call.function.arguments).unwrap_or_default();
                json!({"id": call.id, "name": call.function.name, "args": args})
            });
            json!({"type": "ai", "id": id, "content": content, "tool_calls": calls.collect::<Value>()})
        }
        Role::Reasoning | Role::Activity => return None,
    })
}

/// Images take the `image_url` form. Other media take the block with a `source_type`, which is the one form that
/// LangChain reads in both Python and JavaScript.
fn to_block(part: &Part) -> Value {
    let Some((kind, media)) = part.media() else { return json!({"type": "text", "text": part.text()}) };
    let image = |url: &str| json!({"type": "image_url", "image_url": {"url": url}});
    let (source_type, field) = match (&media.source, kind) {
        (Source::Data { value, mime_type }, MediaKind::Image) => {
            return image(&format!("data:{mime_type};base64,{value}"));
        }
        (Source::Url { value, .. }, MediaKind::Image) => return image(value),
        (Source::Data { .. }, _) => ("base64", "data"),
        (Source::Url { .. }, _) => ("url", "url"),
        (Source::File { .. }, _) => ("id", "id"),
    };
    let block_type = if kind == MediaKind::Document { json!("file") } else { json!(kind) };
    let mut block = json!({"type": block_type, "source_type": source_type, field: media.source.value()});
    if let Some(mime_type) = media.source.mime_type() {
        block["mime_type"] = mime_type.into();
    }
    if kind == MediaKind::Document {
        // OpenAI refuses a file without a name. Python looks for it in the first place, and JavaScript in the second.
        let filename = media.filename().unwrap_or("attachment");
        block["filename"] = filename.into();
        block["metadata"] = json!({"filename": filename});
    }
    block
}
