//! A run whose events are gone, told again from the store: the thread as it is now, and the run's own ending.

use std::sync::Arc;

use super::{Feed, Live};
use crate::agui::{Ending, Journal, Outcome, Reason, RunIds};
use crate::memory::Reservation;
use crate::store::{Conversation, Metered, ReadError};
use crate::thread::{RunRecord, Thread};

/// How far back in its thread a run is looked for by its UUID.
const RUNS_SOUGHT: u32 = 50;

/// With a queue the next run begins at once, so a run that has just ended need not be the last.
pub(super) async fn record_of(
    live: &Live,
    thread: &Thread,
    run_uuid: &str,
    memory: &Reservation,
) -> Result<Option<RunRecord>, ReadError> {
    if let Some(last) = thread.run_named(run_uuid) {
        return Ok(Some(last.clone()));
    }
    let latest = Metered { store: &*live.store, memory }.latest_runs(thread, RUNS_SOUGHT).await?;
    Ok(latest.into_iter().find(|run| run.is_named(run_uuid)))
}

/// A whole stream.
pub(super) fn retold(
    live: &Live,
    thread: &Thread,
    stored: Option<Conversation>,
    run: Option<&RunRecord>,
    ids: RunIds,
) -> Arc<Feed> {
    let mut journal = Journal::started(&ids);
    tell_the_end(&mut journal, live, stored, run, ids);
    let feed = Feed::new(run.map(|run| run.uuid.clone()).unwrap_or_default(), thread.uuid.clone());
    feed.publish(journal.pending());
    Arc::new(feed)
}

/// A run with no record, or whose thread is no longer `stored`, ends as lost.
pub(super) fn tell_the_end(
    journal: &mut Journal,
    live: &Live,
    stored: Option<Conversation>,
    run: Option<&RunRecord>,
    ids: RunIds,
) {
    let Some((Conversation { thread, mut messages, state, .. }, run)) = stored.zip(run) else {
        return journal.end(&Outcome::new(ids, Ending::Failed(Reason::Lost)));
    };
    messages.extend(thread.machine.shown_while_held().into_iter().flatten());
    journal.restate(&messages, state.as_ref(), &live.config.load().view_of(&thread));
    let is_earlier_failure = !run.ending().is_complete() && thread.run_named(&run.uuid).is_none();
    journal.end(&match is_earlier_failure {
        true => Outcome::new(ids, run.ending()),
        false => thread.outcome(ids, Some(&run.uuid)),
    });
}
