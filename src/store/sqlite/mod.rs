//! The embedded store: one SQLite file.

pub(super) mod database;
mod engine;

use std::collections::HashMap;
use std::path::Path;

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::params;
use serde_json::Value;

use self::database::{Database, Leases, THREAD, text};
use self::engine::{Access, Engine};
use super::record::*;
use super::{Result, Store};
use crate::telemetry::Latency;

pub(super) struct Sqlite {
    engine: Engine,
    leases: Leases,
    /// A copy of the `spending` table, by account and day, which saves each run a trip to the store's thread.
    spent: Mutex<HashMap<(String, i64), u64>>,
    latency: Latency,
}

impl Sqlite {
    pub(super) fn open(path: &Path, latency: Latency) -> Result<Self> {
        let database = Database::open(path)?;
        let spent = database.all("SELECT account, day, tokens FROM spending", [], |row| {
            Ok(((row.get(0)?, row.get(1)?), row.get::<_, i64>(2)?.unsigned_abs()))
        })?;
        Ok(Self {
            leases: database.leases.clone(),
            spent: Mutex::new(spent.into_iter().collect()),
            engine: Engine::start(database)?,
            latency,
        })
    }

    async fn read<T: Send + 'static>(
        &self,
        name: &'static str,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.latency.measure(name, self.engine.run(Access::Read, work)).await
    }

    async fn write<T: Send + 'static>(
        &self,
        name: &'static str,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.latency.measure(name, self.engine.run(Access::Write, work)).await
    }

    /// A rollback does not reach the leases, which are not in the database.
    fn drop_lease(&self, key: &str, token: &str) {
        let mut leases = self.leases.lock();
        if leases.get(key).is_some_and(|holder| holder == token) {
            leases.remove(key);
        }
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn thread(&self, id: &str) -> Result<Option<Thread>> {
        let id = id.to_owned();
        self.read("read", move |db| Ok(db.thread(&id)?.map(|(_, thread)| thread))).await
    }

    async fn conversation(&self, id: &str, run_id: &str) -> Result<Option<Conversation>> {
        let (id, run_id) = (id.to_owned(), run_id.to_owned());
        self.read("load", move |db| db.conversation(&id, &run_id)).await
    }

    async fn begin(&self, write: Write, lease: Option<Lease>) -> Result<Begun> {
        let (key, token) = (write.uuid.clone(), lease.as_ref().map(|lease| lease.run_uuid.clone()).unwrap_or_default());
        self.write("begin", move |db| db.begin(&write, lease)).await.inspect_err(|_| self.drop_lease(&key, &token))
    }

    async fn save(&self, write: Write, token: &str, release: Option<Release>) -> Result<bool> {
        let (key, holder, releases) = (write.uuid.clone(), token.to_owned(), release.is_some());
        let charge = release.as_ref().and_then(|release| release.charge.clone());
        let saved = self.write("save", move |db| db.save(&write, &holder, release)).await;
        if releases && !matches!(saved, Ok(true)) {
            self.drop_lease(&key, token);
        } else if let Some(Charge { account, day, tokens }) = charge {
            *self.spent.lock().entry((account, day)).or_default() += tokens.unsigned_abs();
        }
        saved
    }

    async fn release(&self, thread: &Thread, run_uuid: &str) -> Result<()> {
        self.drop_lease(&thread.uuid, run_uuid);
        Ok(())
    }

    async fn threads(&self, query: ThreadQuery) -> Result<Vec<Thread>> {
        let ThreadQuery { owner, agent, before: (time, key), limit } = query;
        let sql = format!(
            "{THREAD} WHERE owner = ? AND agent = coalesce(?, agent) AND (updated_at, key) < (?, ?)
             ORDER BY updated_at DESC, key DESC LIMIT ?"
        );
        self.read("list", move |db| db.all(&sql, params![owner, agent, time, key, limit], |row| db.read_thread(row)))
            .await
    }

    async fn messages(&self, thread: &Thread, query: MessageQuery) -> Result<Vec<StoredMessage>> {
        let (id, key) = (thread.id.clone(), thread.uuid.clone());
        self.read("read", move |db| {
            db.all(
                "SELECT place, superseded, body FROM messages JOIN (
                     SELECT place, sum(size) OVER (ORDER BY place) - size AS before FROM (
                         SELECT place, octet_length(body) AS size FROM messages
                         WHERE thread = ? AND place > ? AND (? OR NOT superseded) ORDER BY place LIMIT ?
                     )
                 ) USING (place) WHERE before < ? ORDER BY place",
                params![db.number(&id, &key, None)?, query.after, query.with_superseded, query.limit, query.max_bytes],
                |row| {
                    let message = decode(text(row, 2)?.unwrap_or_default())?;
                    Ok(StoredMessage { place: row.get(0)?, superseded: row.get(1)?, message })
                },
            )
        })
        .await
    }

    async fn state(&self, thread: &Thread) -> Result<Option<Value>> {
        let (id, key) = (thread.id.clone(), thread.uuid.clone());
        self.read("read", move |db| db.number(&id, &key, None)?.map_or(Ok(None), |number| db.state(number))).await
    }

    async fn rename(&self, thread: &Thread, name: Option<String>) -> Result<()> {
        let (id, key) = (thread.id.clone(), thread.uuid.clone());
        let sql = "UPDATE threads SET name = ? WHERE id = ? AND key = ?";
        self.write("rename", move |db| db.execute(sql, params![name, id, key]).map(drop)).await
    }

    async fn delete(&self, thread: &Thread) -> Result<bool> {
        let thread = thread.clone();
        self.write("delete", move |db| db.delete(&thread)).await
    }

    async fn stale_threads(&self, before: Millis, limit: u32) -> Result<Vec<Thread>> {
        let sql = format!("{THREAD} WHERE updated_at < ? LIMIT ?");
        let mut threads =
            self.read("sweep", move |db| db.all(&sql, params![before, limit], |row| db.read_thread(row))).await?;
        threads.retain(|thread| thread.running.is_none());
        Ok(threads)
    }

    async fn put_file(&self, file: File, quota: usize) -> Result<bool> {
        self.write("upload", move |db| {
            let added = db.execute(
                "INSERT INTO files SELECT ?1, ?2, ?3, ?4, ?5, length(?6), ?6
                 WHERE (SELECT total(size) FROM files WHERE owner = ?2) + length(?6) <= ?7",
                params![file.id, file.owner, file.name, file.mime_type, file.created_at, &file.body[..], quota as i64],
            )?;
            Ok(added == 1)
        })
        .await
    }

    async fn file(&self, id: &str, owner: &str) -> Result<Option<File>> {
        let (id, owner) = (id.to_owned(), owner.to_owned());
        let sql = "SELECT name, mime_type, created_at, body FROM files WHERE id = ? AND owner = ?";
        self.read("download", move |db| {
            db.first(sql, [id.clone(), owner.clone()], |row| {
                let body = row.get::<_, Vec<u8>>(3)?.into();
                Ok(File { id, owner, name: row.get(0)?, mime_type: row.get(1)?, created_at: row.get(2)?, body })
            })
        })
        .await
    }

    async fn tokens_spent(&self, account: &str, day: i64) -> Result<u64> {
        Ok(self.spent.lock().get(&(account.to_owned(), day)).copied().unwrap_or(0))
    }

    async fn tidy(&self, before: Millis) -> Result<()> {
        self.spent.lock().retain(|(_, day), _| *day >= before / DAY);
        self.write("sweep", move |db| {
            db.execute(
                "DELETE FROM files WHERE created_at < ? AND id NOT IN (SELECT file FROM thread_files)",
                [before],
            )?;
            db.execute("DELETE FROM spending WHERE day < ?", [before / DAY]).map(drop)
        })
        .await
    }
}
