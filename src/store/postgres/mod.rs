//! The store that replicas share.

mod abandoned;
mod client;
mod cluster;
mod commits;
mod ledger;
mod migrate;
mod password;
mod pools;
mod reads;
mod settings;
pub(super) mod sql;
mod tls;
mod writes;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{Mutex, mpsc};
use tokio::time::Instant;

use self::abandoned::Abandoned;
use self::client::Client;
use self::pools::{Lane, Pools, put_back};
use self::reads::{COLUMNS, THREADS, read_thread};
pub use self::settings::PostgresSettings;
use self::sql::{escape, unescape};
use super::record::*;
use super::write::*;
use super::{Cluster, Load, Loaded, Result, Store};
use crate::telemetry::Latency;

pub(super) struct Postgres {
    pools: Arc<Pools>,
    abandoned: mpsc::UnboundedSender<Abandoned>,
    /// When the last probe ended, and how. Probes need no credential, so those that arrive together share one.
    last_check: Mutex<(Instant, Result<()>)>,
}

impl Postgres {
    pub(super) async fn connect(settings: &PostgresSettings, latency: Latency) -> Result<Self> {
        let session = settings.open().await?.session;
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
impl Store for Postgres {
    async fn load(&self, load: Load) -> Result<Option<Loaded>> {
        self.pools.run(Lane::Requests, load.parts.operation(), |client| reads::load(client, load)).await
    }

    async fn superseded_among(&self, thread: &Thread, ids: Vec<String>) -> Result<HashSet<String>> {
        self.pools.run(Lane::Requests, "read", |client| reads::superseded_among(client, thread, ids)).await
    }

    async fn begin(&self, write: Write, lease: Option<Lease>) -> Result<Begun> {
        self.commit_beginning(&write, lease.as_ref()).await
    }

    async fn save(&self, write: Write, run_uuid: &str, release: Option<Release>) -> Result<bool> {
        let saved = self.commit_progress(&write, run_uuid, release.as_ref()).await;
        if saved.is_err() && release.is_some() {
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
        let sql = "UPDATE threads SET name = $3 WHERE id = $1 AND key = $2";
        let name = name.as_deref().map(escape);
        self.pools.query(Lane::Requests, "rename", sql, &[&escape(&thread.id), &thread.uuid, &name]).await.map(drop)
    }

    async fn set_archived(&self, thread: &Thread, archived: bool) -> Result<()> {
        let sql = "UPDATE threads SET archived = $3 WHERE id = $1 AND key = $2";
        let id = escape(&thread.id);
        self.pools.query(Lane::Requests, "archive", sql, &[&id, &thread.uuid, &archived]).await.map(drop)
    }

    async fn begin_deletion(&self, thread: &Thread) -> Result<bool> {
        let work = |mut client: Client| async move {
            let db = client.transaction().await?;
            let begun = writes::begin_deletion(&db, thread).await?;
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
             ) SELECT {COLUMNS}, standing FROM {THREADS} WHERE number = (SELECT number FROM taken)"
        );
        let taken = self.pools.query(Lane::Requests, "sweep", &sql, &[&before, &now()]).await?;
        let Some(row) = taken.first() else { return Ok(None) };
        Ok(Some(Thread { machine: decode_machine(row.try_get("standing")?), ..read_thread(row)? }))
    }

    async fn finish_deletion(&self, thread: &Thread) -> Result<()> {
        let sql = "WITH gone AS (DELETE FROM threads WHERE id = $1 AND key = $2 RETURNING number)
                   DELETE FROM files USING thread_files AS own, gone WHERE own.thread = number AND own.file = id
                   AND NOT EXISTS (SELECT FROM thread_files WHERE file = id AND thread != number)";
        self.pools.query(Lane::Requests, "delete", sql, &[&escape(&thread.id), &thread.uuid]).await.map(drop)
    }

    async fn orphans(&self, limit: u32) -> Result<Vec<String>> {
        // In no order, so that replicas which ask together seldom go for the same.
        let sql = "SELECT id FROM threads LEFT JOIN leases ON thread = number AND expires_at > clock_timestamp()
                   WHERE status = 'running' AND status_version = version AND token IS NULL ORDER BY random() LIMIT $1";
        let rows = self.pools.query(Lane::Requests, "sweep", sql, &[&i64::from(limit)]).await?;
        rows.iter().map(|row| Ok(unescape(row.try_get(0)?))).collect()
    }

    async fn stale_threads(&self, before: Millis, limit: u32) -> Result<Vec<String>> {
        let sql = "SELECT id FROM threads LEFT JOIN leases ON thread = number AND expires_at > clock_timestamp()
                   WHERE updated_at < $1 AND token IS NULL AND deleting_since IS NULL LIMIT $2";
        let rows = self.pools.query(Lane::Requests, "sweep", sql, &[&before, &i64::from(limit)]).await?;
        rows.iter().map(|row| Ok(unescape(row.try_get(0)?))).collect()
    }

    async fn put_file(&self, file: File, quota: usize) -> Result<bool> {
        let work = |mut client: Client| async move {
            let db = client.transaction().await?;
            let fits = writes::put_file(&db, &file, quota).await?;
            db.commit().await?;
            put_back(client, file.body.len());
            Ok(fits)
        };
        self.pools.run(Lane::Requests, "upload", work).await
    }

    async fn file(&self, id: &str, owner: &str) -> Result<Option<File>> {
        self.pools.run(Lane::Requests, "download", |client| reads::file(client, id, owner)).await
    }

    async fn files(&self, owner: &str, after: &str, limit: u32) -> Result<Vec<FileSummary>> {
        self.pools.run(Lane::Requests, "list", |client| reads::files(client, owner, after, limit)).await
    }

    async fn delete_file(&self, id: &str, owner: &str) -> Result<bool> {
        let sql = "DELETE FROM files WHERE id = $1 AND owner = $2 RETURNING 1";
        Ok(!self.pools.query(Lane::Requests, "delete", sql, &[&escape(id), &escape(owner)]).await?.is_empty())
    }

    async fn file_sizes(&self, ids: Vec<String>, owner: &str) -> Result<HashMap<String, usize>> {
        self.pools.run(Lane::Requests, "read", |client| reads::file_sizes(client, ids, owner)).await
    }

    /// An expired lease is kept for a day, since its run may only be cut off.
    async fn tidy(&self, before: Millis) -> Result<()> {
        let sql = "WITH old_files AS (
                       DELETE FROM files WHERE created_at < $1 AND NOT EXISTS (SELECT FROM thread_files WHERE file = id)
                   ),
                   old_spending AS (DELETE FROM spending WHERE day < $2),
                   old_replicas AS (DELETE FROM replicas WHERE ready_until < now() - interval '1min'),
                   old_rates AS (DELETE FROM rates WHERE paid_until < now()),
                   old_leases AS (DELETE FROM leases WHERE expires_at < now() - interval '1day'),
                   old_signals AS (
                       DELETE FROM signals WHERE sent_at < now() - interval '1min'
                       AND token NOT IN (SELECT token FROM leases)
                   )
                   DELETE FROM pieces WHERE token IN (
                       SELECT token FROM pieces GROUP BY token HAVING max(written_at) < now() - interval '2min'
                       EXCEPT SELECT token FROM leases WHERE expires_at > now() - interval '1min'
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
