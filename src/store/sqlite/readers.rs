//! Connections that only read. With a write-ahead log they neither wait for a commit nor hold one up.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::database::Database;
use crate::store::{Result, StoreError};

const CONNECTIONS: usize = 4;

pub(super) struct Readers {
    idle: Arc<Mutex<Vec<Database>>>,
    /// One for each idle connection.
    turns: Arc<Semaphore>,
}

impl Readers {
    pub(super) fn open(path: &Path, database: &Database) -> Result<Self> {
        let idle = (0..CONNECTIONS).map(|_| database.reader(path)).collect::<Result<_>>()?;
        Ok(Self { idle: Arc::new(Mutex::new(idle)), turns: Arc::new(Semaphore::new(CONNECTIONS)) })
    }

    /// All of `work` sees the store as of one moment.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = Arc::clone(&self.turns).acquire_owned().await.map_err(StoreError::from_cause)?;
        let idle = Arc::clone(&self.idle);
        let reading = tokio::task::spawn_blocking(move || {
            let database = idle.lock().pop().ok_or_else(|| StoreError("a connection has been lost".to_owned()))?;
            let result = database.transaction("BEGIN", || work(&database));
            idle.lock().push(database);
            drop(turn);
            result
        });
        reading.await.map_err(StoreError::from_cause)?
    }
}
