//! A run's entries in the audit trail.

use serde_json::{Value, json};

use super::RunContext;
use crate::audit;
use crate::store::AuditEvent;

fn event(context: &RunContext, action: &str, details: Value) -> AuditEvent {
    AuditEvent {
        agent: Some(context.agent.id.clone()),
        thread: Some(context.input.thread_id.clone()),
        run: Some(context.input.run_id.clone()),
        ..audit::event(action, &context.principal.caller.owner, details)
    }
}

/// `call_id` is `None` for a call that an MCP App makes, and `server` for a tool that is no MCP server's.
pub(super) fn tool_call(
    context: &RunContext,
    call_id: Option<&str>,
    tool: &str,
    server: Option<&str>,
    is_allowed: bool,
) -> AuditEvent {
    let decision = if is_allowed { "run" } else { "denied" };
    event(context, "tool_call", json!({"toolCallId": call_id, "tool": tool, "server": server, "decision": decision}))
}

/// What the thread's owner has done to a request for approval.
pub(super) fn referral(context: &RunContext, details: Value) -> AuditEvent {
    event(context, "approval", details)
}

/// What the guards have found since this was last called.
pub(super) fn verdicts(context: &RunContext) -> Vec<AuditEvent> {
    let verdicts = context.checks.iter().flat_map(|checks| checks.take_verdicts());
    verdicts.map(|verdict| event(context, "guard", json!(verdict))).collect()
}

/// `decision` is a fixed word, since the answer may be the user's text.
pub(super) fn approval(
    context: &RunContext,
    interrupt_id: Option<&str>,
    call_id: Option<&str>,
    tool: Option<&str>,
    decision: &'static str,
) -> AuditEvent {
    let details = json!({"interruptId": interrupt_id, "toolCallId": call_id, "tool": tool, "decision": decision});
    event(context, "approval", details)
}
