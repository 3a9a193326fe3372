//! A reader who comes back with the id of a queued run's `RUN_STARTED`. The run had no UUID then, so that event's id
//! holds the `runId`.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::retold::retold;
use super::snapshots::snapshots_of;
use super::subscriber::feed_of;
use super::watch::{READER_MEMORY, find, reload};
use super::{Live, Start, Subscriber, Watch};
use crate::agui::RunIds;
use crate::refusal::{Cause, Refusal};
use crate::store::{self, Metered};
use crate::thread::{RunRecord, Thread};

const PREFIX: &str = "queued.";

/// For the feed of a run that waits.
pub fn queued_name(run_id: &str) -> String {
    format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(run_id))
}

/// The `runId`, if the event is from such a feed.
pub fn queued_run_of(event_id: &str) -> Option<String> {
    let name = feed_of(event_id)?;
    String::from_utf8(URL_SAFE_NO_PAD.decode(name.strip_prefix(PREFIX)?).ok()?).ok()
}

pub(super) struct Awaited {
    /// As the reader found it.
    pub(super) thread: Thread,
    pub(super) run_id: String,
}

/// What follows the run's `RUN_STARTED`: snapshots, and then its events or at least its ending.
pub(super) struct Rest {
    pub(super) reader: Subscriber,
    pub(super) run_uuid: String,
    /// Of the thread, from that run or after it.
    pub(super) version: i64,
}

impl Awaited {
    /// `None` while the run waits, for its turn or for a takeover.
    pub(super) async fn rest(&self, live: &Arc<Live>, watch: &Watch<'_>) -> Result<Option<Rest>, Refusal> {
        let (memory, store) = (watch.memory, Metered { store: &*live.store, memory: watch.memory });
        // One commit moves a run from the queue to the records, so in this order it cannot be missed.
        if store.in_turn(live.store.queued_ids(&self.thread)).await?.contains(&self.run_id) {
            return Ok(None);
        }
        let found = store.run(&self.thread, &self.run_id).await?;
        let run: Option<RunRecord> = found.as_ref().and_then(|found| store::decode(&found.record));

        memory.grow(READER_MEMORY).await?;
        let stored = reload(live, &self.thread, memory).await?;
        let thread = stored.as_ref().map_or(&self.thread, |stored| &stored.thread);
        if thread.owner != self.thread.owner {
            return Err(Cause::Forbidden.because("the thread has another owner now"));
        }
        let (run_uuid, version) = (run.as_ref().map(|run| run.uuid.clone()).unwrap_or_default(), thread.version);
        let feed = match stored.is_some() && !thread.has_passed_on(&run_uuid) {
            true => find(live, thread, &run_uuid, None, memory).await?,
            false => None,
        };
        let (feed, snapshots, own_bytes) = match feed {
            Some(feed) => (Arc::clone(&feed), snapshots_of(live, &feed, memory).await?, 0),
            None if found.is_some_and(|found| found.is_running) => return Ok(None),
            None => {
                let request = run.as_ref().map_or(watch.request_id, |run| &run.request_id).to_owned();
                let ids = RunIds { thread: self.thread.id.clone(), run: self.run_id.clone(), request };
                let feed = retold(live, &self.thread, stored, run.as_ref(), ids);
                (Arc::clone(&feed), None, feed.with_journal(<[u8]>::len))
            }
        };
        memory.shrink_to(READER_MEMORY + own_bytes);
        let start = Start::going_on(&feed, snapshots);
        Ok(Some(Rest { reader: Subscriber::new(live, feed, watch.dialect, start), run_uuid, version }))
    }
}
