//! A run's hold on its thread. However the run is dropped, a panic included, the thread is freed and the stream ends.

use std::sync::Arc;

use super::Runner;
use crate::agui::{Ending, Journal, Outcome, Reason, RunIds, mint_id};
use crate::live::{Feed, ThreadSnapshot};
use crate::memory::Reservation;
use crate::store::Thread;

pub(super) struct RunGuard {
    pub(super) runner: Arc<Runner>,
    pub(super) run_uuid: String,
    /// With the version that the store holds, and the state machine as the run has left it.
    pub(super) thread: Thread,
    ids: RunIds,
    holds_lease: bool,
    feed: Option<Arc<Feed>>,
}

impl RunGuard {
    pub(super) fn new(runner: Arc<Runner>, thread: Thread, run_uuid: String, ids: RunIds) -> Self {
        Self { runner, run_uuid, thread, ids, holds_lease: true, feed: None }
    }

    /// For a thread that is not in the store.
    pub(super) fn without_lease(runner: Arc<Runner>, thread: Thread, ids: RunIds) -> Self {
        Self { runner, run_uuid: mint_id(), thread, ids, holds_lease: false, feed: None }
    }

    /// Makes the run's feed, whose journal starts with `first_bytes`, and lets readers find it.
    pub(super) fn open_feed(&mut self, snapshot: ThreadSnapshot, memory: Reservation, first_bytes: &[u8]) -> Arc<Feed> {
        let thread_uuid = if self.holds_lease { self.thread.uuid.clone() } else { String::new() };
        let feed = Arc::new(Feed::new(self.run_uuid.clone(), thread_uuid).with_thread(snapshot).with_memory(memory));
        feed.publish(first_bytes);
        self.runner.live.runs.register(&feed);
        self.feed = Some(Arc::clone(&feed));
        feed
    }

    /// The feed is no longer the guard's to end.
    pub(super) fn give_up_feed(&mut self) {
        self.feed = None;
    }

    /// The run's last commit has ended the lease.
    pub(super) fn note_lease_ended(&mut self) {
        self.holds_lease = false;
    }
}

impl Drop for RunGuard {
    fn drop(&mut self) {
        let runs = &self.runner.live.runs;
        if self.holds_lease {
            self.runner.store.release(&self.thread, &self.run_uuid);
        }
        let Some(feed) = self.feed.take() else { return };
        if !feed.is_ended() {
            let mut journal = feed.with_journal(Journal::taking_over);
            journal.end(&Outcome::new(self.ids.clone(), Ending::Failed(Reason::Internal)));
            feed.publish(journal.pending());
        }
        runs.retire(&feed);
    }
}
