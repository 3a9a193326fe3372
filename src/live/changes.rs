//! Tells those who wait on a thread that it has changed. This process's runs say so themselves, and one query for all
//! the watched threads finds what other replicas have done.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Feed, Live};
use crate::store::Cluster;
use crate::thread::Thread;

const POLL: Duration = Duration::from_millis(250);
const THREADS_PER_QUERY: usize = 10_000;

/// How many runs a follower may fall behind. It gets any more as snapshots.
const MAX_BEHIND: usize = 8;

/// The watched threads, by UUID.
#[derive(Default)]
pub struct Changes(Mutex<HashMap<String, Watched>>);

struct Watched {
    id: String,
    /// As of the last poll.
    version: i64,
    changed: watch::Sender<()>,
    followers: Vec<Arc<NewRuns>>,
}

/// A run of this process, with its thread as of its first commit.
pub(super) struct NewRun {
    pub(super) feed: Arc<Feed>,
    pub(super) version: i64,
    pub(super) owner: String,
}

pub(super) type NewRuns = Mutex<VecDeque<NewRun>>;

pub struct Watcher {
    live: Arc<Live>,
    thread_uuid: String,
    changed: watch::Receiver<()>,
    new_runs: Option<Arc<NewRuns>>,
}

impl Watcher {
    /// `new_runs` gets the runs that begin in this process.
    pub(super) fn with_runs(live: &Arc<Live>, thread: &Thread, new_runs: Option<Arc<NewRuns>>) -> Self {
        let mut all = live.changes.0.lock();
        let watched = all.entry(thread.uuid.clone()).or_insert_with(|| Watched {
            id: thread.id.clone(),
            version: thread.version,
            changed: watch::Sender::new(()),
            followers: Vec::new(),
        });
        watched.followers.extend(new_runs.clone());
        Self {
            live: Arc::clone(live),
            thread_uuid: thread.uuid.clone(),
            changed: watched.changed.subscribe(),
            new_runs,
        }
    }

    pub fn new(live: &Arc<Live>, thread: &Thread) -> Self {
        Self::with_runs(live, thread, None)
    }

    /// Returns once the thread may have changed since this last returned, or the gateway has begun to drain.
    pub async fn changed(&mut self) {
        self.changed.changed().await.ok();
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let mut all = self.live.changes.0.lock();
        let Some(watched) = all.get_mut(&self.thread_uuid) else { return };
        watched.followers.retain(|other| self.new_runs.as_ref().is_none_or(|own| !Arc::ptr_eq(own, other)));
        // The receiver has to go under the lock, or two that leave together would each count the other.
        self.changed = watch::channel(()).1;
        if watched.changed.receiver_count() == 0 {
            all.remove(&self.thread_uuid);
        }
    }
}

impl Changes {
    pub fn note(&self, thread_uuid: &str) {
        if let Some(watched) = self.0.lock().get(thread_uuid) {
            watched.changed.send_replace(());
        }
    }

    pub fn note_run(&self, thread: &Thread, feed: &Arc<Feed>) {
        let all = self.0.lock();
        let Some(watched) = all.get(&thread.uuid) else { return };
        for mut runs in watched.followers.iter().map(|runs| runs.lock()).filter(|runs| runs.len() < MAX_BEHIND) {
            runs.push_back(NewRun { feed: Arc::clone(feed), version: thread.version, owner: thread.owner.clone() });
        }
        watched.changed.send_replace(());
    }

    pub(super) fn wake_all(&self) {
        self.0.lock().values().for_each(|watched| watched.changed.send_replace(()));
    }

    /// Never returns.
    pub(super) async fn keep_polling(&self, cluster: &dyn Cluster) {
        loop {
            sleep(POLL).await;
            let known: Vec<_> =
                self.0.lock().iter().map(|(uuid, it)| (it.id.clone(), uuid.clone(), it.version)).collect();
            for some in known.chunks(THREADS_PER_QUERY) {
                for (uuid, version) in cluster.changed_threads(some).await.unwrap_or_default() {
                    if let Some(watched) = self.0.lock().get_mut(&uuid) {
                        watched.version = version;
                        watched.changed.send_replace(());
                    }
                }
            }
        }
    }
}
