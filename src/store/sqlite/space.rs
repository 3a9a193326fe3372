//! Keeps a full disk from wedging the store.
//!
//! A commit goes to the write-ahead log, and only later into the database file. If the file cannot grow by then, the
//! log is never emptied, and nothing can be written again, not even a deletion. So the file is grown first, and a
//! commit that it has no room for fails instead.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::database::Database;
use crate::store::{Result, StoreError};

/// Room that a commit which adds data leaves behind it, since a deletion can need a few pages before it frees any.
const HEADROOM: u64 = 128 << 10;

/// The log is reused and does not shrink, so it has this much room even if something else fills the disk.
const LEAST_LOG_SIZE: u64 = 1 << 20;

pub(super) struct Space {
    /// Closing any descriptor of the database drops SQLite's locks on it, so this outlives the connections.
    file: File,
    log: PathBuf,
    page_size: u64,
}

impl Space {
    pub(super) fn open(path: &Path, database: &Database) -> Result<Self> {
        let log = format!("{}-wal", database.connection.path().unwrap_or_default()).into();
        let page_size = database.integer("PRAGMA page_size", [])?.unwrap_or_default().unsigned_abs();
        let space = Self { file: append_to(path).map_err(StoreError::from_cause)?, log, page_size };
        space.secure_log();
        Ok(space)
    }

    pub(super) fn secure_log(&self) {
        if let Err(error) = append_to(&self.log).and_then(|log| grow(&log, LEAST_LOG_SIZE)) {
            tracing::warn!(%error, "no room could be set aside for the store's log");
        }
    }

    /// The database's size with what the open transaction has written.
    pub(super) fn used(&self, database: &Database) -> Result<u64> {
        Ok(database.integer("PRAGMA page_count", [])?.unwrap_or_default().unsigned_abs() * self.page_size)
    }

    pub(super) fn secure(&self, used: u64, with_headroom: bool) -> Result<()> {
        let size = if with_headroom { used.next_multiple_of(HEADROOM) + HEADROOM } else { used };
        grow(&self.file, size).map_err(|error| StoreError(format!("the database cannot grow: {error}")))
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().append(true).open(path)
}

/// SQLite passes over zeros at the end of either file.
fn grow(mut file: &File, size: u64) -> io::Result<()> {
    let before = file.metadata()?.len();
    let grown = io::copy(&mut io::repeat(0).take(size.saturating_sub(before)), &mut file);
    if grown.is_err() {
        file.set_len(before)?;
    }
    grown.map(drop)
}
