use std::borrow::Cow;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::{Seal, THINKING_KIND, hosted};
use crate::agui::Schema;
use crate::agui::json::long_text;
use crate::agui::{self, MediaKind, Source};
use crate::upstream::kinds::model::{
    AssistantTurn, Attachment, ClientCall, ClientTool, Content, Item, Piece, Prompt, Turn,
};

#[derive(Serialize)]
pub struct Request<'a> {
    #[serde(flatten)]
    fields: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    system: Option<Content<'a, Marked<'a>>>,
    messages: Vec<Message<'a>>,
}

#[derive(Serialize)]
struct Message<'a> {
    role: &'static str,
    content: Vec<Marked<'a>>,
}

/// A block, and whether the provider is to cache the prompt up to its end.
#[derive(Serialize)]
struct Marked<'a> {
    #[serde(flatten)]
    block: Block<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<CacheControl>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum CacheControl {
    Ephemeral,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text {
        #[serde(with = "long_text")]
        text: Cow<'a, str>,
    },
    Image {
        source: Location<'a>,
    },
    Document {
        source: Location<'a>,
    },
    Thinking {
        thinking: Cow<'a, str>,
        signature: String,
    },
    RedactedThinking {
        data: String,
    },
    ToolUse {
        id: Cow<'a, str>,
        name: Cow<'a, str>,
        input: Input<'a>,
    },
    ToolResult {
        tool_use_id: Cow<'a, str>,
        content: Content<'a, Block<'a>>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_error: bool,
    },
    /// A block that only the provider reads, as it came.
    #[serde(untagged)]
    Provider(Value),
}

#[derive(Serialize)]
#[serde(untagged)]
enum Input<'a> {
    Given(&'a RawValue),
    Empty {},
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Location<'a> {
    Base64 {
        media_type: &'a str,
        #[serde(with = "long_text")]
        data: &'a str,
    },
    Url {
        url: &'a str,
    },
    File {
        file_id: &'a str,
    },
}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none", with = "long_text::optional")]
    description: Option<&'a str>,
    input_schema: Cow<'a, Schema>,
}

impl<'a> Piece<'a> for Block<'a> {
    fn text(text: Cow<'a, str>) -> Self {
        Self::Text { text }
    }

    fn attachment(attachment: Attachment<'a>) -> Option<Self> {
        let source = match attachment.source {
            Source::Data { value, .. } => Location::Base64 { media_type: attachment.mime_type, data: value },
            Source::Url { value, .. } => Location::Url { url: value },
            Source::File { value, .. } => Location::File { file_id: value },
        };
        match attachment.kind {
            MediaKind::Image => Some(Self::Image { source }),
            MediaKind::Document => Some(Self::Document { source }),
            MediaKind::Audio | MediaKind::Video => None,
        }
    }
}

pub fn tool(tool: ClientTool<'_>) -> impl Serialize {
    Tool { name: tool.name, description: tool.description, input_schema: object_schema(tool.schema) }
}

pub fn build<'a>(prompt: &'a Prompt<'a>, prompt_cache: bool) -> Request<'a> {
    let cache_control = prompt_cache.then_some(CacheControl::Ephemeral);
    let mut messages = Vec::with_capacity(prompt.turns.len());
    let last_user = prompt.turns.iter().rposition(|turn| turn.user_message().is_some());
    for (at, turn) in prompt.turns.iter().enumerate() {
        let is_last = at + 1 == prompt.turns.len();
        match turn {
            Turn::User(message) => {
                match prompt.user_content(message) {
                    Content::Text(text) => append(&mut messages, "user", [Block::Text { text }]),
                    Content::Parts(blocks) => append(&mut messages, "user", blocks),
                }
                // The next exchange shares the prompt up to here, and not the caller's data.
                if Some(at) == last_user {
                    mark_end(&mut messages, cache_control);
                }
                append(&mut messages, "user", prompt.caller_data_after(message).map(|data| Block::text(data.into())));
            }
            Turn::Assistant(turn) => {
                append(&mut messages, "assistant", said(turn, is_last, prompt));
                append(&mut messages, "user", turn.calls().map(|call| result(call, prompt)));
                if is_last && turn.calls().next().is_some() {
                    mark_end(&mut messages, cache_control);
                }
            }
        }
    }
    let system = prompt.system().map(|text| match cache_control {
        Some(_) => Content::Parts(vec![Marked { block: Block::text(text.into()), cache_control }]),
        None => Content::Text(text.into()),
    });
    Request { fields: fields(prompt), system, messages }
}

