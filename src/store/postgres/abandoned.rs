//! Frees the threads of runs that could not reach the database, as soon as it can be reached.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;
use tokio_postgres::Row;

use super::client::{Client, Transaction, query};
use super::commits::RETRY_PAUSE;
use super::contents::{remove_messages, write_calls};
use super::ledger;
use super::pools::{Lane, Pools};
use super::sql::escape;
use super::statement::{Statement, values};
use super::writes::write_run;
use crate::store::{Charge, EncodedCall, Result, Write, decode};
use crate::thread::CallRecord;

/// A run that has ended, and may still hold a lease.
pub(super) struct Abandoned {
    pub(super) run_uuid: String,
    /// Present if the run was refused, and so never called its upstream.
    pub(super) undo: Option<Undo>,
}

/// What takes back a run's first write. Above all, that reopens the interrupts which it answered.
#[derive(Clone)]
pub(super) struct Undo {
    run_id: String,
    /// `None` for a new thread, an edited one, and a run that was queued or refers a call. These
    /// keep their input and read as after a crash.
    before: Option<Before>,
    appended: Vec<String>,
    bill: Vec<Charge>,
}

#[derive(Clone)]
struct Before {
    machine: String,
    status: String,
    last_run: Option<String>,
    /// Present if the run is one that was being taken over.
    run: Option<String>,
    calls: Vec<EncodedCall>,
}

impl Before {
    fn read(row: &Row) -> Result<Self> {
        let calls = row.try_get::<_, Vec<&str>>(5)?.into_iter().filter_map(decode::<CallRecord>);
        Ok(Self {
            machine: row.try_get(1)?,
            status: row.try_get(2)?,
            last_run: row.try_get(3)?,
            run: row.try_get(4)?,
            calls: calls.map(|call| EncodedCall::from(&call)).collect(),
        })
    }
}

impl Undo {
    /// Runs the `statement` of `write`. If that is allowed, returns the thread's number and what takes it back.
    pub(super) async fn run<'a>(
        db: &Transaction<'_>,
        statement: Statement<'a>,
        write: &'a Write,
    ) -> Result<Option<(i64, Self)>> {
        let has_effects = write.effects.dequeued.is_some() || !write.effects.requested.is_empty();
        let is_reversible = write.version > 0 && write.supersede_from.is_none() && !has_effects;
        let run_id = write.run.as_ref().map_or("", |run| &run.id);
        let row = if is_reversible {
            // This reads the rows as they were before the statement.
            let select = " SELECT number, standing, status, last_run,
                    (SELECT record FROM runs WHERE thread = number AND runs.id = $1),
                    ARRAY (SELECT record FROM calls WHERE thread = number AND is_needed AND calls.id = ANY($2))
                FROM threads WHERE number = (SELECT number FROM allowed)";
            let calls = Vec::from_iter(write.calls.iter().map(|call| escape(&call.id)));
            statement.then(select, values![escape(run_id), calls]).row(db).await?
        } else {
            statement.run(db).await?
        };
        let Some(row) = row else { return Ok(None) };
        let undo = Self {
            run_id: run_id.to_owned(),
            before: is_reversible.then(|| Before::read(&row)).transpose()?,
            appended: write.append.iter().map(|message| message.id.clone()).collect(),
            bill: write.bill.clone(),
        };
        Ok(Some((row.try_get(0)?, undo)))
    }

    async fn apply(&self, db: &Transaction<'_>, number: i64, run_uuid: &str) -> Result<()> {
        for charge in &self.bill {
            ledger::charge(db, &charge.negated()).await?;
        }
        let run_id = escape(&self.run_id);
        let Some(before) = &self.before else {
            // The client may use its id for the run again.
            let sql = "WITH run AS (UPDATE runs SET id = $3 WHERE thread = $1 AND id = $2)
                       UPDATE threads SET last_run = $3 WHERE number = $1";
            return query(db, sql, &[&number, &run_id, &run_uuid]).await.map(drop);
        };
        let sql =
            "UPDATE threads SET version = version + 1, standing = $2, status = $3, last_run = $4 WHERE number = $1";
        query(db, sql, &[&number, &before.machine, &before.status, &before.last_run]).await?;
        match &before.run {
            Some(record) => write_run(db, number, &self.run_id, record).await?,
            None => drop(query(db, "DELETE FROM runs WHERE thread = $1 AND id = $2", &[&number, &run_id]).await?),
        }
        write_calls(db, number, &before.calls).await?;
        remove_messages(db, number, self.appended.iter()).await
    }
}

/// Runs until the store is dropped. A lease that this does not get to by then expires by itself.
pub(super) async fn free_threads(pools: Arc<Pools>, mut runs: UnboundedReceiver<Abandoned>) {
    /// Ten minutes' worth, so that one which can never be freed does not hold up the rest for good.
    const TRIES: usize = 2400;
    while let Some(run) = runs.recv().await {
        for _ in 0..TRIES {
            if pools.run(Lane::Commits, "release", |client| free_thread(client, &run)).await.is_ok() {
                break;
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

async fn free_thread(mut client: Client, run: &Abandoned) -> Result<()> {
    let db = client.transaction().await?;
    let sql = "SELECT FROM threads WHERE number = (SELECT thread FROM leases WHERE run_uuid = $1) FOR UPDATE";
    query(&db, sql, &[&run.run_uuid]).await?;
    let ended = query(&db, "DELETE FROM leases WHERE run_uuid = $1 RETURNING thread", &[&run.run_uuid]).await?;
    if let (Some(lease), Some(undo)) = (ended.first(), &run.undo) {
        undo.apply(&db, lease.try_get(0)?, &run.run_uuid).await?;
    }
    db.commit().await
}
