//! A run's commits, whose answers may be lost on the way.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::abandoned::{Abandoned, Undo};
use super::client::{Client, query};
use super::pools::{Lane, put_back};
use super::sql::escape;
use super::{Postgres, ledger, writes};
use crate::store::{Begun, Lease, Result, Write};

pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(250);

impl Postgres {
    /// An error before the `COMMIT` is final. After it, the run may hold the thread, so that has to be found out.
    pub(super) async fn commit_beginning(&self, write: &Write, lease: Option<&Lease>) -> Result<Begun> {
        let give_up = Instant::now() + self.pools.timeout * 2;
        let mut sent = None;
        loop {
            let result = self.try_beginning(write, lease, &mut sent).await;
            let (Err(_), Some(undo), Some(lease)) = (&result, &sent, lease) else { return result };
            if Instant::now() > give_up {
                self.abandon(Abandoned { run_uuid: lease.run_uuid.clone(), undo: Some(Undo::clone(undo)) });
                return result;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// `sent` is set once a `COMMIT` has been sent.
    async fn try_beginning(&self, write: &Write, lease: Option<&Lease>, sent: &mut Option<Undo>) -> Result<Begun> {
        let work = |mut client: Client| async move {
            let db = client.transaction().await?;
            let undo = Undo::of(&db, write).await?;
            // This waits for the row's lock, so an earlier try has ended one way or the other by the time it returns.
            let Some(number) = writes::insert_or_advance(&db, write).await? else {
                if let (Some(_), Some(lease)) = (&sent, lease)
                    && !query(&db, "SELECT FROM leases WHERE run_uuid = $1", &[&lease.run_uuid]).await?.is_empty()
                {
                    return Ok(Begun::Yes);
                }
                let is_erased = ledger::is_erased(&db, &write.owner, write.asked_at.unwrap_or(i64::MAX)).await?;
                return Ok(if is_erased { Begun::Erased } else { Begun::Conflict });
            };
            let begun = writes::begin(&db, number, write, lease).await?;
            if begun == Begun::Yes {
                *sent = Some(undo);
                db.commit().await?;
            } else {
                db.rollback().await?;
            }
            put_back(client, write.size());
            Ok(begun)
        };
        self.pools.run(Lane::Commits, "begin", work).await
    }

    /// Tries again for a while, so that a run which ends during a restart or failover of the database is not lost.
    pub(super) async fn commit_progress(&self, write: &Write, run_uuid: &str, ends_lease: bool) -> Result<bool> {
        let give_up = Instant::now() + self.pools.timeout * 2;
        let mut sent = false;
        loop {
            let result = self.try_progress(write, run_uuid, ends_lease, &mut sent).await;
            if result.is_ok() || Instant::now() > give_up {
                return result;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn try_progress(&self, write: &Write, run_uuid: &str, ends_lease: bool, sent: &mut bool) -> Result<bool> {
        let work = |mut client: Client| async move {
            let db = client.transaction().await?;
            if writes::save(&db, write, run_uuid, ends_lease).await? {
                *sent = true;
                db.commit().await?;
                put_back(client, write.size());
                return Ok(true);
            }
            db.rollback().await?;
            if !*sent || !ends_lease {
                return Ok(false);
            }
            // An earlier try may be what ended the lease. The record has the run's UUID, so a match is its own.
            let sql = "SELECT FROM threads JOIN runs ON thread = number
                       WHERE threads.id = $1 AND version > $2 AND runs.id = $3 AND record = $4";
            let (run, record) = write.run.as_ref().map(|run| (escape(&run.id), &run.record)).unzip();
            Ok(!query(&client, sql, &[&escape(&write.id), &write.version, &run, &record]).await?.is_empty())
        };
        self.pools.run(Lane::Commits, "save", work).await
    }
}
