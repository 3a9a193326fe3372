//! Where threads live. Each method is a whole operation, done in one transaction.

mod cluster;
mod copy;
mod ledger;
mod load;
mod location;
mod memory;
mod metered;
mod postgres;
mod record;
mod sqlite;
#[cfg(test)]
mod tests;
mod write;

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;

pub use self::cluster::{Cluster, LEASE, PIECE_SIZE, Signal};
pub use self::copy::copy;
pub use self::ledger::*;
pub use self::load::{Load, Loaded, Parts};
pub use self::location::Location;
pub use self::metered::{Metered, ReadError};
pub use self::record::*;
pub use self::write::*;

/// The schema version that this release writes.
const SCHEMA_VERSION: i64 = 2;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(String);

impl StoreError {
    fn from_cause(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self(format!("{:#}", anyhow::Error::new(error)))
    }

    fn newer_schema(found: i64) -> Self {
        Self(format!(
            "the store has schema version {found}, written by a newer release; this one reads up to {SCHEMA_VERSION}"
        ))
    }
}

pub type Result<T> = std::result::Result<T, StoreError>;

/// A record that cannot be read fails no operation: it is logged, passed over, and left as it is.
#[async_trait]
pub trait Store: Ledger {
    /// What a caller asks for is read through [`Metered`].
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
    /// holds the lease. With `release`, the lease ends too, even after an error.
    ///
    /// A write that failed may have been applied. The run's next one can repeat it, and nothing is stored twice.
    async fn save(&self, write: Write, run_uuid: &str, release: Option<Release>) -> Result<bool>;

    /// Ends the lease of a run that stores no result, at once or as soon as the store can be reached.
    fn release(&self, thread: &Thread, run_uuid: &str);

    /// Most recently run first.
    async fn threads(&self, query: ThreadQuery) -> Result<Vec<ThreadSummary>>;

    /// Oldest first.
    async fn messages(&self, thread: &Thread, query: MessageQuery) -> Result<Vec<StoredMessage>>;

    /// The bytes of each message that [`Store::messages`] would return.
    async fn message_sizes(&self, thread: &Thread, query: MessageQuery) -> Result<Vec<usize>>;

    async fn rename(&self, thread: &Thread, name: Option<String>) -> Result<()>;

    async fn set_archived(&self, thread: &Thread, archived: bool) -> Result<()>;

    /// Takes a thread for good: reads no longer find it, no run can begin on it, and its id stays in use until
    /// [`Store::finish_deletion`]. Returns false if it has a run, or has changed since it was read.
    async fn begin_deletion(&self, thread: &Thread) -> Result<bool>;

    /// Takes over one deletion that was begun before `before`, and counts it as begun now.
    async fn resume_deletion(&self, before: Millis) -> Result<Option<Thread>>;

    /// Removes a thread whose deletion has begun, with the files that only it names.
    async fn finish_deletion(&self, thread: &Thread) -> Result<()>;

    /// The ids of up to `limit` idle threads whose last run began before `before`.
    async fn stale_threads(&self, before: Millis, limit: u32) -> Result<Vec<String>>;

    /// The ids of up to `limit` threads whose runs wait to be taken over.
    async fn orphans(&self, limit: u32) -> Result<Vec<String>>;

    /// Returns false if the owner's files would then be larger than `quota` in all.
    async fn put_file(&self, file: File, quota: usize) -> Result<bool>;

    async fn file(&self, id: &str, owner: &str) -> Result<Option<File>>;

    /// Up to `limit` of the owner's files, in the order of their ids from the one after `after`.
    async fn files(&self, owner: &str, after: &str, limit: u32) -> Result<Vec<FileSummary>>;

    /// Returns false if `owner` has no such file. Threads that name it go on without it.
    async fn delete_file(&self, id: &str, owner: &str) -> Result<bool>;

    /// The size of each of these files that `owner` has.
    async fn file_sizes(&self, ids: Vec<String>, owner: &str) -> Result<HashMap<String, usize>>;

    /// Drops files from before `before` that no thread names, and counters from before that day.
    async fn tidy(&self, before: Millis) -> Result<()>;

    /// Whether runs can be stored now.
    async fn check(&self) -> Result<()>;

    /// Whether what is stored outlives the process.
    fn is_durable(&self) -> bool {
        true
    }

    /// Present if other replicas may share this store.
    fn cluster(&self) -> Option<&dyn Cluster> {
        None
    }
}
