//! A connection to the SQLite file.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs::{self, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, Params, Row};

use crate::store::{Result, SCHEMA_VERSION, StoreError};

/// Each brings the schema from its index to the next version.
const MIGRATIONS: [&str; SCHEMA_VERSION as usize] = [include_str!("schema_1.sql"), include_str!("schema_2.sql")];

/// Runs whose leases have ended without a write. Their rows in `leases` count for nothing, and go with a later one.
pub(super) type Released = Arc<Mutex<HashSet<String>>>;

pub(in crate::store) struct Database {
    pub(in crate::store) connection: Connection,
    pub(super) released: Released,
    /// Keeps other gateways off the file until its last connection has closed.
    lock: Arc<fs::File>,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self(error.to_string())
    }
}

impl Database {
    pub(in crate::store) fn open(path: &Path) -> Result<Self> {
        let database = lock(path).and_then(|lock| Self::connect(path, Released::default(), Arc::new(lock)));
        let prepared = database.and_then(|database| database.prepare().map(|()| database));
        prepared.map_err(|error| StoreError(format!("cannot open {}: {error}", path.display())))
    }

    /// Another connection, which only reads.
    pub(super) fn reader(&self, path: &Path) -> Result<Self> {
        let reader = Self::connect(path, Arc::clone(&self.released), Arc::clone(&self.lock))?;
        reader.connection.pragma_update(None, "query_only", true)?;
        Ok(reader)
    }

    fn connect(path: &Path, released: Released, lock: Arc<fs::File>) -> Result<Self> {
        let connection = Connection::open(path)?;
        connection.set_prepared_statement_cache_capacity(64);
        // Otherwise a statement whose parameter might suit a partial index is planned anew each time that it runs.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        Ok(Self { connection, released, lock })
    }

    fn prepare(&self) -> Result<()> {
        let found: i64 = self.connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let pending = usize::try_from(found).ok().and_then(|found| MIGRATIONS.get(found..));
        for (migration, version) in pending.ok_or_else(|| StoreError::newer_schema(found))?.iter().zip(found + 1..) {
            self.connection.execute_batch(&format!("BEGIN; {migration} PRAGMA user_version = {version}; COMMIT"))?;
        }
        Ok(self.connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608;
             DELETE FROM leases WHERE true",
        )?)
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
    Ok(String::from_utf8_lossy(bytes.unwrap_or_default()))
}

/// A text column that is `NULL` rather than empty.
pub(super) fn optional_text(row: &Row<'_>, column: usize) -> Result<Option<String>> {
    Ok(Some(text(row, column)?.into_owned()).filter(|text| !text.is_empty()))
}
