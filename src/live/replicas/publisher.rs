//! Copies the journal of one of this replica's runs into the store.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use tokio::time::{Instant, sleep};

use super::{OUTAGE, PIECE_POLL, RETRY_PAUSE};
use crate::live::{Feed, Live};
use crate::store::{self, Cluster};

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
        let publisher = Publisher { feed, asked, ends: vec![0], next: 0 };
        live.runs.tasks.spawn(publisher.run(Arc::clone(live)));
    }
}

struct Publisher {
    feed: Arc<Feed>,
    /// A reader is waiting. The pieces that it needs may be gone, since they do not survive a crash of the database.
    asked: Arc<AtomicBool>,
    /// Where in the journal each piece ends. Readers count pieces, so one that is written again must be the same.
    ends: Vec<usize>,
    next: usize,
}

impl Publisher {
    async fn run(mut self, live: Arc<Live>) {
        let Some(cluster) = live.store.cluster() else { return };
        let mut reached_at = Instant::now();
        loop {
            let was_ended = self.feed.is_ended();
            match self.catch_up(cluster).await {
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

    async fn catch_up(&mut self, cluster: &dyn Cluster) -> store::Result<()> {
        if self.asked.swap(false, Ordering::Relaxed) {
            let sizes = cluster.piece_sizes(&self.feed.run_uuid).await?;
            // An earlier publisher may have got further than this one.
            for size in sizes.iter().skip(self.ends.len()) {
                self.ends.push(self.published() + size);
            }
            self.next = sizes.len();
        }
        let written = self.feed.with_journal(<[u8]>::len);
        if written > self.published() {
            self.ends.push(written);
        }
        while self.next < self.ends.len() {
            cluster.put_piece(&self.feed.run_uuid, self.next as i64, &self.piece(self.next)).await?;
            self.next += 1;
        }
        Ok(())
    }

    fn published(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    fn piece(&self, number: usize) -> Vec<u8> {
        if number == 0 {
            return [self.feed.thread_uuid.as_bytes(), b"\n", self.feed.preamble()].concat();
        }
        let range = self.ends[number - 1]..self.ends[number];
        self.feed.with_journal(|journal| journal.get(range).unwrap_or_default().to_vec())
    }
}
