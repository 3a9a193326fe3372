//! Terminal events and their interrupts.

use serde_json::Value;

use crate::agui::{Ending, Extra, Interrupt, Update, Usage, Violation, mint_id};
use crate::upstream::Sink;
use crate::upstream::kinds::graph::{self, Members, lenient};

/// The interrupt that a `CUSTOM` event stands for. The LangGraph integration pauses that way, and then reports success.
pub fn legacy_interrupt(name: &str, value: &Value) -> Option<Interrupt> {
    (name == "on_interrupt").then(|| {
        let inner = value.as_str().and_then(|text| serde_json::from_str(text).ok()).filter(Value::is_object);
        Interrupt { by_command: true, ..graph::interrupt_from(mint_id(), inner.unwrap_or_else(|| value.clone())) }
    })
}

pub fn report_usage(event: &mut Members<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
    let entries =
        event.remove("usage").and_then(|raw| lenient::<Vec<Usage>>(raw).or_else(|| Some(vec![lenient(raw)?])));
    entries.into_iter().flatten().try_for_each(|usage| out.push(Update::Usage(usage)))
}

/// What `RUN_FINISHED` says. Drafts of the protocol had the outcome as a word, with one `interrupt` beside it.
pub fn outcome(event: &mut Members<'_>) -> Ending {
    let raw = event.remove("outcome");
    let mut outcome: Members<'_> = raw.and_then(lenient).unwrap_or_default();
    match outcome.text("type").or_else(|| lenient(raw?)).as_deref() {
        Some("cancelled") => Ending::Cancelled,
        Some("interrupt") => {
            let listed: Option<Vec<Members<'_>>> = outcome.take("interrupts").filter(|list: &Vec<_>| !list.is_empty());
            let interrupts = listed.unwrap_or_else(|| vec![event.take("interrupt").unwrap_or_default()]);
            Ending::Interrupted(interrupts.into_iter().map(interrupt).collect())
        }
        _ => Ending::Success,
    }
}

/// The question is lifted out of the metadata, so that each route can put it where its clients look.
fn interrupt(mut fields: Members<'_>) -> Interrupt {
    let mut metadata: Extra = fields.take("metadata").unwrap_or_default();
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
            .or_else(|| ["value", "payload"].iter().find_map(|key| metadata.shift_remove(*key))),
        metadata,
        extra: super::decode::unknown_fields(&fields),
        ..Interrupt::default()
    }
}
