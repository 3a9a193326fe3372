//! OpenAI's Chat Completions API, in the dialects of the many servers that copy it.

mod arguments;
mod calls;
mod carried;
mod chunk;
mod decoder;
mod extras;
mod request;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use serde_json::json;

use self::decoder::ChatDecoder;
use super::Kind;
use super::model::{Api, ClientTool, Model, Prompt, Reply, Settings};
use crate::agui::MediaKind;
use crate::toml_reader::Section;
use crate::upstream::Adapter;

pub const KIND: Kind = Kind { name: "openai-chat", remote: true, pasted_paths: &["/chat/completions"], build };

fn build(section: &mut Section<'_>) -> Box<dyn Adapter> {
    let mut settings = Settings::read(section, KIND.name, "max_tokens");
    if section.get("include_usage").unwrap_or(true) {
        settings.optional_field("stream_options", json!({"include_usage": true}));
    }
    let api = Chat {
        replay: section.choice("reasoning_replay").unwrap_or_default(),
        alternate_roles: section.get("alternate_roles").unwrap_or(false),
    };
    Box::new(Model::new(api, settings))
}

struct Chat {
    replay: Replay,
    alternate_roles: bool,
}

/// How earlier reasoning goes back to the model.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Replay {
    /// In the field that it came in, except for `reasoning`, which some of the servers that send it refuse.
    #[default]
    Auto,
    None,
    ReasoningContent,
    Reasoning,
}

impl Api for Chat {
    type Decoder = ChatDecoder;

    const RUN_PATH: &[&str] = &["chat", "completions"];
    const MODELS_PATH: &[&str] = &["models"];
    const MEDIA: &[MediaKind] = &[MediaKind::Image, MediaKind::Audio, MediaKind::Document];

    fn request(&self, prompt: &Prompt<'_>) -> impl Serialize {
        request::build(self, prompt)
    }

    fn tool(tool: ClientTool<'_>) -> impl Serialize {
        request::tool(tool)
    }

    fn decoder(&self, prompt: &Prompt<'_>, reply: Reply) -> ChatDecoder {
        ChatDecoder::new(reply, prompt.has_client_tools())
    }
}

#[cfg(fuzzing)]
pub fn fuzzed(reply: Reply) -> impl crate::upstream::Decoder {
    ChatDecoder::new(reply, true)
}
