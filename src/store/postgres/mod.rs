//! The store that replicas share.

mod cluster;
pub(super) mod connection;
mod threads;

use std::time::Duration;

use async_trait::async_trait;
use deadpool_postgres::Pool;
use serde_json::Value;
use tokio_postgres::{IsolationLevel, Row};

pub use self::connection::PostgresSettings;
use self::connection::{Params, escape, query, unescape};
use self::threads::{THREAD, read_thread};
use super::record::*;
use super::{Cluster, Result, Store, StoreError};
use crate::telemetry::Latency;

/// How long a lease lasts without being renewed, and so how long a dead replica's threads stay busy.
const LEASE_SECONDS: f64 = 20.0;

pub(super) struct Postgres {
    pool: Pool,
    timeout: Duration,
    latency: Latency,
}

impl Postgres {
    pub(super) async fn connect(settings: &PostgresSettings, latency: Latency) -> Result<Self> {
        Ok(Self { pool: settings.open().await?, timeout: settings.timeout, latency })
    }

    async fn timed<T>(&self, name: &'static str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let result = self.latency.measure(name, tokio::time::timeout(self.timeout, work)).await;
        result.map_err(|_| StoreError("PostgreSQL did not answer in time".to_owned()))?
    }

    async fn query(&self, name: &'static str, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        self.timed(name, async { query(&self.pool.get().await?, sql, params).await }).await
    }
}

#[async_trait]
impl Store for Postgres {
    async fn thread(&self, id: &str) -> Result<Option<Thread>> {
        self.query("read", &format!("{THREAD} WHERE id = $1"), &[&escape(id)])
            .await?
            .first()
            .map(read_thread)
            .transpose()
    }

    async fn conversation(&self, id: &str, run_id: &str) -> Result<Option<Conversation>> {
        self.timed("load", async {
            let mut client = self.pool.get().await?;
            let snapshot = client.build_transaction().isolation_level(IsolationLevel::RepeatableRead).start().await?;
            threads::conversation(&snapshot, id, run_id).await
        })
        .await
    }

    async fn begin(&self, write: Write, lease: Option<Lease>) -> Result<Begun> {
        self.timed("begin", async {
            let mut client = self.pool.get().await?;
            let transaction = client.transaction().await?;
            let begun = threads::begin(&transaction, &write, lease.as_ref()).await?;
            if begun == Begun::Yes {
                transaction.commit().await?;
            }
            Ok(begun)
        })
        .await
    }

    /// Tries again for a while, so that a run which ends during a restart or failover of the database is not lost.
    async fn save(&self, write: Write, token: &str, release: Option<Release>) -> Result<bool> {
        let give_up = tokio::time::Instant::now() + self.timeout * 2;
        loop {
            let saved = self.timed("save", async {
                let mut client = self.pool.get().await?;
                let transaction = client.transaction().await?;
                let saved = threads::save(&transaction, &write, token, release.as_ref()).await?;
                if saved {
                    transaction.commit().await?;
                }
                Ok(saved)
            });
            match saved.await {
                Err(_) if tokio::time::Instant::now() < give_up => tokio::time::sleep(Duration::from_millis(250)).await,
                saved => return saved,
            }
        }
    }

    async fn release(&self, _thread: &Thread, run_uuid: &str) -> Result<()> {
        self.query("save", "DELETE FROM leases WHERE token = $1", &[&run_uuid]).await.map(drop)
    }

    async fn threads(&self, query: ThreadQuery) -> Result<Vec<Thread>> {
        let ThreadQuery { owner, agent, before: (time, key), limit } = query;
        let sql = format!(
            "{THREAD} WHERE owner = $1 AND agent = coalesce($2, agent) AND (updated_at, key) < ($3, $4)
             ORDER BY updated_at DESC, key DESC LIMIT $5"
        );
        let params: Params<'_> =
            &[&escape(&owner), &agent.as_deref().map(escape), &time, &escape(&key), &i64::from(limit)];
        self.query("list", &sql, params).await?.iter().map(read_thread).collect()
    }

