//! Messages and their content. The serde form is both the wire form and the stored form.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::json::JsonText;

/// Members that the gateway carries without reading: `metadata`, and fields of later protocol versions.
pub type Extra = Map<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Developer,
    System,
    Assistant,
    User,
    Tool,
    Activity,
    Reasoning,
}

impl Role {
    /// Whether messages of this role instruct the model, which is the operator's right and not the caller's.
    pub fn instructs(self) -> bool {
        matches!(self, Self::System | Self::Developer)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    pub id: String,
    pub role: Role,
    /// Absent only on an assistant message that has nothing but tool calls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Content>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// On a tool message: why the tool failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encrypted_value: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub activity_type: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subagent_run_id: Option<String>,
    #[serde(flatten)]
    pub extra: Extra,
}

impl Message {
    pub fn new(id: impl Into<String>, role: Role, content: Option<Content>) -> Self {
        Self {
            id: id.into(),
            role,
            content,
            name: None,
            tool_calls: Vec::new(),
            tool_call_id: None,
            error: None,
            encrypted_value: None,
            activity_type: None,
            subagent_run_id: None,
            extra: Extra::new(),
        }
    }

    pub fn tool_result(id: impl Into<String>, tool_call_id: impl Into<String>, content: Content) -> Self {
        Self { tool_call_id: Some(tool_call_id.into()), ..Self::new(id, Role::Tool, Some(content)) }
    }

    /// The answer that an upstream gets for a call which nobody ran.
    pub fn not_run(tool_call_id: &str) -> Self {
        const TEXT: &str = "The tool was not run.";
        let result = Self::tool_result(format!("{tool_call_id}-not-run"), tool_call_id, Content::Text(TEXT.into()));
        Self { error: Some(TEXT.into()), ..result }
    }

    /// The answer for a call that the gateway started, and whose run was then cut off.
    pub fn result_unknown(tool_call_id: &str) -> Self {
        const TEXT: &str = "The run was cut off, so the tool's result is unknown. It may have had its effect.";
        let result = Self::tool_result(super::mint_id(), tool_call_id, Content::Text(TEXT.into()));
        Self { error: Some("unknown".into()), ..result }
    }

    /// The message's text without its media.
    pub fn text(&self) -> Cow<'_, str> {
        self.content.as_ref().map_or(Cow::Borrowed(""), Content::text)
    }

    pub fn parts(&self) -> &[Part] {
        match &self.content {
            Some(Content::Parts(parts)) => parts,
            _ => &[],
        }
    }

    pub fn parts_mut(&mut self) -> &mut [Part] {
        match &mut self.content {
            Some(Content::Parts(parts)) => parts,
            _ => &mut [],
        }
    }

    pub fn media(&self) -> impl Iterator<Item = (MediaKind, &Media)> {
        self.parts().iter().filter_map(Part::media)
    }

    /// Whether two copies of a message say the same, whatever a client has added to or dropped from one.
    pub fn says_the_same(&self, other: &Self) -> bool {
        self.gist() == other.gist()
    }

