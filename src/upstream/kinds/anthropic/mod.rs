//! Anthropic's Messages API.

mod decoder;
mod event;
mod hosted;
mod request;
#[cfg(test)]
mod tests;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use self::decoder::MessagesDecoder;
use self::hosted::HostedCalls;
use super::Kind;
use super::model::{Api, ClientTool, Model, Prompt, Reply, Settings};
use crate::agui::MediaKind;
use crate::toml_reader::Section;
use crate::upstream::Adapter;

pub const KIND: Kind = Kind { name: "anthropic", remote: true, pasted_paths: &["/v1/messages", "/v1"], build };

const DEFAULT_MAX_TOKENS: u32 = 8192;

/// The envelope kind of a [`Seal`].
const THINKING_KIND: &str = "thinking";

/// What lets a block go back that the thread holds as reasoning.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Seal {
    Signature(String),
    Redacted(String),
    /// A whole block, with the provider's summary of the conversation before it.
    Compaction(serde_json::Map<String, serde_json::Value>),
}

fn build(section: &mut Section<'_>) -> Box<dyn Adapter> {
    let mut settings = Settings::read(section, KIND.name, "max_tokens");
    settings.default_field("max_tokens", DEFAULT_MAX_TOKENS.into());
    Box::new(Model::new(Messages { prompt_cache: section.get("prompt_cache").unwrap_or(false) }, settings))
}

struct Messages {
    prompt_cache: bool,
}

impl Api for Messages {
    type Decoder = MessagesDecoder;

    const RUN_PATH: &[&str] = &["v1", "messages"];
    const MODELS_PATH: &[&str] = &["v1", "models"];
    const MEDIA: &[MediaKind] = &[MediaKind::Image, MediaKind::Document];
    const API_KEY_HEADER: HeaderName = HeaderName::from_static("x-api-key");

    fn headers(&self) -> HeaderMap {
        HeaderMap::from_iter([(HeaderName::from_static("anthropic-version"), HeaderValue::from_static("2023-06-01"))])
    }

    fn request(&self, prompt: &Prompt<'_>) -> impl Serialize {
        request::build(prompt, self.prompt_cache)
    }

    fn tool(tool: ClientTool<'_>) -> impl Serialize {
        request::tool(tool)
    }

    fn decoder(&self, prompt: &Prompt<'_>, reply: Reply) -> MessagesDecoder {
        MessagesDecoder::new(reply, HostedCalls::awaited_after(prompt))
    }
}

#[cfg(fuzzing)]
pub fn fuzzed(reply: Reply) -> impl crate::upstream::Decoder {
    MessagesDecoder::new(reply, HostedCalls::default())
}
