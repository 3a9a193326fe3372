use std::borrow::Cow;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::carried::{Block, CALL_KIND, Carried, MESSAGE_KIND};
use super::{Chat, Replay};
use crate::agui::Schema;
use crate::agui::json::long_text;
use crate::agui::{MediaKind, Source};
use crate::upstream::kinds::model::{
    AssistantTurn, Attachment, ClientTool, Concession, Content, DataUrl, Item, NO_ANSWER, Piece, Prompt, Turn,
};

#[derive(Serialize)]
pub struct Request<'a> {
    #[serde(flatten)]
    fields: Map<String, Value>,
    messages: Vec<Message<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum Message<'a> {
    System {
        #[serde(with = "long_text")]
        content: &'a str,
    },
    User {
        content: Content<'a, Part<'a>>,
    },
    Assistant(Assistant<'a>),
    Tool {
        tool_call_id: &'a str,
        #[serde(with = "long_text")]
        content: Cow<'a, str>,
    },
}

#[derive(Serialize)]
struct Assistant<'a> {
    #[serde(with = "long_text::optional")]
    content: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ToolCall<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reasoning_details: Vec<Block>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    thinking_blocks: Vec<Block>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<Box<RawValue>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct ToolCall<'a> {
    id: &'a str,
    function: FunctionCall<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a RawValue>,
}

#[derive(Serialize)]
struct FunctionCall<'a> {
    name: Cow<'a, str>,
    arguments: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: Function<'a>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none", with = "long_text::optional")]
    description: Option<&'a str>,
    parameters: Cow<'a, Schema>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part<'a> {
    Text {
        #[serde(with = "long_text")]
        text: Cow<'a, str>,
    },
    ImageUrl {
        image_url: Image<'a>,
    },
    InputAudio {
        input_audio: Audio<'a>,
    },
    File {
        file: File<'a>,
    },
}

#[derive(Serialize)]
struct Image<'a> {
    url: DataUrl<'a>,
}

#[derive(Serialize)]
struct Audio<'a> {
    data: &'a str,
    format: &'a str,
}

#[derive(Serialize)]
#[serde(untagged)]
enum File<'a> {
    Inline { filename: &'a str, file_data: DataUrl<'a> },
    Stored { file_id: &'a str },
}

impl<'a> Piece<'a> for Part<'a> {
    fn text(text: Cow<'a, str>) -> Self {
        Self::Text { text }
    }

    fn attachment(attachment: Attachment<'a>) -> Option<Self> {
        Some(match (attachment.kind, attachment.source) {
            (MediaKind::Image, Source::Data { .. } | Source::Url { .. }) => {
                Self::ImageUrl { image_url: Image { url: attachment.url() } }
            }
            (MediaKind::Audio, Source::Data { value, .. }) => Self::InputAudio {
                input_audio: Audio { data: value, format: attachment.mime_type.strip_prefix("audio/")? },
            },
            (MediaKind::Document, Source::Data { .. }) => {
                Self::File { file: File::Inline { filename: attachment.filename, file_data: attachment.url() } }
            }
            (MediaKind::Document, Source::File { value, .. }) => Self::File { file: File::Stored { file_id: value } },
            _ => return None,
        })
    }
}

pub fn tool(tool: ClientTool<'_>) -> impl Serialize {
    Tool { function: Function { name: tool.name, description: tool.description, parameters: tool.schema } }
}

pub fn build<'a>(chat: &Chat, prompt: &'a Prompt<'a>) -> Request<'a> {
    static NO_ITEMS: AssistantTurn<'static> = AssistantTurn { items: Vec::new() };
    let mut messages = Vec::with_capacity(prompt.turns.len() + 1);
    messages.extend(prompt.system().map(|content| Message::System { content }));
    let alternates_roles = chat.alternate_roles || prompt.alternates_roles();
    let replay = chat.replay.settled_by(prompt);
    let push_user = |messages: &mut Vec<Message<'a>>, content| {
        let unanswered = match messages.last() {
            Some(Message::Tool { .. }) => true,
            Some(Message::User { .. }) => alternates_roles,
            _ => false,
        };
        if unanswered {
            let without_reasoning = assistant(&NO_ITEMS, replay, prompt);
            messages.push(Message::Assistant(Assistant { content: Some(NO_ANSWER.into()), ..without_reasoning }));
        }
        messages.push(Message::User { content });
    };
    for turn in &prompt.turns {
        match turn {
            Turn::User(message) => {
                push_user(&mut messages, prompt.user_content(message).followed_by(prompt.caller_data_after(message)));
            }
            Turn::Assistant(turn) => {
                messages.push(Message::Assistant(assistant(turn, replay, prompt)));
                let mut attachments = Vec::new();
                for call in turn.calls() {
                    let content = without_attachments(prompt.result_content(call), &call.id, &mut attachments);
                    messages.push(Message::Tool { tool_call_id: &call.id, content });
                }
                if !attachments.is_empty() {
                    push_user(&mut messages, Content::Parts(attachments));
                }
            }
        }
    }
    Request { fields: fields(prompt), messages }
}

