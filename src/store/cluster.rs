//! What replicas need in order to act as one.

use std::time::Duration;

use async_trait::async_trait;

use super::Result;
use crate::thread::Thread;

/// How long a lease keeps other runs off its thread without being renewed.
/// After that it is still its run's, to renew and to commit under, until somebody takes or revokes it.
pub const LEASE: Duration = Duration::from_secs(20);

/// About how much of a journal goes into the store, or comes out of it, at once.
pub const PIECE_SIZE: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// The run is to stop, or is stopping. This one stands for as long as the run has its lease.
    Stop,
    /// Somebody wants to read the run, so its journal has to be published.
    Watch,
}

#[async_trait]
pub trait Cluster: Send + Sync {
    /// Extends the leases of these runs, and returns those that still have one.
    async fn renew(&self, run_uuids: &[String]) -> Result<Vec<String>>;

    /// Ends the thread's lease if it has not been renewed for `silence`, so that its run can store nothing more.
    async fn revoke(&self, thread: &Thread, silence: Duration) -> Result<()>;

    /// Says that this replica takes over runs for the next `ready_for`. Returns whether another one does.
    async fn announce(&self, replica: &str, ready_for: Duration) -> Result<bool>;

    /// Takes one cell of a rate limit that refills one cell each `period`. Returns how far the account is then in
    /// debt, in time, or as an error how far it would have been.
    async fn spend(
        &self,
        account: &str,
        period: Duration,
        burst: u32,
    ) -> Result<std::result::Result<Duration, Duration>>;

    /// Sets `tokens` of each budget aside for `time`, and returns what others hold of each.
    async fn hold(&self, id: &str, budgets: &[String], tokens: u64, time: Duration) -> Result<Vec<u64>>;

    async fn renew_holds(&self, ids: &[String], time: Duration) -> Result<()>;

    async fn end_hold(&self, id: &str) -> Result<()>;

    /// Of these threads, each an id and a UUID with a version, the UUIDs of those that have another version now, with
    /// that version. It is zero for a thread that is gone.
    async fn changed_threads(&self, known: &[(String, String, i64)]) -> Result<Vec<(String, i64)>>;

    /// Leaves word about these runs, for whichever replica has them.
    async fn signal(&self, run_uuids: &[String], signal: Signal) -> Result<()>;

    /// The signals that stand, for the runs of all replicas.
    async fn signals(&self) -> Result<Vec<(String, Signal)>>;

    async fn clear_watch_signals(&self, run_uuids: &[String]) -> Result<()>;

    async fn is_stopping(&self, run_uuid: &str) -> Result<bool>;

    /// Publishes a piece of a run's journal. Writing the same piece again changes nothing. It goes with its
    /// `thread`, an id and a UUID, and is not stored if that has gone.
    async fn put_piece(&self, thread: (&str, &str), run_uuid: &str, number: i64, bytes: &[u8]) -> Result<()>;

    /// The sizes of a run's pieces up to the first that is missing. Any after that one are dropped.
    async fn piece_sizes(&self, run_uuid: &str) -> Result<Vec<usize>>;

    /// Some of the pieces from `number` on, and whether the run had a lease that was not expired before they were read.
    async fn pieces(&self, run_uuid: &str, number: i64) -> Result<(Vec<Vec<u8>>, bool)>;
}
