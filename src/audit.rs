//! Who did what. An event goes to the store and to the log, and holds no conversation text.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;

use crate::clock;
use crate::clock::Millis;
use crate::store::{self, AuditEvent, Store};
use crate::thread::Thread;

/// Its details name the `visitor`, until the store takes that out with the name of the caller who claimed it.
pub const VISITOR_CLAIM: &str = "visitor_claim";

/// `caller` is who acted. `details` is an object, and must name no caller, since erasure would leave that name.
pub fn event(action: &str, caller: &str, details: Value) -> AuditEvent {
    static PROCESS: LazyLock<u64> = LazyLock::new(|| uuid::Uuid::new_v4().as_u64_pair().1);
    static COUNT: AtomicU32 = AtomicU32::new(0);
    AuditEvent {
        id: format!("{:016x}{:08x}", *PROCESS, COUNT.fetch_add(1, Ordering::Relaxed)),
        at: clock::now(),
        action: action.to_owned(),
        caller: caller.to_owned(),
        details: details.to_string(),
        ..AuditEvent::default()
    }
}

pub fn thread_event(action: &str, caller: &str, thread: &Thread, details: Value) -> AuditEvent {
    AuditEvent {
        owner: (thread.owner != caller).then(|| thread.owner.clone()),
        agent: Some(thread.agent.clone()),
        thread: Some(thread.id.clone()),
        ..event(action, caller, details)
    }
}

/// For events that a run has stored with its own commit.
pub fn log(events: &[AuditEvent]) {
    for AuditEvent { action, caller, owner, agent, thread, run, details, .. } in events {
        tracing::info!(action, caller, owner, agent, thread, run, %details, "audit");
    }
}

/// For what must not happen unless it is on record.
pub async fn require(store: &dyn Store, event: AuditEvent) -> store::Result<()> {
    let (asked_at, events) = (event.at, vec![event]);
    log(&events);
    store.record(events, asked_at).await
}

/// For what has happened already, or has to happen even on a full disk. The log has the events either way.
/// `asked_at` is when the work began that they come of.
pub async fn record(store: &dyn Store, events: Vec<AuditEvent>, asked_at: Millis) {
    log(&events);
    if !events.is_empty()
        && let Err(error) = store.record(events, asked_at).await
    {
        tracing::error!(%error, "audit events were not stored");
    }
}
