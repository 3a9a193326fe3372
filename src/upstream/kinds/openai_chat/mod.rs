//! OpenAI's Chat Completions API, in the dialects of the many servers that copy it.

mod calls;
mod carried;
mod chunk;
mod decoder;
mod request;
#[cfg(test)]
mod tests;
mod think_tags;

use serde::{Deserialize, Serialize};
use serde_json::json;

use self::decoder::ChatDecoder;
use super::Kind;
use super::model::{Api, Model, Prompt, Reply, Settings};
use crate::agui::MediaKind;
use crate::toml_reader::Section;
use crate::upstream::{Adapter, Decoder};

pub const KIND: Kind = Kind { name: "openai-chat", remote: true, pasted_paths: &["/chat/completions"], build };

fn build(section: &mut Section<'_>) -> Box<dyn Adapter> {
    let mut settings = Settings::read(section, KIND.name, "max_tokens");
    if section.get("include_usage").unwrap_or(true) {
        settings.default_field("stream_options", json!({"include_usage": true}));
    }
    let api = Chat {
        replay: section.choice("reasoning_replay").unwrap_or_default(),
        think_tags: section.get("think_tags").unwrap_or(true),
        alternate_roles: section.get("alternate_roles").unwrap_or(false),
    };
    Box::new(Model { api, settings })
}

struct Chat {
    replay: Replay,
    think_tags: bool,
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
    const RUN_PATH: &[&str] = &["chat", "completions"];
    const MODELS_PATH: &[&str] = &["models"];
    const MEDIA: &[MediaKind] = &[MediaKind::Image, MediaKind::Audio, MediaKind::Document];

    fn request(&self, prompt: &Prompt<'_>) -> impl Serialize {
        request::build(self, prompt)
    }

    fn decoder(&self, reply: Reply) -> impl Decoder + 'static {
        ChatDecoder::new(reply, self.think_tags)
    }
}

#[cfg(fuzzing)]
pub fn fuzzed(reply: Reply) -> impl Decoder {
    ChatDecoder::new(reply, true)
}
