//! Guards for what a caller writes about a thread, outside any run.

use serde_json::json;

use super::context::Context;
use crate::agui::InvalidInput;
use crate::audit;
use crate::policy::guard::{Checks, Direction, Subject};
use crate::refusal::Refusal;
use crate::store::AuditEvent;
use crate::thread::Thread;

/// Masks the `text` of the request's `field`, or refuses it, as the thread's agent does with input.
pub(super) async fn screen(context: &Context, thread: &Thread, field: &str, text: &mut String) -> Result<(), Refusal> {
    let Some(agent) = context.config.agent(Some(&thread.agent)) else { return Ok(()) };
    let caller = &context.principal.caller.owner;
    let subject = Subject {
        caller: caller.clone(),
        agent: agent.id.clone(),
        thread: thread.id.clone(),
        request_id: context.request_id.clone(),
    };
    let checks = Checks::new(&agent.guards, subject);
    let checked = checks.check(Direction::Input, text, context.store()).await;
    let event = |verdict| AuditEvent {
        agent: Some(agent.id.clone()),
        thread: Some(thread.id.clone()),
        ..audit::event("guard", caller, json!(verdict))
    };
    let events: Vec<_> = checks.take_verdicts().into_iter().map(event).collect();
    if !events.is_empty() {
        audit::record(&*context.gateway.store, events, context.asked_at).await;
    }
    checked.map(drop).map_err(|_| InvalidInput::new(field, "was blocked by a content policy").into())
}
