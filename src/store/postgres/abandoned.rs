//! Frees the threads of runs that could not reach the database, as soon as it can be reached.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;

use super::client::{Client, query};
use super::commits::RETRY_PAUSE;
use super::pools::{Lane, Pools};
use super::sql::escape;
use super::writes::remove_messages;
use crate::store::{Lease, Result, Write};

/// A run that has ended, and may still hold a lease.
pub(super) struct Abandoned {
    pub(super) run_uuid: String,
    /// Present if the run was refused, and so never called its upstream.
    pub(super) undo: Option<Undo>,
}

/// What takes back a run's first write. Above all, that reopens the interrupts which it answered.
pub(super) struct Undo {
    run_id: String,
    machine: Option<String>,
    appended: Vec<String>,
}

impl Undo {
    /// A new thread and an edited one keep their input, and read as after a crash.
    pub(super) fn of(write: &Write, lease: &Lease, machine_before: Option<String>) -> Self {
        Self {
            run_id: lease.run_id.clone(),
            machine: if write.supersede_from.is_some() { None } else { machine_before },
            appended: write.append.iter().map(|message| message.id.clone()).collect(),
        }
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
    let sql = "SELECT FROM threads WHERE number = (SELECT thread FROM leases WHERE token = $1) FOR UPDATE";
    query(&db, sql, &[&run.run_uuid]).await?;
    let ended = query(&db, "DELETE FROM leases WHERE token = $1 RETURNING thread", &[&run.run_uuid]).await?;
    if let (Some(lease), Some(undo)) = (ended.first(), &run.undo) {
        let number: i64 = lease.try_get(0)?;
        query(&db, "DELETE FROM runs WHERE thread = $1 AND id = $2", &[&number, &escape(&undo.run_id)]).await?;
        if let Some(machine) = &undo.machine {
            let sql = "UPDATE threads SET version = version + 1, standing = $2 WHERE number = $1";
            query(&db, sql, &[&number, machine]).await?;
            remove_messages(&db, number, undo.appended.iter()).await?;
        }
    }
    db.commit().await
}
