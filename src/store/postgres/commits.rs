//! A run's commits, whose answers may be lost on the way.

use std::time::Duration;

use futures_util::future::try_join;
use tokio::time::{Instant, sleep};

use super::abandoned::{Abandoned, Undo};
use super::client::{Client, Transaction, query};
use super::contents::Contents;
use super::pools::{Lane, put_back};
use super::sql::escape;
use super::statement::Statement;
use super::writes::{self, Stored};
use super::{Postgres, ledger, queue};
use crate::store::{Begun, Charge, Lease, Result, Write};

pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// An error before the `COMMIT` is final. After it, the run may hold the thread, so that has to be found out.
pub(super) async fn begin(store: &Postgres, write: &Write, lease: Option<&Lease>) -> Result<Begun> {
    let give_up = Instant::now() + store.pools.timeout * 2;
    let mut sent = None;
    loop {
        let result = try_beginning(store, write, lease, &mut sent).await;
        let (Err(_), Some(undo), Some(lease)) = (&result, &sent, lease) else { return result };
        if Instant::now() > give_up {
            store.abandon(Abandoned { run_uuid: lease.run_uuid.clone(), undo: Some(Undo::clone(undo)) });
            return result;
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// `sent` is set once a `COMMIT` has been sent.
async fn try_beginning(
    store: &Postgres,
    write: &Write,
    lease: Option<&Lease>,
    sent: &mut Option<Undo>,
) -> Result<Begun> {
    let work = |mut client: Client| async move {
        let db = client.transaction().await?;
        let charges = if write.run.is_some() { &write.bill[..] } else { &[] };
        let contents = Contents { write, charges, may_repeat: false };
        let statement = contents.add_if_they_fit(writes::beginning(write, lease));
        // This waits for the row's lock, so an earlier try has ended one way or the other by the time it returns.
        let Some((number, undo)) = Undo::run(&db, statement, write).await? else {
            if let (Some(_), Some(lease)) = (&sent, lease)
                && !query(&db, "SELECT FROM leases WHERE run_uuid = $1", &[&lease.run_uuid]).await?.is_empty()
            {
                return Ok(Begun::Yes);
            }
            let is_erased = ledger::is_erased(&db, &write.owner, write.asked_at.unwrap_or(i64::MAX)).await?;
            return Ok(if is_erased { Begun::Erased } else { Begun::Conflict });
        };
        let begun = complete_beginning(&db, number, &contents, lease).await?;
        if begun == Begun::Yes {
            *sent = Some(undo);
            db.commit().await?;
        } else {
            db.rollback().await?;
        }
        put_back(client, write.size());
        Ok(begun)
    };
    store.pools.run(Lane::Commits, "begin", work).await
}

/// Tries again for a while, so that a run which ends during a restart or failover of the database is not lost.
pub(super) async fn save_progress(store: &Postgres, write: &Write, run_uuid: &str, ends_lease: bool) -> Result<bool> {
    let give_up = Instant::now() + store.pools.timeout * 2;
    let mut is_repeat = false;
    loop {
        let result = try_progress(store, write, run_uuid, ends_lease, is_repeat).await;
        if result.is_ok() || Instant::now() > give_up {
            return result;
        }
        is_repeat = true;
        sleep(RETRY_PAUSE).await;
    }
}

async fn try_progress(
    store: &Postgres,
    write: &Write,
    run_uuid: &str,
    ends_lease: bool,
    is_repeat: bool,
) -> Result<bool> {
    let work = |mut client: Client| async move {
        // The run knows what is stored, unless it was taken over or did not hear of one of its commits.
        let mut stored = match &write.booked {
            Some(booked) => Some(Stored { version: write.version, booked: booked.clone() }),
            None => writes::stored(&client, write, run_uuid).await?,
        };
        while let Some(Stored { version, booked }) = stored {
            let charges = Charge::between(&booked, &write.bill);
            let contents = Contents { write, charges: &charges, may_repeat: version > write.version };
            if save(&mut client, writes::progress(write, version, run_uuid, ends_lease), &contents).await? {
                put_back(client, write.size());
                return Ok(true);
            }
            stored = writes::stored(&client, write, run_uuid).await?;
        }
        if !is_repeat || !ends_lease {
            return Ok(false);
        }
        // An earlier try may be what ended the lease. The record has the run's UUID, so a match is its own.
        let sql = "SELECT FROM threads JOIN runs ON thread = number
                   WHERE threads.id = $1 AND version > $2 AND runs.id = $3 AND record = $4";
        let (run, record) = write.run.as_ref().map(|run| (escape(&run.id), &run.record)).unzip();
        Ok(!query(&client, sql, &[&escape(&write.id), &write.version, &run, &record]).await?.is_empty())
    };
    store.pools.run(Lane::Commits, "save", work).await
}

/// The rest of a run's first commit. The caller commits only on [`Begun::Yes`].
async fn complete_beginning(
    db: &Transaction<'_>,
    number: i64,
    contents: &Contents<'_>,
    lease: Option<&Lease>,
) -> Result<Begun> {
    if let Some(run_id) = &contents.write.effects.dequeued
        && !queue::dequeue(db, number, run_id).await?
    {
        return Ok(Begun::Conflict);
    }
    // These go out together, and so share a round trip.
    let (is_over_limit, ()) =
        try_join(writes::is_over_limit(db, lease), contents.write_unless_they_fit(db, number)).await?;
    Ok(if is_over_limit { Begun::TooManyRuns } else { Begun::Yes })
}

/// Returns whether `statement` was allowed.
async fn save<'a>(client: &mut Client, statement: Statement<'a>, contents: &Contents<'a>) -> Result<bool> {
    if contents.fit() {
        return Ok(contents.add_if_they_fit(statement).run(client).await?.is_some());
    }
    let db = client.transaction().await?;
    let Some(thread) = statement.run(&db).await? else { return Ok(false) };
    contents.write_unless_they_fit(&db, thread.try_get(0)?).await?;
    db.commit().await.map(|()| true)
}
