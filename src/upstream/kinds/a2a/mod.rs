//! Agents that speak A2A, version 1.0 or 0.3. A thread is a context, and each run a task or the answer to one.

mod answer;
mod card;
mod decoder;
mod polling;
mod progress;
mod protocol;
mod send;
#[cfg(test)]
mod tests;
mod text;
mod thoughts;
mod wire;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Map, Value};

use self::answer::StatusText;
use self::card::Cards;
use self::decoder::{Pause, TaskDecoder};
use self::protocol::{History, Outgoing};
use super::{Kind, graph};
use crate::agui::{MediaKind, Reason, mint_id};
use crate::toml_reader::Section;
use crate::upstream::{Abilities, Adapter, Call, Exchange, Framing, InputRequest, Link, UpstreamError};

pub const KIND: Kind = Kind {
    name: "a2a",
    remote: true,
    pasted_paths: &["/.well-known/agent-card.json", "/.well-known/agent.json", "/message:stream", "/message:send"],
    build,
};

fn build(section: &mut Section<'_>) -> Box<dyn Adapter> {
    Box::new(A2a {
        cards: Cards::read(section),
        status_text: section.choice("status_text").unwrap_or_default(),
        send_metadata: section.get("send_metadata").unwrap_or(false),
    })
}

struct A2a {
    cards: Cards,
    status_text: StatusText,
    send_metadata: bool,
}

#[async_trait]
impl Adapter for A2a {
    fn abilities(&self) -> Abilities {
        Abilities {
            parses_state: true,
            state_needs: (!self.send_metadata).then_some("send_metadata = true"),
            interrupts: true,
            reasoning: true,
            side_effects: true,
            hides_its_copy: true,
            outlives_connection: true,
            rejoins: true,
            media: MediaKind::ALL,
            ..Abilities::NONE
        }
    }

    async fn prepare<'a>(&'a self, link: &Link, call: &'a Call<'a>) -> Result<InputRequest<'a>, UpstreamError> {
        let protocol = self.cards.protocol(link).await?;
        let answer = call.resume.first();
        let pause = answer.map(|answer| Pause::of(&answer.interrupt)).transpose()?;
        let parts = match (answer, &pause) {
            (Some(answer), Some(pause)) if answer.cancelled => {
                let task = pause.task.clone();
                return Ok(InputRequest::new(async move |link| {
                    protocol.cancel(&link, &task).await?;
                    let decoder = Box::new(TaskDecoder::declined(protocol));
                    Ok(Exchange { body: stream::empty().boxed(), framing: Framing::Whole, decoder })
                }));
            }
            (Some(answer), _) => vec![protocol.answer_part(&answer.payload)],
            // A task cannot be run again, so a client's retry has to start a new one with the same words.
            (None, _) => protocol.parts(if call.input.is_empty() { call.retried } else { call.input }, call.warnings),
        };
        if parts.is_empty() {
            return Err(UpstreamError::new(Reason::NothingToSend, "a message needs at least one part"));
        }
        if !self.send_metadata {
            graph::warn_of_context_and_props(call);
        }
        Ok(InputRequest::new(async move |link| {
            let message = Outgoing {
                context: Some(call.memo.and_then(Value::as_str).unwrap_or(call.thread)),
                task: pause.as_ref().map(|pause| pause.task.as_str()),
                parts,
                metadata: if self.send_metadata { metadata(call) } else { Map::new() },
            };
            let (body, framing) = send::send(&link, &protocol, message).await?;
            if protocol.streaming {
                let decoder = Box::new(TaskDecoder::new(protocol, self.status_text, pause));
                return Ok(Exchange { body, framing, decoder });
            }
            let answered = pause.as_ref().and_then(|pause| pause.question.clone());
            let first = body.map_ok(Vec::from).try_concat().await?;
            let body = polling::follow(link, protocol.clone(), first, answered);
            let decoder = Box::new(TaskDecoder::new(protocol, self.status_text, pause).polled());
            Ok(Exchange { body, framing: Framing::Lines, decoder })
        }))
    }

    async fn rejoin(
        &self,
        link: &Link,
        _call: &Call<'_>,
        handle: Option<&Value>,
    ) -> Result<Option<Exchange>, UpstreamError> {
        // The agent may have the message, and there is no asking which task it made of it.
        let unnamed = || UpstreamError::new(Reason::Lost, "the task's id was never stored");
        let start = handle.and_then(|handle| Pause::deserialize(handle).ok()).ok_or_else(unnamed)?;
        let protocol = self.cards.protocol(link).await?;
        if let Some(body) = send::subscribe(link, &protocol, &start.task).await {
            let decoder = Box::new(TaskDecoder::new(protocol, self.status_text, Some(start)).rejoined());
            return Ok(Some(Exchange { body, framing: Framing::Sse, decoder }));
        }
        let first = link.fetch(protocol.get(link, &start.task, History::With)).await?;
        let body = polling::follow(link.clone(), protocol.clone(), first, start.question.clone());
        let decoder = Box::new(TaskDecoder::new(protocol, self.status_text, Some(start)).polled());
        Ok(Some(Exchange { body, framing: Framing::Lines, decoder }))
    }

    async fn probe(&self, link: &Link) -> Result<String, String> {
        let (protocol, origin) = self.cards.discover(link).await.map_err(|error| match error.reason {
            Reason::Rejected if error.status.is_none() => error.detail,
            _ => error.advice(),
        })?;
        // Cards are public as a rule, so the credential and the endpoint are tried by asking for a task that is not there.
        let answer = match link.fetch(protocol.get(link, &mint_id(), History::Without)).await {
            Ok(body) => String::from_utf8_lossy(&body).into_owned(),
            Err(error) if wire::is_about_a_task(&error.detail) => error.detail,
            Err(error) => return Err(format!("{}; {origin}", error.advice())),
        };
        if wire::is_about_a_task(&answer) {
            return Ok(format!("reachable, and it speaks {protocol}; {origin}"));
        }
        Err(format!("it does not answer as {protocol}; check `url`, or set `protocol`; {origin}"))
    }
}

/// What AG-UI has and A2A has no field for.
fn metadata(call: &Call<'_>) -> Map<String, Value> {
    let context = serde_json::to_value(call.context).ok().filter(|_| !call.context.is_empty());
    let members = [
        ("context", context),
        ("state", call.state.map(|state| state.to_value())),
        ("forwardedProps", call.forwarded_props.cloned()),
    ];
    members.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

#[cfg(fuzzing)]
pub fn fuzzed() -> impl crate::upstream::Decoder {
    TaskDecoder::new(protocol::Protocol::new(protocol::Dialect::Current, true), StatusText::default(), None)
}
