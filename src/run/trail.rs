//! A run's entries in the audit trail.

use serde_json::{Value, json};

use super::Request;
use super::run_loop::Run;
use crate::agui::{Answer, Message};
use crate::audit;
use crate::store::AuditEvent;
use crate::tools::McpTool;
use crate::tools::approval::{Decision, HeldCall};

pub(super) fn event(request: &Request, action: &str, details: Value) -> AuditEvent {
    AuditEvent {
        agent: Some(request.agent.id.clone()),
        thread: Some(request.input.thread_id.clone()),
        run: Some(request.input.run_id.clone()),
        ..audit::event(action, &request.caller.owner, details)
    }
}

impl Run {
    /// `call_id` is `None` for a call that an MCP App makes, and `tool` for one that is no MCP server's.
    pub(super) fn note_tool_call(&self, call_id: Option<&str>, tool: Option<&McpTool>, is_allowed: bool) {
        let call = call_id.and_then(|id| self.out.transcript().call(id));
        let details = json!({
            "toolCallId": call_id,
            "tool": call.map(|(call, _)| &call.function.name).or(tool.map(|tool| &tool.name)),
            "server": tool.map(|tool| &tool.server.name),
            "decision": if is_allowed { "run" } else { "denied" },
        });
        self.unsaved_events.lock().push(event(&self.request, "tool_call", details));
    }
}

/// One event for each interrupt that is answered, or for each tool where an interrupt asks about several.
pub(super) fn answers(request: &Request, answers: &[Answer], history: &[Message]) -> Vec<AuditEvent> {
    let mut events = Vec::new();
    for answer in answers {
        let interrupt = &answer.interrupt;
        for (at, tool) in tools_asked_about(answer, history).into_iter().enumerate() {
            let details = json!({
                "interruptId": interrupt.id,
                "toolCallId": interrupt.tool_call_id,
                "tool": tool,
                "decision": decision(answer, at),
            });
            events.push(event(request, "approval", details));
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
fn decision(answer: &Answer, action: usize) -> &'static str {
    let payload = &answer.payload;
    if answer.cancelled {
        return "cancelled";
    }
    if answer.interrupt.by_gateway && HeldCall::of(answer).is_some_and(|held| held.asked.is_none()) {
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
