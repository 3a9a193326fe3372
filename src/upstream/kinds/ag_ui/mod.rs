//! Any server that speaks AG-UI. Its stream is decoded and sequenced again, since many break rules that clients enforce.

mod approval;
mod brackets;
mod decode;
mod ending;
mod envelope;
mod event;
mod items;
mod lanes;
mod linger;
mod probe;
mod request;
mod server_copy;
mod snapshot;
mod standalone;
#[cfg(test)]
mod tests;

use async_trait::async_trait;
use http::header::ACCEPT;
use serde_json::Value;

use self::decode::RunDecoder;
use self::envelope::Runtime;
use self::linger::Linger;
use self::request::Request;
use self::server_copy::ServerCopy;
use super::Kind;
use crate::agui::approval::Terms;
use crate::agui::{Interrupt, MediaKind};
use crate::toml_reader::Section;
use crate::upstream::{
    Abilities, Adapter, Call, Delivery, Exchange, Framing, InputRequest, Link, Response, UpstreamError,
};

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
    runtime: Runtime,
}

impl AgUi {
    fn new(section: &mut Section<'_>) -> Self {
        Self {
            raw_events: section.get("raw_events").unwrap_or(false),
            uuid_message_ids: section.get("uuid_message_ids").unwrap_or(false),
            props_are_listed: section.has("forwarded_props"),
            cancelled_value: section.get("cancelled_value").unwrap_or_default(),
            runtime: Runtime::new(section.text("graph")),
        }
    }

    /// Also gives the agent's name, if the server is a CopilotKit runtime.
    async fn send(&self, link: &Link, run: &Request<'_>) -> Result<(Response, Option<String>), UpstreamError> {
        let agent = match self.runtime.known_agent() {
            Some(agent) => agent,
            None => match link.send(link.post(&[], run).header(ACCEPT, "text/event-stream")).await {
                Err(refusal) if envelope::is_asked_for(&refusal) => Box::pin(self.runtime.find_agent(link)).await?,
                sent => return Ok((sent?, None)),
            },
        };
        let request = link.post(&[], &envelope::run(&agent, run)).header(ACCEPT, "text/event-stream");
        let sent = Box::pin(link.send(request)).await;
        if sent.as_ref().is_err_and(|error| error.delivery == Delivery::Refused) {
            self.runtime.forget();
        }
        Ok((sent?, Some(agent)))
    }
}

#[async_trait]
impl Adapter for AgUi {
    fn abilities(&self) -> Abilities {
        Abilities {
            client_tools: true,
            state: true,
            empty_turns: true,
            rewind: true,
            interrupts: true,
            approves_by_result: true,
            reasoning: true,
            side_effects: true,
            hides_its_copy: true,
            middleware: true,
            media: MediaKind::ALL,
            ..Abilities::NONE
        }
    }

    fn approval_terms(&self, interrupt: &Interrupt) -> Option<Terms> {
        approval::terms(interrupt)
    }

    async fn prepare<'a>(&'a self, _link: &Link, call: &'a Call<'a>) -> Result<InputRequest<'a>, UpstreamError> {
        Ok(InputRequest::new(async move |link| {
            let mut copy = ServerCopy::for_call(call, &link);
            let request = self.request(call).fitted_to(&copy, call);
            let (response, agent) = self.send(&link, &request).await?;
            let stop = agent.map(|agent| envelope::stop(&agent, request.thread()));
            copy.note_response(&link, response.headers());
            let linger = Linger::default();
            let body = linger.bound(response.into_body());
            let decoder = RunDecoder::new(self.raw_events).for_call(call, request.into_sent(), linger, copy);
            Ok(Exchange { body, framing: Framing::Sse, decoder: Box::new(decoder.stopped_by(stop)) })
        }))
    }

    async fn probe(&self, link: &Link) -> Result<String, String> {
        probe::probe(link, &self.runtime).await
    }
}

#[cfg(fuzzing)]
pub fn fuzzed() -> impl crate::upstream::Decoder {
    RunDecoder::new(true)
}
