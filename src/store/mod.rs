//! Where threads live. Each method is a whole operation, done in one transaction.

mod copy;
mod memory;
mod postgres;
mod record;
mod sqlite;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub use self::copy::copy;
pub use self::postgres::PostgresSettings;
pub use self::record::*;
use crate::telemetry::Latency;

/// The schema version that this release writes.
const SCHEMA_VERSION: i64 = 1;

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Memory,
    Sqlite(PathBuf),
    Postgres(Box<PostgresSettings>),
}

impl Location {
    /// The error never quotes `url`, which may hold a password.
    pub fn parse(url: &str) -> std::result::Result<Self, String> {
        let (scheme, rest) = url.trim().split_once(':').unwrap_or((url.trim(), ""));
        match (scheme.to_ascii_lowercase().as_str(), rest.strip_prefix("//").unwrap_or(rest)) {
            ("memory", "") | ("sqlite", ":memory:") => Ok(Self::Memory),
            ("sqlite", path) if !path.is_empty() => Ok(Self::Sqlite(path.into())),
            ("postgres" | "postgresql", rest) => Ok(Self::Postgres(Box::new(PostgresSettings::parse(rest)?))),
            _ => Err("must be \"memory\", sqlite://PATH or postgres://...".to_owned()),
        }
    }

    /// Opens the store, making or migrating its schema as needed.
    pub async fn open(&self, latency: Latency) -> Result<Arc<dyn Store>> {
        Ok(match self {
            Self::Memory => Arc::new(memory::Memory::default()),
            Self::Sqlite(path) => Arc::new(sqlite::Sqlite::open(path, latency)?),
            Self::Postgres(settings) => Arc::new(postgres::Postgres::connect(settings, latency).await?),
        })
    }
}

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

#[async_trait]
pub trait Store: Send + Sync {
    async fn thread(&self, id: &str) -> Result<Option<Thread>>;

    /// A thread with its state and messages, as of one moment, and whether it has had a run called `run_id`.
    async fn conversation(&self, id: &str, run_id: &str) -> Result<Option<Conversation>>;

    /// Makes or changes a thread, and takes its lease for a run if `lease` is given.
    async fn begin(&self, write: Write, lease: Option<Lease>) -> Result<Begun>;

    /// Changes a thread on behalf of the run `run_uuid`. Returns false, having written nothing, if that run no longer
    /// holds the lease. With `release`, the lease ends too.
    async fn save(&self, write: Write, run_uuid: &str, release: Option<Release>) -> Result<bool>;

    /// Ends the lease of a run that could not store its result, if it still has one.
    async fn release(&self, thread: &Thread, run_uuid: &str) -> Result<()>;

    /// Most recently run first.
    async fn threads(&self, query: ThreadQuery) -> Result<Vec<Thread>>;

    /// Oldest first.
    async fn messages(&self, thread: &Thread, query: MessageQuery) -> Result<Vec<StoredMessage>>;

    async fn state(&self, thread: &Thread) -> Result<Option<serde_json::Value>>;

    async fn rename(&self, thread: &Thread, name: Option<String>) -> Result<()>;

    /// Deletes a thread with the files that only it names. Returns false if it has changed since it was read.
    async fn delete(&self, thread: &Thread) -> Result<bool>;

    /// Up to `limit` idle threads whose last run began before `before`.
    async fn stale_threads(&self, before: Millis, limit: u32) -> Result<Vec<Thread>>;

    /// Returns false if the owner's files would then be larger than `quota` in all.
    async fn put_file(&self, file: File, quota: usize) -> Result<bool>;

    async fn file(&self, id: &str, owner: &str) -> Result<Option<File>>;

    async fn tokens_spent(&self, account: &str, day: i64) -> Result<u64>;

    /// Drops files from before `before` that no thread names, and counters from before that day.
    async fn tidy(&self, before: Millis) -> Result<()>;

    /// Present if other replicas may share this store.
    fn cluster(&self) -> Option<&dyn Cluster> {
        None
    }
}

/// What replicas need in order to act as one.
#[async_trait]
pub trait Cluster: Send + Sync {
    async fn ping(&self) -> Result<()>;

    /// Extends the leases of these runs, and returns those that still had one.
    async fn renew(&self, tokens: &[String]) -> Result<Vec<String>>;

    /// Takes one cell of a rate limit that refills one cell each `period`. Returns how far the account is then in
    /// debt, in time, or as an error how far it would have been.
    async fn spend(
        &self,
        account: &str,
        period: Duration,
        burst: u32,
    ) -> Result<std::result::Result<Duration, Duration>>;

    /// Leaves word for whichever replica has the run.
    async fn signal(&self, token: &str, signal: Signal) -> Result<()>;

    /// Removes and returns the signals for runs that `is_mine` accepts.
    async fn take_signals(&self, is_mine: &(dyn for<'t> Fn(&'t str) -> bool + Sync)) -> Result<Vec<(String, Signal)>>;

    /// Publishes a piece of a run's journal. Writing the same piece again changes nothing.
    async fn put_piece(&self, token: &str, number: i64, bytes: &[u8]) -> Result<()>;

    /// The pieces from `number` on, and whether the run still held its lease before they were read.
    async fn pieces(&self, token: &str, number: i64) -> Result<(Vec<Vec<u8>>, bool)>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Cancel,
    /// Somebody wants to read the run, so its journal has to be published.
    Watch,
}
