//! Reads a client's messages.

use serde_json::Value;

use super::fields::{Fields, InvalidInput, Parsed, list, required};
use crate::agui::{Content, Media, MediaKind, Message, Part, Role, Source, ToolCall};

/// A message without an id gets an empty one. Its owner decides what that means.
pub fn parse_message(value: Value, max_id: usize, unknown_parts: &mut usize) -> Parsed<Message> {
    let mut fields = Fields::of(value)?;
    let role = serde_json::from_value(fields.keyword("role")?.into()).map_err(|_| {
        InvalidInput::new("role", "must be user, assistant, tool, system, developer, reasoning or activity")
    })?;
    let content = fields.nested("content", |content| match (role, content) {
        (Role::Activity, content @ Value::Object(_)) => Ok(Content::Activity(content)),
        (Role::Activity, _) => Err(InvalidInput::new("", "must be an object")),
        (Role::User | Role::Tool, content) => parse_counting(content, unknown_parts),
        (_, content) => parse_content(content).map(|content| Content::Text(content.text().into_owned())),
    })?;
    let content = match role {
        Role::User | Role::Activity => Some(required("content", content)?),
        Role::Assistant => content,
        // A browser tool that returns `undefined` leaves no content behind.
        _ => Some(content.unwrap_or(Content::Text(String::new()))),
    };
    let mut message = Message::new(fields.id("id", max_id)?.unwrap_or_default(), role, content);
    let (name, error) = (fields.text("name")?, fields.text("error")?);
    let tool_calls = fields.list("toolCalls", usize::MAX, parse_tool_call)?;
    let (tool_call_id, activity_type) = (fields.text("toolCallId")?, fields.text("activityType")?);
    match role {
        Role::Tool => (message.tool_call_id, message.error) = (Some(required("toolCallId", tool_call_id)?), error),
        Role::Activity => message.activity_type = Some(required("activityType", activity_type)?),
        Role::Assistant => (message.name, message.tool_calls) = (name, tool_calls.unwrap_or_default()),
        Role::User | Role::System | Role::Developer => message.name = name,
        Role::Reasoning => {}
    }
    message.encrypted_value = fields.text("encryptedValue")?;
    message.subagent_run_id = fields.text("subagentRunId")?;
    message.extra = fields.rest();
    Ok(message)
}

fn parse_tool_call(value: Value) -> Parsed<ToolCall> {
    let mut fields = Fields::of(value)?;
    let id = fields.required_text("id")?;
    let call = fields.nested("function", |function| {
        let mut function = Fields::of(function)?;
        Ok(ToolCall::new(id, function.required_text("name")?, function.text("arguments")?.unwrap_or_default()))
    })?;
    let mut call = required("function", call)?;
    fields.take("type");
    call.encrypted_value = fields.text("encryptedValue")?;
    call.extra = fields.rest();
    Ok(call)
}

/// Reads a string or a list of content parts. Parts of a type that this version does not know are left out.
pub fn parse_content(value: Value) -> Result<Content, InvalidInput> {
    parse_counting(value, &mut 0)
}

fn parse_counting(value: Value, unknown_parts: &mut usize) -> Parsed<Content> {
    match value {
        Value::String(text) => Ok(Content::Text(text)),
        Value::Array(_) => {
            let parts = list(value, usize::MAX, parse_part)?;
            *unknown_parts += parts.iter().filter(|part| part.is_none()).count();
            Ok(Content::Parts(parts.into_iter().flatten().collect()))
        }
        _ => Err(InvalidInput::new("", "must be a string or an array of content parts")),
    }
}

fn parse_part(value: Value) -> Parsed<Option<Part>> {
    let mut fields = Fields::of(value)?;
    let kind = match fields.keyword("type")?.as_str() {
        "text" => return Ok(Some(Part::Text { text: fields.required_text("text")?, extra: fields.rest() })),
        "binary" => return parse_legacy_binary(fields).map(Some),
        "image" => MediaKind::Image,
        "audio" => MediaKind::Audio,
        "video" => MediaKind::Video,
        "document" => MediaKind::Document,
        _ => return Ok(None),
    };
    let source = required("source", fields.nested("source", parse_source)?)?;
    Ok(Some(Part::new_media(kind, Media { source, extra: fields.rest() })))
}

fn parse_source(value: Value) -> Parsed<Source> {
    let mut fields = Fields::of(value)?;
    let (kind, value, mime_type) = (fields.keyword("type")?, fields.required_text("value")?, fields.text("mimeType")?);
    match kind.as_str() {
        "data" | "url" if let Some(inline) = parse_data_url(&value) => Ok(inline),
        "data" => Ok(Source::Data { value, mime_type: required("mimeType", mime_type)? }),
        "url" => Ok(Source::Url { value, mime_type }),
        "file" => Ok(Source::File { value, provider: fields.text("provider")?, mime_type }),
        _ => Err(InvalidInput::new("type", "must be data, url or file")),
    }
}

/// What `FileReader.readAsDataURL` gives.
fn parse_data_url(url: &str) -> Option<Source> {
    let (mime_type, value) = url.strip_prefix("data:")?.split_once(";base64,")?;
    Some(Source::Data { value: value.to_owned(), mime_type: mime_type.to_owned() })
}

fn parse_legacy_binary(mut fields: Fields) -> Parsed<Part> {
    let mime_type = fields.required_text("mimeType")?;
    let kind = MediaKind::of_mime_type(&mime_type);
    let source = match (fields.text("data")?, fields.text("url")?, fields.text("id")?) {
        (Some(value), ..) => parse_data_url(&value).unwrap_or(Source::Data { value, mime_type }),
        (_, Some(value), _) => parse_data_url(&value).unwrap_or(Source::Url { value, mime_type: Some(mime_type) }),
        (.., Some(value)) => Source::File { value, provider: None, mime_type: Some(mime_type) },
        _ => return Err(InvalidInput::new("", "needs one of data, url and id")),
    };
    let filename = fields.text("filename")?;
    // Carried along, this would be written beside the real source.
    fields.take("source");
    let mut media = Media { source, extra: fields.rest() };
    if let Some(filename) = filename {
        media.set_filename(&filename);
    }
    Ok(Part::new_media(kind, media))
}
