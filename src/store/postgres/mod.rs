//! The store that replicas share.

mod abandoned;
mod approvals;
mod client;
mod cluster;
mod commits;
mod contents;
mod deletion;
mod files;
mod grants;
mod history;
mod ledger;
mod migrate;
mod outbox;
mod password;
mod pools;
mod queue;
mod reads;
mod settings;
pub(super) mod sql;
mod statement;
mod tls;
mod upstream_copies;
mod visitors;
mod writes;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{Mutex, mpsc};
use tokio::time::Instant;

use self::abandoned::Abandoned;
use self::client::Client;
use self::pools::{Lane, Pools};
use self::reads::{COLUMNS, LAST_RUN, THREADS, read_thread};
pub use self::settings::PostgresSettings;
use self::sql::{escape, unescape};
use super::HookEvent;
use super::load::Texts;
use super::record::*;
use super::write::*;
use super::{Cluster, HidesTool, Load, Loaded, Result, Store, Threads, UpstreamCopy};
use crate::clock::{DAY, Millis, now};
use crate::telemetry::Latency;
use crate::thread::{Thread, ThreadSummary};

pub(super) struct Postgres {
    pools: Arc<Pools>,
    abandoned: mpsc::UnboundedSender<Abandoned>,
    /// When the last probe ended, and how. Probes need no credential, so those that arrive together share one.
    last_check: Mutex<(Instant, Result<()>)>,
}

impl Postgres {
    pub(super) async fn connect(settings: &PostgresSettings, latency: Latency, hides: &HidesTool<'_>) -> Result<Self> {
        let session = settings.open(hides).await?.session;
        let pools = Arc::new(Pools::new(settings, session, latency)?);
        let (abandoned, runs) = mpsc::unbounded_channel();
        tokio::spawn(abandoned::free_threads(Arc::clone(&pools), runs));
        Ok(Self { pools, abandoned, last_check: Mutex::new((Instant::now(), Ok(()))) })
    }

    fn abandon(&self, run: Abandoned) {
        self.abandoned.send(run).ok();
    }
}

#[async_trait]
impl Threads for Postgres {
    async fn load(&self, load: Load) -> Result<Option<Loaded>> {
        self.pools.run(Lane::Requests, load.parts.operation(), |client| reads::load(client, load)).await
    }

    async fn superseded_among(&self, thread: &Thread, ids: Vec<String>) -> Result<HashSet<String>> {
        self.pools.run(Lane::Requests, "read", |client| reads::superseded_among(client, thread, ids)).await
    }

    async fn begin(&self, write: Write, lease: Option<Lease>) -> Result<Begun> {
        commits::begin(self, &write, lease.as_ref()).await
    }

    async fn save(&self, write: Write, run_uuid: &str, ends_lease: bool) -> Result<bool> {
        let saved = commits::save_progress(self, &write, run_uuid, ends_lease).await;
        if saved.is_err() && ends_lease {
            self.abandon(Abandoned { run_uuid: run_uuid.to_owned(), undo: None });
        }
        saved
    }

    fn release(&self, _thread: &Thread, run_uuid: &str) {
        self.abandon(Abandoned { run_uuid: run_uuid.to_owned(), undo: None });
    }

    async fn threads(&self, query: ThreadQuery) -> Result<Vec<ThreadSummary>> {
        self.pools.run(Lane::Requests, "list", |client| reads::threads(client, query)).await
    }

    async fn messages(&self, thread: &Thread, query: MessageQuery) -> Result<Vec<StoredMessage>> {
        self.pools.run(Lane::Requests, "read", |client| reads::messages(client, thread, query)).await
    }

    async fn message_sizes(&self, thread: &Thread, query: MessageQuery) -> Result<Vec<usize>> {
        self.pools.run(Lane::Requests, "read", |client| reads::message_sizes(client, thread, query)).await
    }

    async fn rename(&self, thread: &Thread, name: Option<String>) -> Result<()> {
        let sql = "UPDATE threads SET name = $3 WHERE id = $1 AND uuid = $2";
        let name = name.as_deref().map(escape);
        self.pools.query(Lane::Requests, "rename", sql, &[&escape(&thread.id), &thread.uuid, &name]).await.map(drop)
    }

    async fn set_archived(&self, thread: &Thread, archived: bool) -> Result<()> {
        let sql = "UPDATE threads SET archived = $3 WHERE id = $1 AND uuid = $2";
        let id = escape(&thread.id);
        self.pools.query(Lane::Requests, "archive", sql, &[&id, &thread.uuid, &archived]).await.map(drop)
    }

