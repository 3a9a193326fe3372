//! The thread's messages as LangChain takes them.

use serde_json::{Map, Value, json};

use crate::agui::{Content, MediaKind, Message, Part, Role, Source};

pub fn to_langchain(message: &Message) -> Option<Value> {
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
