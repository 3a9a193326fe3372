//! Terminal events and their interrupts.

use serde_json::Value;

use super::event::unknown_fields;
use crate::agui::{Ending, Extra, Interrupt, Update, Usage, mint_id};
use crate::upstream::kinds::graph::{self, Members, lenient};
use crate::upstream::kinds::lenient::Text;
use crate::upstream::{Sink, UpstreamError};

/// What a terminal event says. It is held until the stream ends, because it may be that of a replayed run.
pub struct Terminal {
    ending: Result<Ending, UpstreamError>,
    usage: Vec<Usage>,
    result: Value,
    metadata: Extra,
}

impl Terminal {
    pub fn finished(mut event: Members<'_>, legacy_interrupt: Option<Interrupt>) -> Result<Self, UpstreamError> {
        let ending = match (outcome(&mut event)?, legacy_interrupt) {
            (Ending::Success, Some(interrupt)) => Ending::Interrupted(vec![interrupt]),
            (ending, _) => ending,
        };
        Ok(Self {
            ending: Ok(ending),
            usage: usage(&mut event),
            result: event.take("result").unwrap_or_default(),
            metadata: event.take("metadata").unwrap_or_default(),
        })
    }

    /// Its metadata is left out, since that may hold the error's text too.
    pub fn error(mut event: Members<'_>, frame: &str) -> Self {
        let ending = match event.text("code").as_deref() {
            Some("abort") => Ok(Ending::Cancelled),
            _ => Err(UpstreamError::reported(frame)),
        };
        Self { ending, usage: usage(&mut event), result: Value::Null, metadata: Extra::new() }
    }

    pub fn is_mastras(&self) -> bool {
        self.metadata.contains_key("mastra")
    }

    /// A run that has finished may still fail. One that has failed stays as it is.
    pub fn followed_by(self, late_error: Self) -> Self {
        match self.ending {
            Ok(Ending::Cancelled) | Err(_) => self,
            Ok(_) if late_error.usage.is_empty() => Self { usage: self.usage, ..late_error },
            Ok(_) => late_error,
        }
    }

    pub fn report(self, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        for usage in self.usage {
            out.push(Update::Usage(usage))?;
        }
        out.push(Update::Result(self.result))?;
        out.push(Update::RunMetadata(self.metadata))?;
        self.ending
    }
}

/// The interrupt that a `CUSTOM` event stands for. The LangGraph integration pauses that way, and then reports success.
pub fn legacy_interrupt(name: &str, value: &Value) -> Option<Interrupt> {
    (name == "on_interrupt").then(|| {
        let inner = value.as_str().and_then(|text| serde_json::from_str(text).ok()).filter(Value::is_object);
        Interrupt { by_command: true, ..graph::interrupt_from(mint_id(), inner.unwrap_or_else(|| value.clone())) }
    })
}

fn usage(event: &mut Members<'_>) -> Vec<Usage> {
    event.remove("usage").and_then(|raw| lenient(raw).or_else(|| Some(vec![lenient(raw)?]))).unwrap_or_default()
}

/// What `RUN_FINISHED` says. Drafts of the protocol had the outcome as a word, with one `interrupt` beside it.
/// An outcome of a later version reads as a success, as the specification has it, but one of the wrong shape does not.
fn outcome(event: &mut Members<'_>) -> serde_json::Result<Ending> {
    let Some(raw) = event.remove("outcome") else { return Ok(Ending::Success) };
    let mut outcome = Members::default();
    let kind = match lenient::<Text<'_>>(raw) {
        Some(word) => word,
        None => {
            outcome = serde_json::from_str(raw.get())?;
            outcome.take_checked("type")?.unwrap_or_default()
        }
    };
    Ok(match &*kind {
        "cancelled" => Ending::Cancelled,
        "interrupt" => {
            let mut interrupts: Vec<Members<'_>> = outcome.take_checked("interrupts")?.unwrap_or_default();
            if interrupts.is_empty() {
                interrupts.push(event.take("interrupt").unwrap_or_default());
            }
            Ending::Interrupted(interrupts.into_iter().map(interrupt).collect())
        }
        _ => Ending::Success,
    })
}

/// The question is copied out of the metadata, so that each route can also put it where its clients look.
fn interrupt(mut fields: Members<'_>) -> Interrupt {
    let metadata: Extra = fields.take("metadata").unwrap_or_default();
    Interrupt {
        id: fields.take("id").unwrap_or_else(mint_id),
        reason: fields.take("reason"),
        message: fields.take("message"),
        tool_call_id: fields.take("toolCallId"),
        response_schema: fields.take("responseSchema"),
        expires_at: fields.take("expiresAt"),
        subagent_run_id: fields.take("subagentRunId"),
        value: fields
            .take("payload")
            .or_else(|| ["value", "payload"].iter().find_map(|key| metadata.get(*key).cloned())),
        metadata,
        extra: unknown_fields(&fields),
        ..Interrupt::default()
    }
}