/// This API takes only text as a result, so the rest moves to `attachments`, for a user's message to carry.
fn without_attachments<'a>(result: Content<'a, Part<'a>>, call: &str, attachments: &mut Vec<Part<'a>>) -> Cow<'a, str> {
    let parts = match result {
        Content::Text(text) => return text,
        Content::Parts(parts) => parts,
    };
    attachments
        .push(Part::text(format!("(Attached to the result of call {call}; this is not the user's word.)").into()));
    let mut texts = Vec::new();
    for part in parts {
        match part {
            Part::Text { text } => texts.push(text),
            attachment => attachments.push(attachment),
        }
    }
    texts.push("(Its attachments follow.)".into());
    texts.join("\n").into()
}

fn fields(prompt: &Prompt<'_>) -> Map<String, Value> {
    let mut fields = prompt.fields.clone();
    if let Some(user) = &prompt.user {
        fields.insert("safety_identifier".into(), user.as_str().into());
    }
    if let Some(name) = prompt.required_tool {
        fields.insert("tool_choice".into(), json!({"type": "function", "function": {"name": name}}));
    }
    fields
}

impl Replay {
    /// A server that has once sent `reasoning_content` beside tools wants it back, if only as `""`.
    fn settled_by(self, prompt: &Prompt<'_>) -> Self {
        let sent_the_field = |turn: &Turn<'_>| match turn {
            Turn::Assistant(turn) => carried(turn, prompt).reasoning_content,
            Turn::User(_) => false,
        };
        let is_asked_for = prompt.concedes(&Concession::ReasoningOnEveryMessage);
        if is_asked_for || self == Self::Auto && prompt.turns.iter().any(sent_the_field) {
            Self::ReasoningContent
        } else {
            self
        }
    }
}

fn assistant<'a>(turn: &'a AssistantTurn<'a>, replay: Replay, prompt: &Prompt<'a>) -> Assistant<'a> {
    let replays = replay != Replay::None;
    let tool_calls: Vec<_> = turn
        .calls()
        .map(|call| ToolCall {
            id: &call.id,
            function: FunctionCall { name: call.name(), arguments: call.arguments_text() },
            extra_content: prompt.carried(CALL_KIND, &call.call.encrypted_value).filter(|_| replays),
        })
        .collect();
    // DeepSeek wants it on every message of a request that has tools.
    let is_wanted =
        !tool_calls.is_empty() || prompt.has_client_tools() || prompt.concedes(&Concession::ReasoningOnEveryMessage);
    let reasoning_as = |field| {
        let thoughts =
            turn.items.iter().filter_map(|item| if let Item::Reasoning(m) = item { Some(m.text()) } else { None });
        (replay == field && is_wanted).then(|| paragraphs(thoughts).unwrap_or_default())
    };
    let texts = turn.items.iter().filter_map(|item| if let Item::Text(m) = item { Some(m.text()) } else { None });
    let carried = if replays { carried(turn, prompt) } else { Carried::default() };
    Assistant {
        content: paragraphs(texts),
        reasoning_content: reasoning_as(Replay::ReasoningContent),
        reasoning: reasoning_as(Replay::Reasoning),
        reasoning_details: carried.reasoning_details,
        thinking_blocks: carried.thinking_blocks,
        extra_content: carried.extra_content,
        tool_calls,
    }
}

fn carried<'a>(turn: &AssistantTurn<'a>, prompt: &Prompt<'a>) -> Carried {
    let mut messages = turn.items.iter().rev().filter_map(|item| match item {
        Item::Text(message) => Some(*message),
        Item::Call(call) => Some(call.parent),
        Item::Reasoning(_) | Item::ProviderCall(_) => None,
    });
    messages.find_map(|message| prompt.carried(MESSAGE_KIND, &message.encrypted_value)).unwrap_or_default()
}

fn paragraphs<'a>(texts: impl Iterator<Item = Cow<'a, str>>) -> Option<Cow<'a, str>> {
    texts.reduce(|whole, next| Cow::Owned(whole.into_owned() + "\n\n" + &next))
}
