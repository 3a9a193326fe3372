use std::borrow::Cow;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{Seal, THINKING_KIND};
use crate::agui::{MediaKind, Source};
use crate::upstream::kinds::model::{Attachment, ClientCall, Content, Item, Piece, Prompt, ToolEntry, Turn};

#[derive(Serialize)]
pub struct Request<'a> {
    #[serde(flatten)]
    fields: &'a Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    system: Option<&'a str>,
    messages: Vec<Message<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<ToolEntry<'a, Tool<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<Metadata<'a>>,
}

#[derive(Serialize)]
struct Metadata<'a> {
    user_id: &'a str,
}

#[derive(Serialize)]
struct Message<'a> {
    role: &'static str,
    content: Vec<Block<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text {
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
    /// The call or the result of a tool that the provider ran, as it came.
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
    Base64 { media_type: &'a str, data: &'a str },
    Url { url: &'a str },
    File { file_id: &'a str },
}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: Cow<'a, Value>,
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

pub fn build<'a>(prompt: &'a Prompt<'a>) -> Request<'a> {
    let mut messages = Vec::with_capacity(prompt.turns.len());
    for turn in &prompt.turns {
        match turn {
            Turn::User(message) => match prompt.user_content(message) {
                Content::Text(text) => append(&mut messages, "user", [Block::Text { text }]),
                Content::Parts(blocks) => append(&mut messages, "user", blocks),
            },
            Turn::Assistant(turn) => {
                append(&mut messages, "assistant", turn.items.iter().flat_map(|item| replayed(item, prompt)).flatten());
                append(&mut messages, "user", turn.calls().map(|call| result(call, prompt)));
            }
        }
    }
    Request {
        fields: &prompt.fields,
        system: prompt.system.as_deref(),
        messages,
        tools: prompt.tools(|tool| Tool {
            name: &tool.name,
            description: &tool.description,
            input_schema: object_schema(&tool.parameters),
        }),
        metadata: prompt.user.as_deref().map(|user_id| Metadata { user_id }),
    }
}

/// Roles have to alternate, so blocks join the last message if that has the same role.
fn append<'a>(messages: &mut Vec<Message<'a>>, role: &'static str, blocks: impl IntoIterator<Item = Block<'a>>) {
    for block in blocks {
        match messages.last_mut() {
            Some(last) if last.role == role => last.content.push(block),
            _ => messages.push(Message { role, content: vec![block] }),
        }
    }
}

fn replayed<'a>(item: &'a Item<'a>, prompt: &Prompt<'a>) -> [Option<Block<'a>>; 2] {
    let block = match item {
        Item::Text(message) => Some(Block::Text { text: message.text() }),
        Item::Reasoning(message) => prompt.carried(THINKING_KIND, &message.encrypted_value).map(|seal| match seal {
            Seal::Signature(signature) => Block::Thinking { thinking: message.text(), signature },
            Seal::Redacted(data) => Block::RedactedThinking { data },
        }),
        Item::Call(call) => {
            let input = call.arguments().map_or(Input::Empty {}, Input::Given);
            Some(Block::ToolUse { id: call_id(call), name: call.name(), input })
        }
        Item::ProviderCall(call) => {
            // The value may come from a client, which must not slip in blocks of other types.
            let is = |block: &Value, suffix| block["type"].as_str().is_some_and(|kind| kind.ends_with(suffix));
            let pair = prompt.provider_call::<[Value; 2]>(call);
            let pair = pair.filter(|[call, result]| is(call, "_tool_use") && is(result, "_tool_result"));
            return pair.map(|pair| pair.map(|block| Some(Block::Provider(block)))).unwrap_or_default();
        }
    };
    [block, None]
}

fn result<'a>(call: &'a ClientCall<'a>, prompt: &Prompt<'a>) -> Block<'a> {
    Block::ToolResult {
        tool_use_id: call_id(call),
        content: prompt.result_content(call, true),
        is_error: call.result().error.is_some(),
    }
}

/// Anthropic's own ids pass as they are. Another provider's may have characters that it refuses.
fn call_id<'a>(call: &'a ClientCall<'a>) -> Cow<'a, str> {
    match call.id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-') {
        true => Cow::Borrowed(&call.id),
        false => hex::encode(&Sha256::digest(&*call.id)[..12]).into(),
    }
}

/// The API insists on `"type": "object"`, which clients tend to leave out for a tool without parameters.
fn object_schema(schema: &Value) -> Cow<'_, Value> {
    let mut schema = Cow::Borrowed(schema);
    if schema["type"] != "object"
        && let Value::Object(members) = schema.to_mut()
    {
        members.insert("type".into(), "object".into());
    }
    schema
}
