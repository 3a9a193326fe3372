//! Sends stored events, each at least once.

use std::time::Duration;

use futures_util::future::join_all;

use super::hook::{Hook, TIMEOUT};
use crate::clock::{self, DAY, Millis};
use crate::store::{self, DueEvent, Store};
use crate::telemetry::Metrics;

/// The seconds after each failed try. The last is repeated.
const WAITS: [Millis; 9] = [1, 5, 30, 120, 300, 1800, 2 * 3600, 5 * 3600, 10 * 3600];

/// How long an event is tried, and how many one hook may have waiting.
const MAX_AGE: Millis = 3 * DAY;
const MAX_WAITING: i64 = 100_000;

const AT_ONCE: u32 = 32;
const POLL: Duration = Duration::from_millis(200);

/// The pause after a round in which nothing arrived, so that a receiver which is down costs little.
const PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_hours(1);

/// Sends some of the hook's events that are due, and returns how long to wait before the next round.
pub async fn round(hook: &Hook, store: &dyn Store, metrics: &Metrics) -> store::Result<Duration> {
    if hook.is_gone() {
        return Ok(PAUSE);
    }
    let until = clock::now() + TIMEOUT.as_millis() as Millis + 2000;
    let due = store.take_due_events(&hook.key, AT_ONCE, until).await?;
    if due.is_empty() {
        return Ok(POLL);
    }
    let results = join_all(due.iter().map(|due| hook.send(&due.event.id, &due.event.body))).await;
    let failures: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
    metrics.record_hook_events("delivered", results.len() - failures.len());
    metrics.record_hook_events("failed", failures.len());
    if let Some(error) = failures.first() {
        let (status, reason) = (error.status.map(|status| status.as_u16()), error.reason.name());
        let fate = if hook.is_gone() { "it is off until the next reload" } else { "they will be sent again" };
        tracing::warn!(
            hook = hook.origin,
            count = failures.len(),
            status,
            reason,
            "a web hook did not take events; {fate}"
        );
    }

    let asked_for = failures.iter().filter_map(|error| error.retry_after).max().unwrap_or_default().min(LONGEST_PAUSE);
    let pause = match failures.len() {
        count if count == results.len() => PAUSE,
        _ if results.len() < AT_ONCE as usize => POLL,
        _ => Duration::ZERO,
    };
    let settled = due.into_iter().zip(&results).map(|(due, result)| {
        let next = result.is_err().then(|| next_try(&due, asked_for));
        (due, next)
    });
    store.settle_events(settled.collect()).await?;
    Ok(pause.max(asked_for))
}

fn next_try(due: &DueEvent, asked_for: Duration) -> Millis {
    let wait = WAITS[(due.tries.clamp(1, WAITS.len() as i64) - 1) as usize] * 1000;
    clock::now() + (wait + fastrand::i64(0..=wait / 10)).max(asked_for.as_millis() as Millis)
}

/// Keeps the outbox within its bounds. That also drops, in time, the events of a hook that is no longer configured.
pub async fn trim(store: &dyn Store, metrics: &Metrics) -> store::Result<()> {
    loop {
        let (dropped, left) = store.trim_outbox(clock::now() - MAX_AGE, MAX_WAITING).await?;
        metrics.waiting_hook_events.set(left);
        if dropped == 0 {
            return Ok(());
        }
        metrics.record_hook_events("dropped", dropped);
        tracing::error!(count = dropped, "events were dropped that a web hook never took");
    }
}
