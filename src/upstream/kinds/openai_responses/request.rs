use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{CarriedReasoning, PHASE_KIND, REASONING_KIND};
use crate::agui::Schema;
use crate::agui::json::long_text;
use crate::agui::{MediaKind, Source};
use crate::upstream::kinds::model::{Attachment, ClientTool, Content, DataUrl, Item, NO_ANSWER, Piece, Prompt, Turn};

#[derive(Serialize)]
pub struct Request<'a> {
    #[serde(flatten)]
    fields: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    instructions: Option<&'a str>,
    input: Vec<Input<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Input<'a> {
    Message {
        role: &'static str,
        content: Content<'a, Part<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        phase: Option<&'a str>,
    },
    Reasoning {
        summary: [(); 0],
        #[serde(skip_serializing_if = "Option::is_none")]
        content: Option<[Part<'a>; 1]>,
        #[serde(skip_serializing_if = "Option::is_none")]
        encrypted_content: Option<String>,
    },
    FunctionCall {
        call_id: &'a str,
        name: Cow<'a, str>,
        arguments: &'a str,
    },
    FunctionCallOutput {
        call_id: &'a str,
        output: Content<'a, Part<'a>>,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none", with = "long_text::optional")]
    description: Option<&'a str>,
    parameters: Cow<'a, Schema>,
    /// Strict mode is the default here, and would change what a client's schema means.
    strict: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part<'a> {
    InputText {
        #[serde(with = "long_text")]
        text: Cow<'a, str>,
    },
    ReasoningText {
        text: Cow<'a, str>,
    },
    InputImage {
        detail: &'static str,
        #[serde(flatten)]
        source: Location<'a>,
    },
    InputFile {
        #[serde(skip_serializing_if = "Option::is_none")]
        filename: Option<&'a str>,
        #[serde(flatten)]
        source: Location<'a>,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Location<'a> {
    ImageUrl(DataUrl<'a>),
    FileData(DataUrl<'a>),
    FileUrl(&'a str),
    FileId(&'a str),
}

impl<'a> Piece<'a> for Part<'a> {
    fn text(text: Cow<'a, str>) -> Self {
        Self::InputText { text }
    }

    fn attachment(attachment: Attachment<'a>) -> Option<Self> {
        let image = |source| Self::InputImage { detail: "auto", source };
        let file = |filename, source| Self::InputFile { filename, source };
        Some(match (attachment.kind, attachment.source) {
            (MediaKind::Image, Source::File { value, .. }) => image(Location::FileId(value)),
            (MediaKind::Image, _) => image(Location::ImageUrl(attachment.url())),
            (MediaKind::Document, Source::File { value, .. }) => file(None, Location::FileId(value)),
            (MediaKind::Document, Source::Url { value, .. }) => file(None, Location::FileUrl(value)),
            (MediaKind::Document, _) => file(Some(attachment.filename), Location::FileData(attachment.url())),
            _ => return None,
        })
    }
}

pub fn tool(tool: ClientTool<'_>) -> impl Serialize {
    Tool { name: tool.name, description: tool.description, parameters: tool.schema, strict: false }
}

pub fn build<'a>(prompt: &'a Prompt<'a>) -> Request<'a> {
    let mut input = Vec::with_capacity(prompt.turns.len());
    let alternates_roles = prompt.alternates_roles();
    for turn in &prompt.turns {
        match turn {
            Turn::User(message) => {
                let is_unanswered = matches!(
                    input.last(),
                    Some(Input::Message { role: "user", .. } | Input::FunctionCallOutput { .. })
                );
                if is_unanswered && alternates_roles {
                    input.push(Input::Message {
                        role: "assistant",
                        content: Content::Text(NO_ANSWER.into()),
                        phase: None,
                    });
                }
                let content = prompt.user_content(message).followed_by(prompt.caller_data_after(message));
                input.push(Input::Message { role: "user", content, phase: None });
            }
            Turn::Assistant(turn) => {
                // Strict servers allow nothing between the calls and their outputs.
                let (calls, said): (Vec<_>, Vec<_>) = turn.items.iter().partition(|item| matches!(item, Item::Call(_)));
                input.extend(said.into_iter().chain(calls).filter_map(|item| replayed(item, prompt)));
                input.extend(
                    turn.calls().map(|call| Input::FunctionCallOutput {
                        call_id: &call.id,
                        output: prompt.result_content(call),
                    }),
                );
            }
        }
    }
    Request { fields: fields(prompt), instructions: prompt.system(), input }
}

fn fields(prompt: &Prompt<'_>) -> Map<String, Value> {
    let mut fields = prompt.fields.clone();
    if let Some(user) = &prompt.user {
        fields.insert("safety_identifier".into(), user.as_str().into());
    }
    if let Some(name) = prompt.required_tool {
        fields.insert("tool_choice".into(), json!({"type": "function", "name": name}));
    }
    fields
}

fn replayed<'a>(item: &'a Item<'a>, prompt: &Prompt<'a>) -> Option<Input<'a>> {
    Some(match item {
        Item::Text(message) => Input::Message {
            role: "assistant",
            content: Content::Text(message.text()),
            phase: prompt.issuer().open(PHASE_KIND, &message.encrypted_value),
        },
        Item::Reasoning(message) => {
            let carried: CarriedReasoning = prompt.carried(REASONING_KIND, &message.encrypted_value)?;
            let content = carried.verbatim.then(|| [Part::ReasoningText { text: message.text() }]);
            Input::Reasoning { summary: [], content, encrypted_content: carried.encrypted_content }
        }
        Item::Call(call) => {
            Input::FunctionCall { call_id: &call.id, name: call.name(), arguments: call.arguments_text() }
        }
        // Without its id such an item means nothing to the provider, and with it the item has to have been stored.
        Item::ProviderCall(_) => return None,
    })
}
