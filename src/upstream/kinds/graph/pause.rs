//! The ways in which a graph pauses.

use serde_json::Value;

use super::approval;
use crate::agui::{Answer, Interrupt, Reason, mint_id};
use crate::upstream::{Delivery, UpstreamError};

const BREAKPOINT: &str = "breakpoint";

/// An interrupt from the value that was passed to LangGraph's `interrupt()`, read as its AG-UI integration reads it.
pub fn interrupt_from(id: String, value: Value) -> Interrupt {
    let field = |snake: &str, camel: &str| value.get(snake).or(value.get(camel));
    let text = |field: Option<&Value>| field.and_then(Value::as_str).map(str::to_owned);
    Interrupt {
        id,
        reason: text(value.get("reason")),
        message: text(value.get("message").or(Some(&value))).or_else(|| approval::description(&value)),
        tool_call_id: text(field("tool_call_id", "toolCallId")),
        response_schema: field("response_schema", "responseSchema").cloned(),
        expires_at: text(field("expires_at", "expiresAt")),
        value: Some(value),
        ..Interrupt::default()
    }
}

/// A pause that the graph was compiled with. It asks no question, and only waits for leave to go on.
pub fn breakpoint(node: Option<String>) -> Interrupt {
    let reason = Some(BREAKPOINT.to_owned());
    Interrupt { id: mint_id(), reason, node, memo: Some(BREAKPOINT.into()), ..Interrupt::default() }
}

pub fn is_breakpoint(answer: &Answer) -> bool {
    answer.interrupt.memo.as_ref().is_some_and(|memo| memo == BREAKPOINT)
}

/// No graph code sees the answer to a breakpoint, so the usual ways of saying no are understood here.
pub fn lets_pass(answer: &Answer) -> bool {
    !answer.cancelled && answer.payload != false && answer.payload["approved"] != false
}

pub fn pause_lost() -> UpstreamError {
    let error = UpstreamError::new(Reason::UpstreamNotFound, "the upstream's thread no longer waits at the interrupt");
    UpstreamError { delivery: Delivery::Pointless, ..error }
}
