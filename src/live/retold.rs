//! A run whose events are gone, told again from the store: the thread as it is now, and the run's own ending.

use std::sync::Arc;

use super::{Feed, Live};
use crate::agui::{Ending, Journal, Outcome, Reason, RunIds};
use crate::store::Conversation;
use crate::thread::{RunRecord, Thread};

/// A run with no record, or whose thread is no longer `stored`, ends as lost.
pub(super) fn retold(
    live: &Live,
    thread: &Thread,
    stored: Option<Conversation>,
    run: Option<&RunRecord>,
    ids: RunIds,
) -> Arc<Feed> {
    let mut journal = Journal::started(&ids);
    let mut outcome = Outcome::new(ids.clone(), Ending::Failed(Reason::Lost));
    if let Some(Conversation { thread, mut messages, state, .. }) = stored {
        messages.extend(thread.machine.shown_while_held().into_iter().flatten());
        journal.restate(&messages, state.as_ref(), &live.config.load().view_of(&thread));
        match run.map(RunRecord::ending) {
            Some(ending) if ending.is_complete() => outcome = thread.outcome(ids, None),
            Some(ending) => outcome = Outcome::new(ids, ending),
            None => {}
        }
    }
    journal.end(&outcome);
    let feed = Feed::new(run.map(|run| run.uuid.clone()).unwrap_or_default(), thread.uuid.clone());
    feed.publish(journal.pending());
    Arc::new(feed)
}
