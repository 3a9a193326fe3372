//! The runs that readers and other replicas can find.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::feed::Feed;
use crate::agui::Ending;

/// How long, and within how much memory, ended runs are kept for readers that come back.
const LINGER: Duration = Duration::from_secs(60);
const LINGER_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Runs {
    /// Everything that a shutdown has to wait for.
    pub tasks: TaskTracker,
    own: Mutex<Own>,
}

#[derive(Default)]
struct Own {
    feeds: HashMap<String, Arc<Feed>>,
    /// Ended runs, oldest first, with their sizes.
    lingering: VecDeque<(Instant, String, usize)>,
    lingering_bytes: usize,
}

impl Runs {
    pub fn register(&self, feed: &Arc<Feed>) {
        self.own.lock().feeds.insert(feed.run_uuid.clone(), Arc::clone(feed));
    }

    pub fn retire(&self, feed: &Feed) {
        const OVERHEAD: usize = 2 << 10;
        let size = feed.memory.bytes().max(feed.with_journal(<[u8]>::len)) + OVERHEAD;
        // They count against their callers, who need most of their share for other things.
        let room = LINGER_BYTES.min(feed.memory.largest_share() / 4);
        let mut own = self.own.lock();
        if !feed.is_resumable() || feed.is_left() || size > room {
            own.feeds.remove(&feed.run_uuid);
            return;
        }
        own.lingering.push_back((Instant::now(), feed.run_uuid.clone(), size));
        own.lingering_bytes += size;
        let evicted = own.evict(room);
        // Freeing a thread takes a while, so it is not done under the lock.
        drop(own);
        drop(evicted);
    }

    pub(super) fn evict_ended(&self) {
        let evicted = self.own.lock().evict(LINGER_BYTES);
        drop(evicted);
    }

    /// Whether one of the caller's runs has been stopped, and so is about to give up its place.
    pub fn is_stopping_any_of(&self, caller: &str) -> bool {
        !self.unfinished(|feed| feed.stop_requested().is_some() && feed.memory.caller() == Some(caller)).is_empty()
    }

    /// Whether the run is this process's, and has yet to write its terminal event.
    pub fn is_under_way(&self, run_uuid: &str) -> bool {
        self.own(run_uuid).is_some_and(|feed| !feed.is_ended() && !feed.is_closed())
    }

    pub(super) fn own(&self, run_uuid: &str) -> Option<Arc<Feed>> {
        self.own.lock().feeds.get(run_uuid).cloned()
    }

    pub(super) fn has_any(&self) -> bool {
        !self.own.lock().feeds.is_empty()
    }

    /// The UUIDs of the runs that have not ended, and that `is_wanted` accepts.
    pub(super) fn unfinished(&self, is_wanted: impl Fn(&Feed) -> bool) -> Vec<String> {
        let own = self.own.lock();
        let feeds = own.feeds.values().filter(|feed| is_wanted(feed) && !feed.is_ended());
        feeds.map(|feed| feed.run_uuid.clone()).collect()
    }

    /// Those that another replica can take over leave as soon as that loses nothing. The others take no notice.
    pub fn ask_all_to_leave(&self) {
        self.own.lock().feeds.values().for_each(|feed| feed.ask_to_leave());
    }

    pub(super) fn stop_all(&self, ending: &Ending) {
        self.own.lock().feeds.values().for_each(|feed| feed.stop(ending.clone()));
    }
}

impl Own {
    fn evict(&mut self, room: usize) -> Vec<Arc<Feed>> {
        let mut evicted = Vec::new();
        while let Some((_, run_uuid, size)) =
            self.lingering.pop_front_if(|(ended, ..)| self.lingering_bytes > room || ended.elapsed() > LINGER)
        {
            self.lingering_bytes -= size;
            evicted.extend(self.feeds.remove(&run_uuid));
        }
        evicted
    }
}