    async fn begin_deletion(&self, thread: &Thread, events: Vec<HookEvent>) -> Result<bool> {
        let work = |mut client: Client| async move {
            let db = client.transaction().await?;
            let begun = writes::begin_deletion(&db, thread, &events).await?;
            if begun {
                db.commit().await?;
            }
            Ok(begun)
        };
        self.pools.run(Lane::Requests, "delete", work).await
    }

    async fn resume_deletion(&self, before: Millis) -> Result<Option<Thread>> {
        let sql = format!(
            "WITH taken AS (
                 UPDATE threads SET deleting_since = $2 WHERE number = (
                     SELECT number FROM threads WHERE deleting_since < $1 LIMIT 1 FOR UPDATE SKIP LOCKED
                 ) RETURNING number
             ) SELECT {COLUMNS}, standing, {LAST_RUN} AS run FROM {THREADS} WHERE number = (SELECT number FROM taken)"
        );
        let taken = self.pools.query(Lane::Requests, "sweep", &sql, &[&before, &now()]).await?;
        let Some(row) = taken.first() else { return Ok(None) };
        let texts = Texts { machine: row.try_get("standing")?, run: row.try_get("run")?, ..Texts::default() };
        Ok(Some(texts.parse(read_thread(row)?).thread))
    }

    async fn finish_deletion(&self, thread: &Thread, copy: Option<UpstreamCopy>) -> Result<()> {
        let step = |client| deletion::delete_some_of_thread(client, thread, copy.as_ref());
        while !self.pools.run(Lane::Requests, "delete", step).await? {}
        Ok(())
    }

    async fn orphans(&self) -> Result<Vec<String>> {
        let sql = format!("SELECT id FROM {THREADS} WHERE status = 'running' AND run_uuid IS NULL");
        let rows = self.pools.query(Lane::Requests, "sweep", &sql, &[]).await?;
        rows.iter().map(|row| Ok(unescape(row.try_get(0)?))).collect()
    }

    async fn stale_threads(&self, before: Millis, limit: u32) -> Result<Vec<String>> {
        let sql = "SELECT id FROM threads LEFT JOIN leases ON thread = number AND expires_at > clock_timestamp()
                   WHERE updated_at < $1 AND run_uuid IS NULL AND deleting_since IS NULL LIMIT $2";
        let rows = self.pools.query(Lane::Requests, "sweep", sql, &[&before, &i64::from(limit)]).await?;
        rows.iter().map(|row| Ok(unescape(row.try_get(0)?))).collect()
    }
}

#[async_trait]
impl Store for Postgres {
    /// An expired lease is kept for a day, since its run may only be cut off.
    async fn tidy(&self, before: Millis) -> Result<()> {
        while self.pools.run(Lane::Requests, "sweep", |client| deletion::delete_loose_files(client, before)).await? {}
        let sql = "WITH old_spending AS (DELETE FROM spending WHERE day < $2),
                   old_holds AS (DELETE FROM holds WHERE expires_at < now() - interval '1min'),
                   old_erasures AS (DELETE FROM erasures WHERE until < $1),
                   old_replicas AS (DELETE FROM replicas WHERE ready_until < now() - interval '1min'),
                   old_rates AS (DELETE FROM rates WHERE paid_until < now()),
                   old_leases AS (DELETE FROM leases WHERE expires_at < now() - interval '1day'),
                   old_signals AS (
                       DELETE FROM signals WHERE sent_at < now() - interval '1min'
                       AND run_uuid NOT IN (SELECT run_uuid FROM leases)
                   )
                   DELETE FROM pieces WHERE run_uuid IN (
                       SELECT run_uuid FROM pieces GROUP BY run_uuid HAVING max(written_at) < now() - interval '2min'
                       EXCEPT SELECT run_uuid FROM leases WHERE expires_at > now() - interval '1min'
                   )";
        self.pools.query(Lane::Requests, "sweep", sql, &[&before, &(before / DAY)]).await.map(drop)
    }

    async fn check(&self) -> Result<()> {
        let asked_at = Instant::now();
        let mut last_check = self.last_check.lock().await;
        if last_check.0 <= asked_at {
            let result = self.pools.query(Lane::Control, "ping", "SELECT 1", &[]).await.map(drop);
            *last_check = (Instant::now(), result);
        }
        last_check.1.clone()
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }
}
