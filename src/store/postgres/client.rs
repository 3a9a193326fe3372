//! A connection that works alike directly and through a pooler in transaction mode.
//!
//! Such a pooler may give each transaction to another of the server's sessions, and those to other programs. So behind
//! one, every statement runs in a transaction that brings its own settings, and nothing stays prepared.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use crate::store::Result;

/// Whatever the database's default is. A statement that follows a lock has to see what its last holder committed.
const USUAL_MODE: &str = "ISOLATION LEVEL READ COMMITTED";

pub(super) type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// What all connections of a store have in common.
pub(super) struct Session {
    is_pooled: bool,
    /// The statements that make the settings.
    set: String,
    /// Behind a pooler, the types of each statement's parameters.
    types: Mutex<HashMap<String, Arc<[Type]>>>,
}

impl Session {
    pub(super) fn new(is_pooled: bool, settings: &[String]) -> Self {
        let scope = if is_pooled { "LOCAL" } else { "SESSION" };
        let set = settings.iter().map(|setting| format!("SET {scope} {setting};")).collect();
        Self { is_pooled, set, types: Mutex::default() }
    }

    pub(super) async fn start(
        &self,
        connection: &tokio_postgres::Client,
    ) -> std::result::Result<(), tokio_postgres::Error> {
        if self.is_pooled { Ok(()) } else { connection.batch_execute(&self.set).await }
    }
}

pub(in crate::store) struct Client {
    pub(super) connection: deadpool_postgres::Client,
    pub(super) session: Arc<Session>,
}

impl Client {
    pub(in crate::store) async fn transaction(&mut self) -> Result<Transaction<'_>> {
        self.begin(USUAL_MODE).await
    }

    /// A transaction whose reads all see one moment.
    pub(super) async fn snapshot(&mut self) -> Result<Transaction<'_>> {
        self.begin("ISOLATION LEVEL REPEATABLE READ").await
    }

    async fn begin(&self, mode: &str) -> Result<Transaction<'_>> {
        let transaction = Transaction { client: self, has_ended: false };
        if self.session.is_pooled {
            self.connection.batch_execute(&format!("BEGIN {mode}; {}", self.session.set)).await?;
        } else {
            // It goes out with the first statement, which fails too if the connection has.
            self.connection.batch_execute(&format!("BEGIN {mode}")).now_or_never().transpose()?;
        }
        Ok(transaction)
    }

    async fn query_unnamed(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        let known = self.session.types.lock().get(sql).cloned();
        let types = match known {
            Some(types) => types,
            None => {
                // Dropping the statement closes it, while the transaction still has the session that prepared it.
                let types: Arc<[Type]> = self.connection.prepare(sql).await?.params().into();
                self.session.types.lock().insert(sql.to_owned(), Arc::clone(&types));
                types
            }
        };
        let params: Vec<_> = params.iter().copied().zip(types.iter().cloned()).collect();
        Ok(self.connection.query_typed(sql, &params).await?)
    }
}

/// Rolled back when dropped.
pub(in crate::store) struct Transaction<'a> {
    client: &'a Client,
    has_ended: bool,
}

impl Transaction<'_> {
    /// For scripts and `COPY`. Whatever is prepared on it must be dropped before the transaction ends.
    pub(in crate::store) fn connection(&self) -> &tokio_postgres::Client {
        &self.client.connection
    }

    pub(in crate::store) async fn commit(self) -> Result<()> {
        self.end("COMMIT").await
    }

    pub(super) async fn rollback(self) -> Result<()> {
        self.end("ROLLBACK").await
    }

    async fn end(mut self, how: &str) -> Result<()> {
        self.has_ended = true;
        Ok(self.connection().batch_execute(how).await?)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            // One poll sends it, and the connection discards the answer.
            self.connection().batch_execute("ROLLBACK").now_or_never();
        }
    }
}

/// A connection, or a transaction on one.
pub(super) trait GenericClient: Sync {
    const IS_TRANSACTION: bool;

    fn client(&self) -> &Client;
}

impl GenericClient for Client {
    const IS_TRANSACTION: bool = false;

    fn client(&self) -> &Client {
        self
    }
}

impl GenericClient for Transaction<'_> {
    const IS_TRANSACTION: bool = true;

    fn client(&self) -> &Client {
        self.client
    }
}

pub(super) async fn query<Db: GenericClient>(db: &Db, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
    let client = db.client();
    if !client.session.is_pooled {
        return Ok(client.connection.query(&client.connection.prepare_cached(sql).await?, params).await?);
    }
    let own = if Db::IS_TRANSACTION { None } else { Some(client.begin(USUAL_MODE).await?) };
    let rows = client.query_unnamed(sql, params).await?;
    if let Some(own) = own {
        own.commit().await?;
    }
    Ok(rows)
}