    async fn messages(&self, thread: &Thread, query: MessageQuery) -> Result<Vec<StoredMessage>> {
        let sql = "SELECT place, superseded, body FROM (
                       SELECT *, sum(octet_length(body)) OVER (ORDER BY place) - octet_length(body) AS before
                       FROM messages WHERE thread = (SELECT number FROM threads WHERE id = $1 AND key = $2)
                       AND place > $3 AND ($4 OR NOT superseded) ORDER BY place LIMIT $5
                   ) AS page WHERE before < $6 ORDER BY place";
        let MessageQuery { after, limit, max_bytes, with_superseded } = query;
        let params: Params<'_> =
            &[&escape(&thread.id), &thread.uuid, &after, &with_superseded, &i64::from(limit), &max_bytes];
        let read = |row: &Row| {
            Ok(StoredMessage { place: row.try_get(0)?, superseded: row.try_get(1)?, message: decode(row.try_get(2)?)? })
        };
        self.query("read", sql, params).await?.iter().map(read).collect()
    }

    async fn state(&self, thread: &Thread) -> Result<Option<Value>> {
        let sql = "SELECT body FROM states JOIN threads ON thread = number WHERE id = $1 AND key = $2";
        let rows = self.query("read", sql, &[&escape(&thread.id), &thread.uuid]).await?;
        rows.first().map(|row| decode(row.try_get(0)?)).transpose()
    }

    async fn rename(&self, thread: &Thread, name: Option<String>) -> Result<()> {
        let sql = "UPDATE threads SET name = $3 WHERE id = $1 AND key = $2";
        self.query("rename", sql, &[&escape(&thread.id), &thread.uuid, &name.as_deref().map(escape)]).await.map(drop)
    }

    async fn delete(&self, thread: &Thread) -> Result<bool> {
        let sql = "WITH gone AS (DELETE FROM threads WHERE id = $1 AND key = $2 AND version = $3 RETURNING number),
                   orphans AS (
                       DELETE FROM files USING thread_files AS own, gone WHERE own.thread = number AND own.file = id
                       AND NOT EXISTS (SELECT FROM thread_files WHERE file = id AND thread != number)
                   )
                   SELECT FROM gone";
        Ok(!self.query("delete", sql, &[&escape(&thread.id), &thread.uuid, &thread.version]).await?.is_empty())
    }

    async fn stale_threads(&self, before: Millis, limit: u32) -> Result<Vec<Thread>> {
        let sql = format!("{THREAD} WHERE updated_at < $1 AND token IS NULL LIMIT $2");
        self.query("sweep", &sql, &[&before, &i64::from(limit)]).await?.iter().map(read_thread).collect()
    }

    async fn put_file(&self, file: File, quota: usize) -> Result<bool> {
        let sql = "INSERT INTO files SELECT $1, $2, $3, $4, $5, length($6::bytea), $6
                   WHERE (SELECT coalesce(sum(size), 0) FROM files WHERE owner = $2) + length($6) <= $7::bigint RETURNING 1";
        let (owner, name, mime_type) = (escape(&file.owner), file.name.as_deref().map(escape), escape(&file.mime_type));
        let params: Params<'_> =
            &[&file.id, &owner, &name, &mime_type, &file.created_at, &&file.body[..], &(quota as i64)];
        Ok(!self.query("upload", sql, params).await?.is_empty())
    }

    async fn file(&self, id: &str, owner: &str) -> Result<Option<File>> {
        let sql = "SELECT name, mime_type, created_at, body FROM files WHERE id = $1 AND owner = $2";
        let read = |row: &Row| {
            Ok(File {
                id: id.to_owned(),
                owner: owner.to_owned(),
                name: row.try_get::<_, Option<&str>>(0)?.map(unescape),
                mime_type: unescape(row.try_get(1)?),
                created_at: row.try_get(2)?,
                body: row.try_get::<_, Vec<u8>>(3)?.into(),
            })
        };
        self.query("download", sql, &[&escape(id), &escape(owner)]).await?.first().map(read).transpose()
    }

    async fn tokens_spent(&self, account: &str, day: i64) -> Result<u64> {
        let sql = "SELECT tokens FROM spending WHERE account = $1 AND day = $2";
        let rows = self.query("budget", sql, &[&escape(account), &day]).await?;
        rows.first().map_or(Ok(0), |row| Ok(row.try_get::<_, i64>(0)?.unsigned_abs()))
    }

    async fn tidy(&self, before: Millis) -> Result<()> {
        let sql = "WITH old_files AS (
                       DELETE FROM files WHERE created_at < $1 AND NOT EXISTS (SELECT FROM thread_files WHERE file = id)
                   ),
                   old_spending AS (DELETE FROM spending WHERE day < $2),
                   old_rates AS (DELETE FROM rates WHERE paid_until < now()),
                   old_signals AS (DELETE FROM signals WHERE sent_at < now() - interval '1min'),
                   old_leases AS (DELETE FROM leases WHERE expires_at < now() - interval '1min')
                   DELETE FROM pieces WHERE token IN (
                       SELECT token FROM pieces GROUP BY token HAVING max(written_at) < now() - interval '2min'
                       EXCEPT SELECT token FROM leases
                   )";
        self.query("sweep", sql, &[&before, &(before / DAY)]).await.map(drop)
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }
}
