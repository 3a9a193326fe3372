//! OpenAI's Responses API, used statelessly: nothing is stored at the provider, and no item goes back with its id.

mod decoder;
mod event;
mod hosted;
mod request;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use serde_json::json;

use self::decoder::ResponsesDecoder;
use super::Kind;
use super::model::{Api, ClientTool, Model, Prompt, Reply, Settings};
use crate::agui::MediaKind;
use crate::toml_reader::Section;
use crate::upstream::Adapter;

pub const KIND: Kind = Kind { name: "openai-responses", remote: true, pasted_paths: &["/responses"], build };

/// The envelope kind of a [`CarriedReasoning`].
const REASONING_KIND: &str = "reasoning";
/// The envelope kind of a message's `phase`.
const PHASE_KIND: &str = "phase";

#[derive(Serialize, Deserialize)]
struct CarriedReasoning {
    encrypted_content: Option<String>,
    /// The text is the model's own reasoning and not a summary, so it goes back too.
    verbatim: bool,
}

fn build(section: &mut Section<'_>) -> Box<dyn Adapter> {
    let mut settings = Settings::read(section, KIND.name, "max_output_tokens");
    settings.default_field("store", false.into());
    settings.optional_field("include", json!(["reasoning.encrypted_content"]));
    Box::new(Model::new(Responses, settings))
}

struct Responses;

impl Api for Responses {
    type Decoder = ResponsesDecoder;

    const RUN_PATH: &[&str] = &["responses"];
    const MODELS_PATH: &[&str] = &["models"];
    const MEDIA: &[MediaKind] = &[MediaKind::Image, MediaKind::Document];

    fn request(&self, prompt: &Prompt<'_>) -> impl Serialize {
        request::build(prompt)
    }

    fn tool(tool: ClientTool<'_>) -> impl Serialize {
        request::tool(tool)
    }

    fn decoder(&self, _prompt: &Prompt<'_>, reply: Reply) -> ResponsesDecoder {
        ResponsesDecoder::new(reply)
    }
}

#[cfg(fuzzing)]
pub fn fuzzed(reply: Reply) -> impl crate::upstream::Decoder {
    ResponsesDecoder::new(reply)
}