    /// What [`Message::says_the_same`] compares. It costs a pass over the message, so keep it to compare with many.
    pub fn gist(&self) -> impl PartialEq + '_ {
        let media: Vec<_> = self.media().map(|(_, media)| media.source.value()).collect();
        let calls = self
            .tool_calls
            .iter()
            .map(|ToolCall { id, function, .. }| (id, &function.name, JsonText(Cow::Borrowed(&function.arguments))));
        let (words, result) = match self.role {
            Role::Tool => (None, Some(JsonText(self.text()))),
            _ => (Some(self.text()), None),
        };
        (self.role, &self.tool_call_id, words, result, media, calls.collect::<Vec<_>>())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Content {
    Text(String),
    Parts(Vec<Part>),
    /// The JSON object of an activity message.
    Activity(Value),
}

impl Content {
    /// The text, with text parts joined by line breaks.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => Cow::Borrowed(text),
            Self::Parts(parts) => Cow::Owned(parts.iter().filter_map(Part::text).collect::<Vec<_>>().join("\n")),
            Self::Activity(_) => Cow::Borrowed(""),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Part {
    Text {
        text: String,
        #[serde(flatten)]
        extra: Extra,
    },
    Image(Media),
    Audio(Media),
    Video(Media),
    Document(Media),
}

impl Part {
    pub fn new_media(kind: MediaKind, media: Media) -> Self {
        match kind {
            MediaKind::Image => Self::Image(media),
            MediaKind::Audio => Self::Audio(media),
            MediaKind::Video => Self::Video(media),
            MediaKind::Document => Self::Document(media),
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text { text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn media(&self) -> Option<(MediaKind, &Media)> {
        match self {
            Self::Text { .. } => None,
            Self::Image(media) => Some((MediaKind::Image, media)),
            Self::Audio(media) => Some((MediaKind::Audio, media)),
            Self::Video(media) => Some((MediaKind::Video, media)),
            Self::Document(media) => Some((MediaKind::Document, media)),
        }
    }

    pub fn media_mut(&mut self) -> Option<(MediaKind, &mut Media)> {
        let (kind, _) = self.media()?;
        match self {
            Self::Text { .. } => None,
            Self::Image(media) | Self::Audio(media) | Self::Video(media) | Self::Document(media) => Some((kind, media)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MediaKind {
    Image,
    Audio,
    Video,
    Document,
}

impl MediaKind {
    pub const ALL: &[Self] = &[Self::Image, Self::Audio, Self::Video, Self::Document];

    pub fn of_mime_type(mime_type: &str) -> Self {
        match mime_type.split('/').next().unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            "image" => Self::Image,
            "audio" => Self::Audio,
            "video" => Self::Video,
            _ => Self::Document,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Media {
    pub source: Source,
    #[serde(flatten)]
    pub extra: Extra,
}

impl Media {
    /// AG-UI has no field for it; clients put it in the part's metadata.
    pub fn filename(&self) -> Option<&str> {
        self.extra.get("metadata")?.get("filename")?.as_str()
    }

    /// Leaves an empty one behind.
    pub fn take(&mut self) -> Self {
        let source = Source::Data { value: String::new(), mime_type: String::new() };
        std::mem::replace(self, Self { source, extra: Extra::new() })
    }

    pub fn set_filename(&mut self, filename: &str) {
        let metadata = self.extra.entry("metadata").or_insert_with(|| Value::Object(Map::new()));
        if let Some(metadata) = metadata.as_object_mut() {
            metadata.entry("filename").or_insert_with(|| filename.into());
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub enum Source {
    /// `value` is base64.
    Data { value: String, mime_type: String },
    Url {
        value: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        mime_type: Option<String>,
    },
    /// An upload, or a provider's file handle. Uploads have become `Data` by the time an adapter sees them.
    File {
        value: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        provider: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        mime_type: Option<String>,
    },
}

impl Source {
    pub fn value(&self) -> &str {
        let (Self::Data { value, .. } | Self::Url { value, .. } | Self::File { value, .. }) = self;
        value
    }

    pub fn mime_type(&self) -> Option<&str> {
        match self {
            Self::Data { mime_type, .. } => Some(mime_type),
            Self::Url { mime_type, .. } | Self::File { mime_type, .. } => mime_type.as_deref(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolCall {
    pub id: String,
    #[serde(rename = "type", default)]
    kind: CallKind,
    pub function: FunctionCall,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encrypted_value: Option<String>,
    #[serde(flatten)]
    pub extra: Extra,
}

impl ToolCall {
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: impl Into<String>) -> Self {
        let function = FunctionCall { name: name.into(), arguments: arguments.into() };
        Self { id: id.into(), kind: CallKind::Function, function, encrypted_value: None, extra: Extra::new() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum CallKind {
    #[default]
    Function,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FunctionCall {
    pub name: String,
    /// JSON text, as the model wrote it. It need not parse.
    pub arguments: String,
}
