//! A connection to the SQLite file.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, Params, Row, params};

use super::ledger;
use super::migrate::migrate;
use crate::store::{Charge, HidesTool, Result, StoreError};

/// The leases that have ended without a write, each a run's UUID and its thread's number. They count for nothing, and go
/// with a later commit.
pub(super) type Released = Arc<Mutex<HashMap<String, i64>>>;

pub(in crate::store) struct Database {
    pub(in crate::store) connection: Connection,
    pub(super) released: Released,
    /// One process owns the file, so a lease that was taken under another number has ended.
    pub(super) process: i64,
    /// The charges of the open transaction that are not in the tables yet.
    pub(super) unwritten: RefCell<Vec<Charge>>,
    /// Keeps other gateways off the file until its last connection has closed.
    lock: Option<Arc<fs::File>>,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self(error.to_string())
    }
}

impl Database {
    /// In memory if there is no `path`.
    pub(in crate::store) fn open(path: Option<&Path>, hides: &HidesTool<'_>) -> Result<Self> {
        let open = || {
            let lock = path.map(lock).transpose()?.map(Arc::new);
            let connection = path.map_or_else(Connection::open_in_memory, Connection::open)?;
            let (released, process) = (Released::default(), fastrand::i64(..));
            let database = Self { connection, released, process, unwritten: RefCell::default(), lock };
            database.configure()?;
            // What is deleted or replaced is overwritten with zeros.
            database.connection.pragma_update(None, "secure_delete", true)?;
            migrate(&database, hides)?;
            // The log is folded in just below its size limit, since a page that many commits wrote is copied once.
            database.connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
                 PRAGMA wal_autocheckpoint = 1900; PRAGMA journal_size_limit = 8388608",
            )?;
            Ok(database)
        };
        let name = path.unwrap_or(Path::new("a store in memory")).display();
        open().map_err(|error: StoreError| StoreError(format!("cannot open {name}: {error}")))
    }

    /// Another connection, which only reads.
    pub(super) fn reader(&self, path: &Path) -> Result<Self> {
        let (released, lock) = (Arc::clone(&self.released), self.lock.clone());
        let connection = Connection::open(path)?;
        let reader = Self { connection, released, process: self.process, unwritten: RefCell::default(), lock };
        reader.configure()?;
        reader.connection.pragma_update(None, "query_only", true)?;
        Ok(reader)
    }

    fn configure(&self) -> Result<()> {
        self.connection.set_prepared_statement_cache_capacity(96);
        // Otherwise a statement whose parameter might suit a partial index is planned anew each time that it runs.
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        Ok(())
    }

    /// A transaction that writes.
    pub(super) fn commit<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let released = self.released.lock().clone();
        // These are left of a transaction that failed.
        self.unwritten.take();
        let output = self.transaction("BEGIN IMMEDIATE", || {
            for (run_uuid, number) in &released {
                self.execute(
                    "UPDATE threads SET lease = NULL WHERE number = ? AND lease = ?",
                    params![number, run_uuid],
                )?;
            }
            let output = work()?;
            ledger::write_charges(self).map(|()| output)
        })?;
        self.released.lock().retain(|run_uuid, _| !released.contains_key(run_uuid));
        Ok(output)
    }

    /// Reads inside it see one moment, and writes are undone if `work` or the commit fails.
    pub(super) fn transaction<T>(&self, begin: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.execute(begin, [])?;
        let result = work().and_then(|value| self.execute("COMMIT", []).map(|_| value));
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

    /// The first column of the first row.
    pub(super) fn integer(&self, sql: &str, params: impl Params) -> Result<Option<i64>> {
        self.first(sql, params, |row| Ok(row.get(0)?))
    }
}

/// Makes the file if need be, readable by its owner only, and locks a file beside it.
fn lock(path: &Path) -> Result<fs::File> {
    let private = |path: &Path| fs::File::options().append(true).create(true).mode(0o600).open(path);
    fs::create_dir_all(path.parent().unwrap_or(path)).map_err(StoreError::from_cause)?;
    let lock = private(&path.with_added_extension("lock")).map_err(StoreError::from_cause)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => StoreError("another gateway is using it; replicas need a postgres:// store".into()),
        TryLockError::Error(error) => StoreError::from_cause(error),
    })?;
    private(path).map_err(StoreError::from_cause)?;
    Ok(lock)
}

/// A text column, which is copied only if it is damaged. `NULL` reads as empty.
pub(super) fn text<'r>(row: &'r Row<'_>, column: usize) -> Result<Cow<'r, str>> {
    let bytes = row.get_ref(column)?.as_bytes_or_null().map_err(StoreError::from_cause)?;
    Ok(encoding_rs::UTF_8.decode_without_bom_handling(bytes.unwrap_or_default()).0)
}

/// A text column that is `NULL` rather than empty.
pub(super) fn optional_text(row: &Row<'_>, column: usize) -> Result<Option<String>> {
    Ok(Some(text(row, column)?.into_owned()).filter(|text| !text.is_empty()))
}
