//! Threads, with their messages, state, runs and calls.

use std::collections::HashSet;

use async_trait::async_trait;

use super::HookEvent;
use super::{Begun, Lease, Load, Loaded, MessageQuery, Parts, Result, StoredMessage, ThreadQuery, UpstreamCopy, Write};
use crate::clock::Millis;
use crate::thread::{Thread, ThreadSummary};

/// A record that cannot be read fails no operation: it is logged, passed over, and left as it is.
#[async_trait]
pub trait Threads: Send + Sync {
    /// What a caller asks for is read through [`Metered`](super::Metered).
    async fn load(&self, load: Load) -> Result<Option<Loaded>>;

    async fn thread(&self, id: &str) -> Result<Option<Thread>> {
        let loaded = self.load(Load::new(id, Parts::Machine, usize::MAX)).await?;
        Ok(loaded.map(|loaded| loaded.texts.unwrap_or_default().parse(loaded.thread).thread))
    }

    /// Which of these messages the thread has set aside.
    async fn superseded_among(&self, thread: &Thread, ids: Vec<String>) -> Result<HashSet<String>>;

    /// Makes or changes a thread, and takes its lease for a run if `lease` is given.
    /// After an error the thread is as it was, or will be as soon as the store can be reached.
    async fn begin(&self, write: Write, lease: Option<Lease>) -> Result<Begun>;

    /// Changes a thread on behalf of the run `run_uuid`. Returns false, having written nothing, if that run no longer
    /// holds the lease. With `ends_lease`, the lease ends too, even after an error.
    ///
    /// A write that failed may have been applied. The run's next one can repeat it, and nothing is stored twice.
    async fn save(&self, write: Write, run_uuid: &str, ends_lease: bool) -> Result<bool>;

    /// Ends the lease of a run that stores no result, at once or as soon as the store can be reached.
    fn release(&self, thread: &Thread, run_uuid: &str);

    async fn threads(&self, query: ThreadQuery) -> Result<Vec<ThreadSummary>>;

    /// Oldest first.
    async fn messages(&self, thread: &Thread, query: MessageQuery) -> Result<Vec<StoredMessage>>;

    /// The bytes of each message that [`Threads::messages`] would return.
    async fn message_sizes(&self, thread: &Thread, query: MessageQuery) -> Result<Vec<usize>>;

    async fn rename(&self, thread: &Thread, name: Option<String>) -> Result<()>;

    async fn set_archived(&self, thread: &Thread, archived: bool) -> Result<()>;

    /// Takes a thread for good: reads no longer find it, no run can begin on it, and its id stays in use until
    /// [`Threads::finish_deletion`]. Returns false if it has a run, or has changed since it was read.
    async fn begin_deletion(&self, thread: &Thread, events: Vec<HookEvent>) -> Result<bool>;

    /// Takes over one deletion that was begun before `before`, and counts it as begun now.
    async fn resume_deletion(&self, before: Millis) -> Result<Option<Thread>>;

    /// Removes a thread whose deletion has begun, with the files that only it names. The last step adds the `copy`
    /// that its upstream still has.
    async fn finish_deletion(&self, thread: &Thread, copy: Option<UpstreamCopy>) -> Result<()>;

    /// The ids of up to `limit` idle threads whose last run began before `before`.
    async fn stale_threads(&self, before: Millis, limit: u32) -> Result<Vec<String>>;

    /// The ids of the threads whose runs wait to be taken over.
    async fn orphans(&self) -> Result<Vec<String>>;
}
