//! The SQLite file, and the statements for threads.

use std::collections::HashMap;
use std::fs::{self, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, Params, Row, params};

use crate::store::{Begun, Conversation, Lease, Release, Result, SCHEMA_VERSION, StoreError, Thread, Write, decode};

/// Each brings the schema from its index to the next version.
const MIGRATIONS: [&str; SCHEMA_VERSION as usize] = [include_str!("schema.sql")];

pub(super) const THREAD: &str =
    "SELECT number, id, key, owner, agent, name, preview, created_at, updated_at, version, standing FROM threads";

/// Who runs which thread, by thread key. One process owns the file, so leases need not outlive it.
pub(super) type Leases = Arc<Mutex<HashMap<String, String>>>;

pub(in crate::store) struct Database {
    pub(in crate::store) connection: Connection,
    pub(super) leases: Leases,
    _lock: fs::File,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self(error.to_string())
    }
}

impl Database {
    pub(in crate::store) fn open(path: &Path) -> Result<Self> {
        let failed = |error: &dyn std::fmt::Display| StoreError(format!("cannot open {}: {error}", path.display()));
        let private =
            |path: &Path| fs::File::options().append(true).create(true).mode(0o600).open(path).map_err(|e| failed(&e));
        fs::create_dir_all(path.parent().unwrap_or(path)).map_err(|error| failed(&error))?;
        let lock = private(&path.with_added_extension("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => failed(&"another gateway is using it; replicas need a postgres:// store"),
            TryLockError::Error(error) => failed(&error),
        })?;
        private(path)?;
        let opened = || {
            let database = Self::migrated(Connection::open(path)?, lock)?;
            database.connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
            Ok(database)
        };
        opened().map_err(|error: StoreError| failed(&error))
    }

    fn migrated(connection: Connection, lock: fs::File) -> Result<Self> {
        connection.set_prepared_statement_cache_capacity(64);
        let found: i64 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let pending = usize::try_from(found).ok().and_then(|found| MIGRATIONS.get(found..));
        for (migration, version) in pending.ok_or_else(|| StoreError::newer_schema(found))?.iter().zip(found + 1..) {
            connection.execute_batch(&format!("BEGIN; {migration} PRAGMA user_version = {version}; COMMIT"))?;
        }
        Ok(Self { connection, leases: Leases::default(), _lock: lock })
    }

