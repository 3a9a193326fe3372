//! A run's commits, whose answers may be lost on the way.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::abandoned::{Abandoned, Undo};
use super::client::{Client, query};
use super::pools::{Lane, put_back};
use super::sql::escape;
use super::{Postgres, writes};
use crate::store::{Begun, Lease, Release, Result, Write};

pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// What is known once a `COMMIT` has been sent.
struct Sent {
    machine_before: Option<String>,
}

impl Postgres {
    /// An error before the `COMMIT` is final. After it, the run may hold the thread, so that has to be found out.
    pub(super) async fn commit_beginning(&self, write: &Write, lease: Option<&Lease>) -> Result<Begun> {
        let give_up = Instant::now() + self.pools.timeout * 2;
        let mut sent = None;
        loop {
            let result = self.try_beginning(write, lease, &mut sent).await;
            let (Err(_), Some(Sent { machine_before }), Some(lease)) = (&result, &sent, lease) else { return result };
            if Instant::now() > give_up {
                let undo = Undo::of(write, lease, machine_before.clone());
                self.abandon(Abandoned { run_uuid: lease.run_uuid.clone(), undo: Some(undo) });
                return result;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn try_beginning(&self, write: &Write, lease: Option<&Lease>, sent: &mut Option<Sent>) -> Result<Begun> {
        let work = |mut client: Client| async move {
            let db = client.transaction().await?;
            // This waits for the row's lock, so an earlier try has ended one way or the other by the time it returns.
            let Some(thread) = writes::insert_or_advance(&db, write).await? else {
                let (Some(_), Some(lease)) = (&sent, lease) else { return Ok(Begun::Conflict) };
                let own = query(&db, "SELECT FROM leases WHERE token = $1", &[&lease.run_uuid]).await?;
                return Ok(if own.is_empty() { Begun::Conflict } else { Begun::Yes });
            };
            let begun = writes::begin(&db, &thread, write, lease).await?;
            if begun == Begun::Yes {
                *sent = Some(Sent { machine_before: thread.machine_before });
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
    pub(super) async fn commit_progress(
        &self,
        write: &Write,
        run_uuid: &str,
        release: Option<&Release>,
    ) -> Result<bool> {
        let give_up = Instant::now() + self.pools.timeout * 2;
        let mut sent = false;
        loop {
            let result = self.try_progress(write, run_uuid, release, &mut sent).await;
            if result.is_ok() || Instant::now() > give_up {
                return result;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn try_progress(
        &self,
        write: &Write,
        run_uuid: &str,
        release: Option<&Release>,
        sent: &mut bool,
    ) -> Result<bool> {
        let work = |mut client: Client| async move {
            let db = client.transaction().await?;
            if writes::save(&db, write, run_uuid, release).await? {
                *sent = true;
                db.commit().await?;
                put_back(client, write.size());
                return Ok(true);
            }
            db.rollback().await?;
            if !*sent || release.is_none() {
                return Ok(false);
            }
            // An earlier try may be what ended the lease. The state machine names the run, so a match is its own.
            let sql = "SELECT FROM threads WHERE id = $1 AND version > $2 AND standing = $3";
            Ok(!query(&client, sql, &[&escape(&write.id), &write.version, &write.machine]).await?.is_empty())
        };
        self.pools.run(Lane::Commits, "save", work).await
    }
}
