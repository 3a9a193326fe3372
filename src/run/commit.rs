//! A run's commits after its first: each stores what the store does not have yet.

use std::mem::take;
use std::sync::Arc;

use tokio::task::JoinHandle;

use super::run_loop::Run;
use super::saved::Saved;
use super::screening::verdict_events;
use crate::agui::{Ending, Reason};
use crate::audit;
use crate::memory::off_worker_when_large;
use crate::store::{self, Release, Write};
use crate::upstream::UpstreamError;

/// A write that the run does not wait for.
pub(super) struct Progress {
    writing: JoinHandle<store::Result<bool>>,
    appended: Vec<String>,
    after: Saved,
}

impl Run {
    /// Stores the run so far, and keeps the lease.
    pub(super) async fn commit(&mut self) -> Result<(), UpstreamError> {
        self.await_progress().await;
        self.note_whole_messages();
        self.note_turn();
        let (write, after) = self.saved.changes(&self.guard.thread, &self.out);
        self.save(write, None).await?;
        self.guard.thread.version += 1;
        self.saved = after;
        Ok(())
    }

    /// Stores the rest, charges the caller and ends the lease, all at once.
    pub(super) async fn last_commit(&mut self, ending: &Ending) -> Result<(), UpstreamError> {
        self.await_progress().await;
        let write = self.saved.last_changes(&self.guard.thread, &self.out);
        let release = Release { charge: Some(self.charge(ending)) };
        self.save(write, Some(release)).await?;
        self.guard.note_lease_ended();
        Ok(())
    }

    /// Begins to store an unfinished turn, and says whether it has: a slow store holds up no token.
    pub(super) async fn start_saving_progress(&mut self) -> bool {
        if self.progress.as_ref().is_some_and(|progress| !progress.writing.is_finished()) {
            return false;
        }
        self.await_progress().await;
        self.memory.before_storing().await;
        self.note_turn();
        let (write, after) = self.saved.progress(&self.guard.thread, &self.out);
        let appended = write.append.iter().map(|message| message.id.clone()).collect();
        let (store, run_uuid) = (Arc::clone(&self.guard.runner.store), self.guard.run_uuid.clone());
        let feed = Arc::clone(&self.feed);
        let saving = Box::pin(async move {
            let saved = store.save(write, &run_uuid, None).await;
            // If renewals fail, this is the first news that another run has the thread.
            if let Ok(false) = saved {
                feed.stop(Ending::Failed(Reason::Lost));
            }
            saved
        });
        let writing = tokio::spawn(off_worker_when_large(self.request.memory.clone(), saving));
        self.progress = Some(Box::new(Progress { writing, appended, after }));
        true
    }

    pub(super) async fn await_progress(&mut self) {
        let Some(progress) = self.progress.take() else { return };
        if let Ok(Ok(true)) = progress.writing.await {
            self.guard.thread.version += 1;
            self.saved = progress.after;
        } else {
            self.saved.doubt(progress.appended);
        }
    }

    pub(super) async fn save(&mut self, mut write: Write, release: Option<Release>) -> Result<(), UpstreamError> {
        // Readers need not wait for the store.
        self.out.hand_over(|bytes| self.feed.publish(bytes));
        let events = self.unsaved_events.get_mut();
        events.extend(self.checks.iter().flat_map(|checks| verdict_events(&self.request, checks)));
        let store = &self.guard.runner.store;
        let unavailable = |error| UpstreamError::new(Reason::StoreUnavailable, error);
        if !self.request.mode.is_stored() {
            audit::record(&**store, take(events)).await;
            let Some(charge) = release.and_then(|release| release.charge) else { return Ok(()) };
            return store.charge(charge).await.map_err(unavailable);
        }
        write.audit.clone_from(events);
        if !store.save(write, &self.guard.run_uuid, release).await.map_err(unavailable)? {
            return Err(UpstreamError::new(Reason::Lost, "the run no longer holds its thread"));
        }
        audit::log(&take(events));
        Ok(())
    }
}
