//! A run's entries in the audit trail.

use serde_json::{Value, json};

use super::RunContext;
use crate::agui::{Answer, Message};
use crate::audit;
use crate::policy::approval::Decision;
use crate::store::AuditEvent;
use crate::thread::{CallStatus, Calls, Wait};

fn event(context: &RunContext, action: &str, details: Value) -> AuditEvent {
    AuditEvent {
        agent: Some(context.agent.id.clone()),
        thread: Some(context.input.thread_id.clone()),
        run: Some(context.input.run_id.clone()),
        ..audit::event(action, &context.caller.owner, details)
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

/// What the guards have found since this was last called.
pub(super) fn verdicts(context: &RunContext) -> Vec<AuditEvent> {
    let verdicts = context.checks.iter().flat_map(|checks| checks.take_verdicts());
    verdicts.map(|verdict| event(context, "guard", json!(verdict))).collect()
}

/// One event for each interrupt that is answered, or for each tool where an interrupt asks about several.
pub(super) fn answers(context: &RunContext, answers: &[Answer], calls: &Calls, history: &[Message]) -> Vec<AuditEvent> {
    let mut events = Vec::new();
    for answer in answers {
        let interrupt = &answer.interrupt;
        let held = CallStatus::Waiting(Wait::Approval(interrupt.id.clone()));
        let is_own_approval = calls.iter().any(|call| call.status == held);
        for (at, tool) in tools_asked_about(answer, history).into_iter().enumerate() {
            let details = json!({
                "interruptId": interrupt.id,
                "toolCallId": interrupt.tool_call_id,
                "tool": tool,
                "decision": decision(answer, at, is_own_approval),
            });
            events.push(event(context, "approval", details));
        }
    }
    events
}

fn tools_asked_about<'a>(answer: &'a Answer, history: &'a [Message]) -> Vec<Option<&'a str>> {
    let question = answer.interrupt.value.as_ref().unwrap_or(&Value::Null);
    // LangChain's middleware lists them in its question.
    let actions = question.get("action_requests").or(question.get("actionRequests")).and_then(Value::as_array);
    if let Some(actions) = actions.filter(|actions| !actions.is_empty()) {
        return actions.iter().map(|action| action["name"].as_str()).collect();
    }
    let mut calls = history.iter().rev().flat_map(|message| &message.tool_calls);
    let call = answer.interrupt.tool_call_id.as_ref().and_then(|id| calls.find(|call| call.id == *id));
    vec![call.map(|call| call.function.name.as_str())]
}

/// A fixed word, since the payload may be the user's text. `answered` is whatever says neither yes nor no.
fn decision(answer: &Answer, action: usize, is_own_approval: bool) -> &'static str {
    let payload = &answer.payload;
    if answer.cancelled {
        return "cancelled";
    }
    if is_own_approval {
        return match Decision::of(answer) {
            Decision::Approved => "approved",
            Decision::Edited(_) => "edited",
            Decision::Declined => "declined",
        };
    }
    let listed = payload.get("decisions").map(|decisions| &decisions[action]["type"]);
    let verdict = listed.or(payload.get("approved")).or(payload.get("confirmed")).unwrap_or(payload);
    let word = verdict.as_str().map(str::to_owned).or(verdict.as_bool().map(|yes| yes.to_string()));
    match word.unwrap_or_default().trim().to_ascii_lowercase().as_str() {
        "edit" => "edited",
        "true" if !payload["editedArgs"].is_null() => "edited",
        "true" | "yes" | "ok" | "approve" | "approved" | "confirm" | "confirmed" => "approved",
        "false" | "no" | "reject" | "rejected" => "declined",
        _ => "answered",
    }
}