fn fields(prompt: &Prompt<'_>) -> Map<String, Value> {
    let mut fields = prompt.fields.clone();
    if let Some(user) = &prompt.user {
        let mut metadata = fields.get("metadata").and_then(Value::as_object).cloned().unwrap_or_default();
        metadata.insert("user_id".into(), user.as_str().into());
        fields.insert("metadata".into(), metadata.into());
    }
    // The API forces no tool on a model that thinks.
    let thinks = fields.get("thinking").is_some_and(|thinking| thinking["type"] != "disabled");
    if !thinks && let Some(name) = prompt.required_tool {
        fields.insert("tool_choice".into(), json!({"type": "tool", "name": name}));
    }
    fields
}

/// Roles have to alternate, so blocks join the last message if that has the same role.
fn append<'a>(messages: &mut Vec<Message<'a>>, role: &'static str, blocks: impl IntoIterator<Item = Block<'a>>) {
    for block in blocks {
        let block = Marked { block, cache_control: None };
        match messages.last_mut() {
            Some(last) if last.role == role => last.content.push(block),
            _ => messages.push(Message { role, content: vec![block] }),
        }
    }
}

fn mark_end(messages: &mut [Message<'_>], cache_control: Option<CacheControl>) {
    if let Some(block) = messages.last_mut().and_then(|message| message.content.last_mut()) {
        block.cache_control = cache_control;
    }
}

/// A provider's call without a result may only stand in the last turn, where the provider takes it up.
fn said<'a>(turn: &'a AssistantTurn<'a>, is_last: bool, prompt: &Prompt<'a>) -> Vec<Block<'a>> {
    let mut deferred = if is_last { hosted::deferred_in(turn, prompt) } else { Vec::new() };
    let mut blocks = Vec::new();
    for item in &turn.items {
        match item {
            Item::Text(message) => blocks.push(Block::Text { text: message.text() }),
            Item::Reasoning(message) => blocks.extend(thought(message, prompt)),
            Item::Call(call) => {
                blocks.extend(deferred.drain(..).map(Block::Provider));
                let input = call.arguments().map_or(Input::Empty {}, Input::Given);
                blocks.push(Block::ToolUse { id: call_id(call), name: call.name(), input });
            }
            Item::ProviderCall(_) => {
                let own = hosted::blocks_of(item, prompt);
                if is_last || own.len() > 1 {
                    blocks.extend(own.into_iter().map(Block::Provider));
                }
            }
        }
    }
    // The API refuses to continue a text that ends in a space.
    if is_last && let Some(Block::Text { text }) = blocks.last_mut() {
        *text = text.trim_end().to_owned().into();
    }
    blocks
}

fn thought<'a>(message: &'a agui::Message, prompt: &Prompt<'a>) -> Option<Block<'a>> {
    Some(match prompt.carried(THINKING_KIND, &message.encrypted_value)? {
        Seal::Signature(signature) => Block::Thinking { thinking: message.text(), signature },
        Seal::Redacted(data) => Block::RedactedThinking { data },
        Seal::Compaction(mut block) => {
            block.insert("type".into(), "compaction".into());
            Block::Provider(block.into())
        }
    })
}

fn result<'a>(call: &'a ClientCall<'a>, prompt: &Prompt<'a>) -> Block<'a> {
    Block::ToolResult {
        tool_use_id: call_id(call),
        content: prompt.result_content(call),
        is_error: call.result().error.is_some(),
    }
}

/// Anthropic's own ids pass as they are. Another provider's may have characters that it refuses.
fn call_id<'a>(call: &'a ClientCall<'a>) -> Cow<'a, str> {
    if call.id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-') {
        return Cow::Borrowed(&call.id);
    }
    hex::encode(&Sha256::digest(&*call.id)[..12]).into()
}

/// The API insists on `"type": "object"`, which clients tend to leave out for a tool without parameters.
fn object_schema(schema: Cow<'_, Schema>) -> Cow<'_, Schema> {
    if schema.is_plain_object() {
        return schema;
    }
    let mut schema = schema.to_value();
    if let Value::Object(members) = &mut schema {
        members.insert("type".into(), "object".into());
    }
    Cow::Owned(schema.into())
}
