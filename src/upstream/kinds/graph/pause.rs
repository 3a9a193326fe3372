//! The ways in which a graph pauses.

use serde_json::{Value, json};

use super::approval;
use crate::agui::approval::{Decision, Proposal, Terms};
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
        by_langgraph: true,
        ..Interrupt::default()
    }
}

/// A pause that the graph was compiled with. It asks no question, and only waits for leave to go on.
pub fn breakpoint(node: Option<String>) -> Interrupt {
    let reason = Some(BREAKPOINT.to_owned());
    let response_schema = Some(json!({"type": "object", "properties": {"approved": {"type": "boolean"}}}));
    Interrupt { id: mint_id(), reason, node, response_schema, memo: Some(BREAKPOINT.into()), ..Interrupt::default() }
}

/// No graph code sees the answer to a breakpoint, so it is an approval.
pub fn breakpoint_terms(interrupt: &Interrupt) -> Option<Terms> {
    marks_a_breakpoint(interrupt).then(|| Terms { needs_no_payload: true, ..Terms::of(Proposal::default()) })
}

pub fn is_breakpoint(answer: &Answer) -> bool {
    marks_a_breakpoint(&answer.interrupt)
}

fn marks_a_breakpoint(interrupt: &Interrupt) -> bool {
    interrupt.memo.as_ref().is_some_and(|memo| memo == BREAKPOINT)
}

pub fn lets_pass(answer: &Answer) -> bool {
    *answer.decision() == Decision::Approve
}

pub fn pause_lost() -> UpstreamError {
    let error = UpstreamError::new(Reason::UpstreamNotFound, "the upstream's thread no longer waits at the interrupt");
    UpstreamError { delivery: Delivery::Pointless, ..error }
}
