//! How statements reach the database, in a file or in memory.

use std::path::Path;

use parking_lot::Mutex;

use super::database::Database;
use super::readers::Readers;
use super::space::Space;
use super::writer::{Purpose, Writer};
use crate::store::Result;

pub(super) enum Connections {
    /// Fields are dropped in order, and the writer's connection has to close last.
    File { readers: Readers, writer: Writer },
    /// Nothing waits for a disk, so a statement runs on the thread that wants it.
    Memory(Mutex<Database>),
}

impl Connections {
    /// `database` is in memory if it has no `path`.
    pub(super) fn to(database: Database, path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::Memory(Mutex::new(database))) };
        let space = Space::open(path, &database)?;
        Ok(Self::File { readers: Readers::open(path, &database)?, writer: Writer::start(database, space)? })
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match self {
            Self::File { readers, .. } => readers.read(work).await,
            Self::Memory(database) => work(&database.lock()),
        }
    }

    pub(super) async fn write<T: Send + 'static>(
        &self,
        purpose: Purpose,
        work: impl Fn(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match self {
            Self::File { writer, .. } => writer.write(purpose, work).await,
            Self::Memory(database) => {
                if purpose != Purpose::Add {
                    // It may be one step of many.
                    tokio::task::yield_now().await;
                }
                let database = database.lock();
                database.commit(|| work(&database))
            }
        }
    }
}
