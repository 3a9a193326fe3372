//! Any server that speaks AG-UI. Its stream is decoded and sequenced again, since many break rules that clients enforce.

mod decode;
mod ending;
mod items;
mod request;
mod snapshot;
#[cfg(test)]
mod tests;

use async_trait::async_trait;
use http::header::ACCEPT;
use serde_json::{Value, json};

use self::decode::RunDecoder;
use super::Kind;
use crate::agui::MediaKind;
use crate::toml_reader::Section;
use crate::upstream::{Abilities, Adapter, Call, Exchange, Framing, InputRequest, Link, UpstreamError};

pub const KIND: Kind =
    Kind { name: "ag-ui", remote: true, pasted_paths: &[], build: |section| Box::new(AgUi::new(section)) };

#[derive(Default)]
struct AgUi {
    /// Passes `RAW` events and `rawEvent` fields on. They carry prompts and internal state.
    raw_events: bool,
    uuid_message_ids: bool,
    /// The operator has said which `forwardedProps` pass, so none is held back here.
    props_are_listed: bool,
    /// The answer to a cancelled `on_interrupt`, which has no such status.
    cancelled_value: Value,
}

impl AgUi {
    fn new(section: &mut Section<'_>) -> Self {
        Self {
            raw_events: section.get("raw_events").unwrap_or(false),
            uuid_message_ids: section.get("uuid_message_ids").unwrap_or(false),
            props_are_listed: section.has("forwarded_props"),
            cancelled_value: section.get("cancelled_value").unwrap_or_default(),
        }
    }
}

#[async_trait]
impl Adapter for AgUi {
    fn abilities(&self) -> Abilities {
        Abilities {
            client_tools: true,
            state: true,
            rewind: true,
            interrupts: true,
            reasoning: true,
            side_effects: true,
            media: MediaKind::ALL,
            ..Abilities::NONE
        }
    }

    async fn prepare<'a>(&'a self, _link: &Link, call: &'a Call<'a>) -> Result<InputRequest<'a>, UpstreamError> {
        Ok(InputRequest::new(async move |link| {
            let response = link.send(link.post(&[], &self.request(call)).header(ACCEPT, "text/event-stream")).await?;
            Ok(Exchange::new(response, Framing::Sse, RunDecoder::new(self.raw_events)))
        }))
    }

    /// The protocol has only the run request, so this sends a body that no server can run and expects a refusal.
    async fn probe(&self, link: &Link) -> Result<String, String> {
        let Err(error) = link.send(link.post(&[], &json!([])).header(ACCEPT, "text/event-stream")).await else {
            return Ok("answers, and did not refuse an invalid run".to_owned());
        };
        match error.status.map(|status| status.as_u16()) {
            Some(400 | 422) => Ok("answers, and refuses an invalid run".to_owned()),
            Some(405) => Err("that address takes no POST; set `url` to the AG-UI endpoint itself".to_owned()),
            _ => Err(error.advice()),
        }
    }
}

#[cfg(fuzzing)]
pub fn fuzzed() -> impl crate::upstream::Decoder {
    RunDecoder::new(true)
}
