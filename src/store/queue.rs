//! Runs that wait for their thread. Each is looked after by one process, and is adopted by another if that one goes.

use async_trait::async_trait;

use super::Result;
use crate::clock::Millis;
use crate::thread::Thread;

#[derive(Clone, Debug, PartialEq)]
pub struct QueuedRun {
    /// The id that the run will have.
    pub id: String,
    /// It answers the thread's pause, which holds all the others.
    pub ends_pause: bool,
    pub record: String,
}

/// A caller's request for a place at the end of the queue.
#[derive(Clone, Debug)]
pub struct Entry {
    pub run: QueuedRun,
    /// The uploads that it names.
    pub files: Vec<String>,
    pub asked_at: Millis,
    /// The most that the queue may hold with it.
    pub max_runs: u32,
    pub max_bytes: usize,
}

impl Entry {
    /// Why it cannot join so many runs and bytes, if it cannot.
    pub(super) fn obstacle(&self, runs: i64, bytes: i64, has_its_id: bool) -> Option<Enqueued> {
        if has_its_id {
            Some(Enqueued::IdUsed)
        } else if runs >= i64::from(self.max_runs) {
            Some(Enqueued::Full)
        } else {
            (bytes as usize + self.run.record.len() > self.max_bytes).then_some(Enqueued::TooLarge)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enqueued {
    Yes,
    IdUsed,
    Full,
    TooLarge,
    /// The thread is being deleted, or its owner erased.
    Gone,
}

/// A run leaves the queue with its first commit: see [`Effects::dequeued`](super::Effects::dequeued).
#[async_trait]
pub trait Queue: Send + Sync {
    /// This process then looks after the run.
    async fn enqueue(&self, thread: &Thread, entry: Entry) -> Result<Enqueued>;

    /// How many runs are ahead of this one, or `None` if it has left the queue. Asking every few seconds keeps other
    /// processes from adopting it.
    async fn keep_place(&self, thread: &Thread, run_id: &str) -> Result<Option<i64>>;

    /// Leaves the run for any process to adopt.
    async fn give_up_place(&self, thread: &Thread, run_id: &str) -> Result<()>;

    /// Takes one run that nobody looks after and no pause holds, of one of these agents. Returns its thread's id too.
    async fn adopt_queued(&self, agents: Vec<String>) -> Result<Option<(String, QueuedRun)>>;

    /// The ids of the thread's queued runs, in order.
    async fn queued_ids(&self, thread: &Thread) -> Result<Vec<String>>;

    async fn queued_record(&self, thread: &Thread, run_id: &str) -> Result<Option<String>>;

    /// Without a `run_id`, all of the thread's.
    async fn drop_queued(&self, thread: &Thread, run_id: Option<&str>) -> Result<()>;
}
