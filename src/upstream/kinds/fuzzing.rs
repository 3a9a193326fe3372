//! Every decoder and framing, by the name of its fuzz target.

use serde_json::Value;

use super::model::{Issuer, Reply};
use super::{a2a, adk, ag_ui, ai_sdk, anthropic, http, langgraph, openai_chat, openai_responses, tenxgraph};
use crate::agui::{Ending, Update};
use crate::upstream::{AnswerReader, Decoder, Flow, Frame, Framing, Sink, UpstreamError};

pub fn reading(target: &str) -> Option<AnswerReader> {
    let reply = Reply::new(Issuer::new(target, "model"));
    let (framing, decoder): (_, Box<dyn Decoder>) = match target {
        "sse" => return Some(AnswerReader::new(Framing::Sse, Box::new(Echo), 512)),
        "ndjson" => return Some(AnswerReader::new(Framing::Lines, Box::new(Echo), 512)),
        "ai-sdk" => (Framing::Sse, Box::new(ai_sdk::fuzzed())),
        "http" => return mapped(include_str!("../../../tests/fixtures/http/every-key.toml"), "text/event-stream"),
        "http-text" => return mapped("request = '{{text}}'\nframing = 'sse'", "text/event-stream"),
        "n8n" | "dify" | "flowise" | "langserve" => return mapped(&format!("preset = {target:?}"), "application/json"),
        "openai-chat" => (Framing::Sse, Box::new(openai_chat::fuzzed(reply))),
        "openai-responses" => (Framing::Sse, Box::new(openai_responses::fuzzed(reply))),
        "anthropic" => (Framing::Sse, Box::new(anthropic::fuzzed(reply))),
        "langgraph" => (Framing::Sse, Box::new(langgraph::fuzzed())),
        "10xgraph" => (Framing::Lines, Box::new(tenxgraph::fuzzed())),
        "ag-ui" => (Framing::Sse, Box::new(ag_ui::fuzzed())),
        "a2a" => (Framing::Sse, Box::new(a2a::fuzzed())),
        "adk" => (Framing::Sse, Box::new(adk::fuzzed())),
        _ => return None,
    };
    Some(AnswerReader::new(framing, decoder, 1 << 20))
}

fn mapped(keys: &str, content_type: &str) -> Option<AnswerReader> {
    let (framing, decoder) = http::decoder_for(keys, content_type)?;
    Some(AnswerReader::new(framing, Box::new(decoder()), 4096))
}

/// Makes each frame show in the stream.
struct Echo;

impl Decoder for Echo {
    fn frame(&mut self, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        out.push(Update::Custom { name: &format!("{frame:?}"), value: &Value::Null })?;
        Ok(Flow::More)
    }

    fn eof(&mut self, _: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        Ok(Ending::Success)
    }
}
