//! Reads the audit trail.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::front::context::Context;
use crate::front::paging::{next_cursor, place_in_time};
use crate::front::period::{Period, Time};
use crate::front::reply::{self, Response};
use crate::refusal::Refusal;
use crate::store::{self, AuditEvent, AuditQuery};

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditTrail {
    events: Vec<Audited>,
    next_cursor: Option<String>,
}

/// Its other members depend on the action.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Audited {
    id: String,
    at: Time,
    action: String,
    caller: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thread_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run_id: Option<String>,
    #[serde(flatten)]
    details: Map<String, Value>,
}

impl From<AuditEvent> for Audited {
    fn from(AuditEvent { id, at, action, caller, owner, agent, thread, run, details }: AuditEvent) -> Self {
        let mut details: Map<String, Value> = store::decode(&details).unwrap_or_default();
        details.retain(|_, value| !value.is_null());
        Self { id, at: at.into(), action, caller, owner, agent_id: agent, thread_id: thread, run_id: run, details }
    }
}

pub async fn list(context: &Context, caller: Option<String>) -> Result<Response, Refusal> {
    let query = context.query();
    let (period, limit) = (Period::of(query)?, query.limit(100, 1000)?);
    let wanted = AuditQuery {
        caller,
        action: query.get("action").map(|action| action.to_ascii_lowercase()),
        thread: query.get("threadId"),
        from: period.first.unwrap_or(0),
        before: place_in_time(query)?.min((period.end(), String::new())),
        limit: limit + 1,
    };
    let mut events = context.store().in_turn(context.gateway.store.audit(wanted)).await?;
    let next_cursor = next_cursor(&mut events, limit, |last| format!("{}_{}", last.at, last.id));
    Ok(reply::json(&AuditTrail { events: events.into_iter().map(Audited::from).collect(), next_cursor }))
}
