//! Connections, in a pool for each kind of work, so that no amount of one kind keeps another waiting.

use std::sync::Arc;
use std::time::{Duration, Instant};

use deadpool_postgres::{Hook, HookError, Pool};
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_postgres::Row;

use super::PostgresSettings;
use super::client::{Client, Params, Session, query};
use crate::store::{Result, StoreError};
use crate::telemetry::Latency;

#[derive(Clone, Copy)]
pub(super) enum Lane {
    /// Reads, and whatever else a caller can ask for without starting a run.
    Requests,
    /// What a run needs in order to begin and to end.
    Commits,
    /// Lease renewal, signals and probes.
    Control,
}

pub(super) struct Pools {
    /// By [`Lane`].
    pools: [Pool; 3],
    session: Arc<Session>,
    /// When a connection last failed to answer. Whatever silenced it has most likely silenced all those of its time.
    silent_at: Arc<Mutex<Instant>>,
    pub(super) timeout: Duration,
    latency: Latency,
}

impl Pools {
    pub(super) fn new(settings: &PostgresSettings, session: Arc<Session>, latency: Latency) -> Result<Self> {
        let silent_at = Arc::new(Mutex::new(Instant::now()));
        let pool = |size: usize| {
            let silent_at = Arc::clone(&silent_at);
            let refuse_older = Hook::sync_fn(move |_, connection| {
                if connection.created < *silent_at.lock() {
                    Err(HookError::message("it may be silent"))
                } else {
                    Ok(())
                }
            });
            let session = Arc::clone(&session);
            let start = Hook::async_fn(move |connection, _| {
                let session = Arc::clone(&session);
                Box::pin(async move { session.start(connection).await.map_err(HookError::Backend) })
            });
            settings
                .pool()?
                .max_size(size.max(1))
                .post_create(start)
                .pre_recycle(refuse_older)
                .build()
                .map_err(StoreError::from_cause)
        };
        let control = (settings.pool_size / 8).clamp(1, 2);
        let requests = settings.pool_size * 3 / 8;
        let commits = settings.pool_size.saturating_sub(control + requests);
        let pools = [pool(requests)?, pool(commits)?, pool(control)?];
        Ok(Self { pools, session, silent_at, timeout: settings.timeout, latency })
    }

    /// Gives `work` a connection. `name` labels the time that it takes.
    pub(super) async fn run<T, F: Future<Output = Result<T>>>(
        &self,
        lane: Lane,
        name: &'static str,
        work: impl FnOnce(Client) -> F,
    ) -> Result<T> {
        let run = async {
            let connection = timeout(self.timeout, self.pools[lane as usize].get()).await;
            let connection =
                connection.map_err(|_| StoreError("no connection to PostgreSQL was to be had in time".into()))??;
            let client = Client { connection, session: Arc::clone(&self.session) };
            let result = timeout(self.timeout, work(client)).await;
            result.unwrap_or_else(|_| {
                self.distrust_connections();
                Err(StoreError("PostgreSQL did not answer in time".to_owned()))
            })
        };
        self.latency.measure(name, run).await
    }

    pub(super) async fn query(
        &self,
        lane: Lane,
        name: &'static str,
        sql: &str,
        params: Params<'_>,
    ) -> Result<Vec<Row>> {
        self.run(lane, name, |client| async move { query(&client, sql, params).await }).await
    }

    /// Closes the idle connections now, and those in use when they come back.
    fn distrust_connections(&self) {
        *self.silent_at.lock() = Instant::now();
        for pool in &self.pools {
            pool.retain(|_, _| false);
        }
    }
}

/// A connection keeps buffers as large as the largest row or statement that it has carried, so after a large one it is
/// closed rather than used again.
pub(super) fn put_back(client: Client, largest_carried: usize) {
    if largest_carried > 1 << 20 {
        drop(deadpool_postgres::Client::take(client.connection));
    }
}