    pub(super) fn transaction<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.execute("BEGIN IMMEDIATE", [])?;
        let result = work(self).and_then(|value| self.execute("COMMIT", []).map(|_| value));
        if !self.connection.is_autocommit() {
            self.execute("ROLLBACK", [])?;
        }
        result
    }

    pub(super) fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(params)?)
    }

    pub(super) fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.connection.prepare_cached(sql)?.query_and_then(params, read)?.collect()
    }

    pub(super) fn first<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.connection.prepare_cached(sql)?.query(params)?.next()?.map(read).transpose()
    }

    pub(super) fn read_thread(&self, row: &Row<'_>) -> Result<Thread> {
        let uuid: String = row.get(2)?;
        Ok(Thread {
            id: row.get(1)?,
            owner: row.get(3)?,
            agent: row.get(4)?,
            name: row.get(5)?,
            preview: row.get(6)?,
            created_at: row.get(7)?,
            updated_at: row.get(8)?,
            version: row.get(9)?,
            machine: decode(text(row, 10)?.unwrap_or_default())?,
            running: self.leases.lock().get(&uuid).cloned(),
            uuid,
        })
    }

    /// A thread and its number.
    pub(super) fn thread(&self, id: &str) -> Result<Option<(i64, Thread)>> {
        self.first(&format!("{THREAD} WHERE id = ?"), [id], |row| Ok((row.get(0)?, self.read_thread(row)?)))
    }

    pub(super) fn state(&self, number: i64) -> Result<Option<serde_json::Value>> {
        self.first("SELECT body FROM states WHERE thread = ?", [number], |row| {
            decode(text(row, 0)?.unwrap_or_default())
        })
    }

    pub(super) fn conversation(&self, id: &str, run_id: &str) -> Result<Option<Conversation>> {
        let Some((number, thread)) = self.thread(id)? else { return Ok(None) };
        let mut conversation = Conversation::of(thread);
        conversation.state = self.state(number)?;
        let used = self.first("SELECT 1 FROM runs WHERE thread = ? AND id = ?", params![number, run_id], |_| Ok(()))?;
        conversation.run_id_used = used.is_some();
        self.all(
            "SELECT place, id, iif(superseded, NULL, body) FROM messages WHERE thread = ? ORDER BY place",
            [number],
            |row| conversation.add(row.get(0)?, text(row, 1)?.unwrap_or_default(), text(row, 2)?),
        )?;
        Ok(Some(conversation))
    }

    /// The number of a thread, if it is still at `version`.
    pub(super) fn number(&self, id: &str, key: &str, version: Option<i64>) -> Result<Option<i64>> {
        let sql = "SELECT number FROM threads WHERE id = ? AND key = ? AND version = coalesce(?, version)";
        self.first(sql, params![id, key, version], |row| Ok(row.get(0)?))
    }

    pub(super) fn begin(&self, write: &Write, lease: Option<Lease>) -> Result<Begun> {
        let number = if write.version == 0 {
            let added = self.execute(
                "INSERT INTO threads (id, key, owner, agent, preview, created_at, updated_at, version, standing)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6, 1, ?7) ON CONFLICT DO NOTHING",
                params![write.id, write.uuid, write.owner, write.agent, write.preview, write.updated_at, write.machine],
            )?;
            (added == 1).then(|| self.connection.last_insert_rowid())
        } else if self.leases.lock().contains_key(&write.uuid) {
            None
        } else {
            let number = self.advance(write)?;
            let sql = "UPDATE threads SET preview = ?, updated_at = ? WHERE number = ?";
            self.execute(sql, params![write.preview, write.updated_at, number])?;
            number
        };
        let Some(number) = number else { return Ok(Begun::Conflict) };
        self.write_contents(number, write)?;
        if let Some(lease) = lease {
            self.execute("INSERT INTO runs VALUES (?, ?) ON CONFLICT DO NOTHING", params![number, lease.run_id])?;
            self.leases.lock().insert(write.uuid.clone(), lease.run_uuid);
        }
        Ok(Begun::Yes)
    }

    pub(super) fn save(&self, write: &Write, token: &str, release: Option<Release>) -> Result<bool> {
        if self.leases.lock().get(&write.uuid).is_none_or(|holder| holder != token) {
            return Ok(false);
        }
        let Some(number) = self.advance(write)? else { return Ok(false) };
        self.write_contents(number, write)?;
        let Some(release) = release else { return Ok(true) };
        if let Some(charge) = release.charge {
            self.execute(
                "INSERT INTO spending VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET tokens = tokens + excluded.tokens",
                params![charge.account, charge.day, charge.tokens],
            )?;
        }
        self.leases.lock().remove(&write.uuid);
        Ok(true)
    }

    fn advance(&self, write: &Write) -> Result<Option<i64>> {
        let number = self.number(&write.id, &write.uuid, Some(write.version))?;
        self.execute(
            "UPDATE threads SET version = version + 1, standing = ? WHERE number = ?",
            params![write.machine, number],
        )?;
        Ok(number)
    }

    fn write_contents(&self, number: i64, write: &Write) -> Result<()> {
        if let Some(state) = &write.state {
            self.execute("REPLACE INTO states VALUES (?, ?)", params![number, state])?;
        }
        if let Some(place) = write.supersede_from {
            let sql = "UPDATE messages SET superseded = 1 WHERE thread = ? AND place >= ? AND NOT superseded";
            self.execute(sql, [number, place])?;
        }
        for id in &write.remove {
            self.execute("DELETE FROM messages WHERE thread = ? AND id = ? AND NOT superseded", params![number, id])?;
        }
        for message in &write.revise {
            let sql = "UPDATE messages SET body = ? WHERE thread = ? AND id = ? AND NOT superseded";
            self.execute(sql, params![message.body, number, message.id])?;
        }
        for message in &write.append {
            self.execute(
                "INSERT INTO messages (thread, id, body) VALUES (?, ?, ?)",
                params![number, message.id, message.body],
            )?;
        }
        for file in &write.files {
            self.execute("INSERT INTO thread_files VALUES (?, ?) ON CONFLICT DO NOTHING", params![number, file])?;
        }
        Ok(())
    }

    pub(super) fn delete(&self, thread: &Thread) -> Result<bool> {
        let Some(number) = self.number(&thread.id, &thread.uuid, Some(thread.version))? else { return Ok(false) };
        for sql in [
            "DELETE FROM files WHERE id IN (SELECT file FROM thread_files WHERE thread = ?1)
             AND NOT EXISTS (SELECT 1 FROM thread_files WHERE file = files.id AND thread != ?1)",
            "DELETE FROM thread_files WHERE thread = ?",
            "DELETE FROM messages WHERE thread = ?",
            "DELETE FROM states WHERE thread = ?",
            "DELETE FROM runs WHERE thread = ?",
            "DELETE FROM threads WHERE number = ?",
        ] {
            self.execute(sql, [number])?;
        }
        self.leases.lock().remove(&thread.uuid);
        Ok(true)
    }
}

/// A text column, without copying it.
pub(super) fn text<'r>(row: &'r Row<'_>, column: usize) -> Result<Option<&'r str>> {
    row.get_ref(column)?.as_str_or_null().map_err(StoreError::from_cause)
}
