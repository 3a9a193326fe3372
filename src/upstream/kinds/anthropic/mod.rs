//! Anthropic's Messages API.

mod decoder;
mod request;
#[cfg(test)]
mod tests;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use self::decoder::MessagesDecoder;
use super::Kind;
use super::model::{Api, Model, Prompt, Reply, Settings};
use crate::agui::MediaKind;
use crate::toml_reader::Section;
use crate::upstream::{Adapter, Decoder};

pub const KIND: Kind = Kind { name: "anthropic", remote: true, pasted_paths: &["/v1/messages", "/v1"], build };

const DEFAULT_MAX_TOKENS: u32 = 8192;

/// The envelope kind of a [`Seal`].
const THINKING_KIND: &str = "thinking";

/// What lets a thinking block go back.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Seal {
    Signature(String),
    Redacted(String),
}

fn build(section: &mut Section<'_>) -> Box<dyn Adapter> {
    let mut settings = Settings::read(section, KIND.name, "max_tokens");
    settings.default_field("max_tokens", DEFAULT_MAX_TOKENS.into());
    Box::new(Model { api: Messages, settings })
}

struct Messages;

impl Api for Messages {
    const RUN_PATH: &[&str] = &["v1", "messages"];
    const MODELS_PATH: &[&str] = &["v1", "models"];
    const MEDIA: &[MediaKind] = &[MediaKind::Image, MediaKind::Document];
    const API_KEY_HEADER: HeaderName = HeaderName::from_static("x-api-key");

    fn headers(&self) -> HeaderMap {
        HeaderMap::from_iter([(HeaderName::from_static("anthropic-version"), HeaderValue::from_static("2023-06-01"))])
    }

    fn request(&self, prompt: &Prompt<'_>) -> impl Serialize {
        request::build(prompt)
    }

    fn decoder(&self, reply: Reply) -> impl Decoder + 'static {
        MessagesDecoder::new(reply)
    }
}

#[cfg(fuzzing)]
pub fn fuzzed(reply: Reply) -> impl Decoder {
    MessagesDecoder::new(reply)
}
