//! Reads the audit trail.

use serde_json::{Value, json};

use crate::clock::Millis;
use crate::front::context::Context;
use crate::front::period::{Period, timestamp};
use crate::front::reply::{self, Response};
use crate::front::threads::place_in_time;
use crate::refusal::Refusal;
use crate::store::{self, AuditEvent, AuditQuery};

pub async fn list(context: &Context, caller: Option<String>) -> Result<Response, Refusal> {
    let query = context.query();
    let (period, limit) = (Period::of(query)?, query.limit(100, 1000)?);
    let end = (period.last.unwrap_or(Millis::MAX).saturating_add(1), String::new());
    let wanted = AuditQuery {
        caller,
        action: query.get("action").map(|action| action.to_ascii_lowercase()),
        thread: query.get("threadId"),
        from: period.first.unwrap_or(0),
        before: place_in_time(query)?.min(end),
        limit: limit + 1,
    };
    let mut events = context.store().in_turn(context.gateway.store.audit(wanted)).await?;
    let has_more = events.len() > limit as usize;
    events.truncate(limit as usize);
    let next = events.last().filter(|_| has_more).map(|last| format!("{}_{}", last.at, last.id));
    Ok(reply::json(&json!({"events": events.iter().map(shown).collect::<Vec<_>>(), "nextCursor": next})))
}

/// One flat object, without the members that do not apply.
pub(super) fn shown(event: &AuditEvent) -> Value {
    let mut shown = json!({"id": event.id, "at": timestamp(event.at), "action": event.action, "caller": event.caller});
    let about = json!({"owner": event.owner, "agentId": event.agent, "threadId": event.thread, "runId": event.run});
    json_patch::merge(&mut shown, &about);
    json_patch::merge(&mut shown, &Value::Object(store::decode(&event.details).unwrap_or_default()));
    shown
}
