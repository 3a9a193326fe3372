//! Copies the journal of one of this replica's runs into the store.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use tokio::time::{Instant, sleep};

use super::{OUTAGE, PIECE_POLL, RETRY_PAUSE};
use crate::live::snapshots::snapshots_of;
use crate::live::subscriber::first_event_size;
use crate::live::{Feed, Live};
use crate::memory::{COPIES, Reservation, off_worker_when_large};
use crate::store::{Cluster, PIECE_SIZE, ReadError};

/// The runs that are being published, each with the flag that its task owns.
#[derive(Default)]
pub(super) struct Publishers(HashMap<String, Weak<AtomicBool>>);

impl Publishers {
    /// Starts publishing the run, or has its publisher make sure that the store still has all the pieces.
    pub(super) fn publish(&mut self, live: &Arc<Live>, feed: Arc<Feed>) {
        self.0.retain(|_, asked| asked.strong_count() > 0);
        if let Some(asked) = self.0.get(&feed.run_uuid).and_then(Weak::upgrade) {
            return asked.store(true, Ordering::Relaxed);
        }
        feed.mark_resumable();
        let asked = Arc::new(AtomicBool::new(true));
        self.0.insert(feed.run_uuid.clone(), Arc::downgrade(&asked));
        let memory = feed.memory.split_off(0);
        let publisher = Publisher { feed, asked, memory: memory.clone(), ends: vec![0], next: 0 };
        live.runs.tasks.spawn(off_worker_when_large(memory, Box::pin(publisher.run(Arc::clone(live)))));
    }
}

struct Publisher {
    feed: Arc<Feed>,
    /// A reader is waiting. The pieces that it needs may be gone, since they do not survive a crash of the database.
    asked: Arc<AtomicBool>,
    memory: Reservation,
    /// Where in the journal each piece ends. Readers count pieces, so one that is written again must be the same.
    ends: Vec<usize>,
    next: usize,
}

impl Publisher {
    async fn run(mut self, live: Arc<Live>) {
        let Some(cluster) = live.store.cluster() else { return };
        let mut reached_at = Instant::now();
        loop {
            let was_ended = self.feed.is_ended() || self.feed.is_left();
            match self.catch_up(&live, cluster).await {
                Ok(()) if was_ended => return,
                Ok(()) => {
                    reached_at = Instant::now();
                    sleep(PIECE_POLL).await;
                }
                Err(_) if was_ended && (live.is_draining() || reached_at.elapsed() > OUTAGE) => return,
                Err(_) => {
                    self.asked.store(true, Ordering::Relaxed);
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    async fn catch_up(&mut self, live: &Live, cluster: &dyn Cluster) -> Result<(), ReadError> {
        if self.asked.swap(false, Ordering::Relaxed) {
            let sizes = cluster.piece_sizes(&self.feed.run_uuid).await?;
            // An earlier publisher may have got further than this one.
            for size in sizes.iter().skip(self.ends.len()) {
                self.ends.push(self.published() + size);
            }
            self.next = sizes.len();
        }
        while let Some(end) = self.feed.with_journal(|journal| piece_end(journal, self.published())) {
            self.ends.push(end);
        }
        while self.next < self.ends.len() {
            self.memory.shrink_to(0);
            let piece = self.piece(live, self.next).await?;
            let _turn = self.memory.turn_to_read().await?;
            cluster.put_piece(self.feed.thread(), &self.feed.run_uuid, self.next as i64, &piece).await?;
            self.next += 1;
        }
        self.memory.shrink_to(0);
        Ok(())
    }

    fn published(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    async fn piece(&self, live: &Live, number: usize) -> Result<Vec<u8>, ReadError> {
        let copy = |range| self.feed.with_journal(|journal| journal.get(range).map(<[u8]>::to_vec).unwrap_or_default());
        if number == 0 {
            let first_event = copy(0..first_event_size(&self.feed));
            let snapshots = snapshots_of(live, &self.feed, &self.memory).await?;
            let snapshots = snapshots.as_ref().map_or(&[][..], |snapshots| &snapshots.bytes);
            return Ok([self.feed.thread_uuid.as_bytes(), b"\n", &first_event, snapshots].concat());
        }
        let range = self.ends[number - 1]..self.ends[number];
        self.memory.grow(range.len() * COPIES).await?;
        Ok(copy(range))
    }
}

/// Where a piece of whole lines that begins at `start` ends. `None` if the journal has no more.
fn piece_end(journal: &[u8], start: usize) -> Option<usize> {
    let last = (start + PIECE_SIZE).min(journal.len()).checked_sub(1).filter(|last| *last >= start)?;
    Some(last + memchr::memchr(b'\n', &journal[last..])? + 1)
}
