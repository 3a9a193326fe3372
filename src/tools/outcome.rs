//! What a call comes to, in the form that the model gets.

use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::agui::json::{self, Shape};
use crate::agui::{Content, Media, MediaKind, Part, Source};
use crate::thread::CallOutcome;

/// The base64 of one result's images, sounds and files together.
const MAX_MEDIA: usize = 4 << 20;

pub struct ToolResult {
    pub content: Content,
    pub outcome: CallOutcome,
}

impl ToolResult {
    pub fn text(text: impl Into<String>) -> Self {
        Self::new(CallOutcome::Succeeded, text)
    }

    pub fn failed(text: impl Into<String>) -> Self {
        Self::new(CallOutcome::Failed, text)
    }

    pub fn denied() -> Self {
        Self::new(CallOutcome::Denied, "The call is not allowed, and the tool was not run.")
    }

    pub fn declined(reason: Option<&str>) -> Self {
        let reason = reason.map(|reason| format!(" Their reason: {reason}")).unwrap_or_default();
        Self::new(CallOutcome::Declined, format!("The user declined the call, and the tool was not run.{reason}"))
    }

    pub fn unavailable() -> Self {
        Self::failed("The tool is not available now, so the call did not go on.")
    }

    pub fn not_run() -> Self {
        Self::new(CallOutcome::NotRun, "The run ended first, and the tool was not run.")
    }

    pub fn cancelled() -> Self {
        Self::new(CallOutcome::Cancelled, "The run was stopped and the call was cancelled. It may have had its effect.")
    }

    pub fn withheld() -> Self {
        Self::new(CallOutcome::Blocked, "The tool was run, and its result was withheld by a content policy.")
    }

    /// For a call that was sent and never answered.
    pub fn unknown(cause: &str) -> Self {
        Self::new(
            CallOutcome::Unknown,
            format!("{cause}, so the tool's result is unknown. It may have had its effect."),
        )
    }

    fn new(outcome: CallOutcome, text: impl Into<String>) -> Self {
        Self { content: Content::Text(text.into()), outcome }
    }

    /// The result of `tools/call`, with at most `limit` bytes of text. `unparsed` is structured content that was too
    /// large for `result`. That of a tool which has an app is for the app, if there is text for the model.
    pub(super) fn from_mcp(result: &Value, unparsed: Option<&RawValue>, has_app: bool, limit: usize) -> Self {
        let mut texts = Vec::new();
        let mut media = Vec::new();
        let mut room_for_media = MAX_MEDIA;
        for block in result["content"].as_array().into_iter().flatten() {
            let body = if block["type"] == "resource" { &block["resource"] } else { block };
            match (body["text"].as_str(), body["data"].as_str().or(body["blob"].as_str())) {
                (Some(text), _) => texts.push(text.to_owned()),
                (None, Some(base64)) if base64.len() <= room_for_media => {
                    room_for_media -= base64.len();
                    media.push(media_part(base64, body["mimeType"].as_str().unwrap_or("application/octet-stream")));
                }
                (None, Some(_)) => texts.push("(An attachment was too large, and is left out.)".to_owned()),
                // A link to a resource, or a type of a later revision.
                (None, None) => texts.push(block.to_string()),
            }
        }
        if !has_app || texts.is_empty() {
            let structured = result.get("structuredContent").filter(|value| !restates(value, &texts));
            texts.extend(structured.map(Value::to_string).or(unparsed.map(|json| json.get().to_owned())));
        }

        let text = shortened(texts.join("\n"), limit);
        let outcome = if result["isError"] == true { CallOutcome::Failed } else { CallOutcome::Succeeded };
        if media.is_empty() {
            return Self { content: Content::Text(text), outcome };
        }
        if !text.is_empty() {
            media.insert(0, Part::Text { text, extra: Map::new() });
        }
        Self { content: Content::Parts(media), outcome }
    }
}

fn media_part(base64: &str, mime_type: &str) -> Part {
    let source = Source::Data { value: base64.to_owned(), mime_type: mime_type.to_owned() };
    Part::new_media(MediaKind::of_mime_type(mime_type), Media { source, extra: Map::new() })
}

/// Servers repeat structured content as text, and Python's wraps whatever is no object as `{"result": ...}`.
fn restates(structured: &Value, texts: &[String]) -> bool {
    let most = 2 * json::weight(structured);
    let is_copy = |value: &Value, text: &String| {
        // A text that would make a far larger tree is no copy, and has not been weighed as one.
        let may_be = || Shape::of(text.as_bytes()).tree_size <= most;
        value == text || may_be() && serde_json::from_str::<Value>(text).is_ok_and(|parsed| parsed == *value)
    };
    let has_copy = |value: &Value| texts.iter().any(|text| is_copy(value, text));
    let wrapped = structured.as_object().filter(|members| members.len() == 1).and_then(|only| only.values().next());
    match wrapped {
        _ if structured.is_null() || has_copy(structured) => true,
        Some(Value::Array(items)) if !items.is_empty() && items.len() == texts.len() => {
            items.iter().zip(texts).all(|(item, text)| is_copy(item, text))
        }
        Some(value) => has_copy(value),
        None => false,
    }
}

pub(super) fn shortened(mut text: String, limit: usize) -> String {
    let size = text.len();
    if size > limit {
        text.truncate(text.floor_char_boundary(limit));
        text += &format!("\n(Cut short: the whole has {size} bytes.)");
        text.shrink_to_fit();
    }
    text
}
