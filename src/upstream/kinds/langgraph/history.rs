//! A checkpoint's LangChain messages as AG-UI's.

use std::collections::HashSet;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::wire::{self, Author};
use crate::agui::{Content, Extra, Media, MediaKind, Message, Part, Role, Source, ToolCall, mint_id};
use crate::upstream::kinds::graph::lenient;

/// System messages are the operator's, and are left out.
pub fn to_messages(list: &RawValue) -> Vec<Message> {
    let mut ids = HashSet::new();
    let mut messages: Vec<Message> = wire::Message::list(list).filter_map(|saved| to_message(&saved)).collect();
    for message in &mut messages {
        if message.id.is_empty() || !ids.insert(message.id.clone()) {
            message.id = mint_id();
        }
    }
    messages
}

fn to_message(saved: &wire::Message<'_>) -> Option<Message> {
    match saved.author() {
        Author::Human => Some(Message::new(saved.id(), Role::User, Some(user_content(saved)))),
        Author::Tool => Some(Message::tool_result(saved.id(), saved.tool_call_id.as_deref()?, saved.result())),
        Author::Ai => {
            let mut message = Message::new(saved.id(), Role::Assistant, None);
            for call in saved.calls() {
                let id = call.id.as_deref().map_or_else(mint_id, str::to_owned);
                message.tool_calls.push(ToolCall::new(id, call.name(), &*call.arguments()));
            }
            let text = saved.text();
            if !text.is_empty() || message.tool_calls.is_empty() {
                message.content = Some(Content::Text(text));
            }
            Some(message)
        }
        Author::Other => None,
    }
}

fn user_content(saved: &wire::Message<'_>) -> Content {
    let blocks: Vec<Value> = saved.content.and_then(lenient).unwrap_or_default();
    let parts: Vec<Part> = blocks.iter().filter_map(to_part).collect();
    if parts.iter().any(|part| part.media().is_some()) { Content::Parts(parts) } else { Content::Text(saved.text()) }
}

/// Takes OpenAI's `image_url`, and the standard blocks as Python and JavaScript spell them.
fn to_part(block: &Value) -> Option<Part> {
    let text_at = |paths: &[&str]| paths.iter().find_map(|path| block.pointer(path)?.as_str()).map(str::to_owned);
    if block.is_string() || block["type"] == "text" {
        return Some(Part::Text { text: text_at(&["", "/text"])?, extra: Extra::new() });
    }
    let mime_type = text_at(&["/mime_type", "/mimeType"]);
    let source = if let Some(url) = text_at(&["/image_url/url", "/image_url", "/url"]) {
        match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            Some((mime_type, data)) => Source::Data { value: data.to_owned(), mime_type: mime_type.to_owned() },
            None => Source::Url { value: url, mime_type },
        }
    } else {
        Source::Data { value: text_at(&["/base64", "/data"])?, mime_type: mime_type? }
    };
    let by_type = serde_json::from_value(json!(block["type"].as_str()?.trim_end_matches("_url"))).ok();
    let kind = source.mime_type().map(MediaKind::of_mime_type).or(by_type).unwrap_or(MediaKind::Document);
    let mut media = Media { source, extra: Extra::new() };
    if let Some(filename) = text_at(&["/filename", "/metadata/filename"]) {
        media.set_filename(&filename);
    }
    Some(Part::new_media(kind, media))
}
