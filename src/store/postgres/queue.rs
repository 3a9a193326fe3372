use async_trait::async_trait;
use tokio_postgres::Row;

use super::client::{Client, Params, Transaction, query};
use super::pools::{Lane, Pools, put_back};
use super::sql::{escape, unescape};
use super::{Postgres, ledger};
use crate::store::{Enqueued, Entry, Queue, QueuedRun, Result};
use crate::thread::Thread;

const OF_THREAD: &str = "thread = (SELECT number FROM threads WHERE id = $1 AND uuid = $2)";

/// When a run that is being looked after now may be adopted.
const KEPT: &str = "clock_timestamp() + interval '10s'";

#[async_trait]
impl Queue for Postgres {
    async fn enqueue(&self, thread: &Thread, entry: Entry) -> Result<Enqueued> {
        let work = |mut client: Client| async move {
            let db = client.transaction().await?;
            if ledger::is_erased(&db, &thread.owner, entry.asked_at).await? {
                return Ok(Enqueued::Gone);
            }
            let Some(number) = lock_thread(&db, thread).await? else { return Ok(Enqueued::Gone) };
            let sql = "SELECT count(*), coalesce(sum(octet_length(record)), 0), bool_or(id = $2) IS TRUE
                       FROM queued_runs WHERE thread = $1";
            for row in query(&db, sql, &[&number, &escape(&entry.run.id)]).await? {
                if let Some(obstacle) = entry.obstacle(row.try_get(0)?, row.try_get(1)?, row.try_get(2)?) {
                    return Ok(obstacle);
                }
            }
            add_to_queue(&db, number, &entry.run, true).await?;
            if !entry.files.is_empty() {
                let sql = "INSERT INTO thread_files SELECT $1, unnest($2::text[]) ON CONFLICT DO NOTHING";
                query(&db, sql, &[&number, &entry.files]).await?;
            }
            db.commit().await?;
            put_back(client, entry.run.record.len());
            Ok(Enqueued::Yes)
        };
        self.pools.run(Lane::Commits, "queue", work).await
    }

    async fn keep_place(&self, thread: &Thread, run_id: &str) -> Result<Option<i64>> {
        let sql = format!(
            "UPDATE queued_runs AS own SET kept_until = {KEPT} WHERE {OF_THREAD} AND id = $3
             RETURNING (SELECT count(*) FROM queued_runs WHERE thread = own.thread AND place < own.place)"
        );
        about_queued(&self.pools, &sql, thread, Some(run_id)).await?.first().map(|row| Ok(row.try_get(0)?)).transpose()
    }

    async fn give_up_place(&self, thread: &Thread, run_id: &str) -> Result<()> {
        let sql = format!("UPDATE queued_runs SET kept_until = DEFAULT WHERE {OF_THREAD} AND id = $3");
        about_queued(&self.pools, &sql, thread, Some(run_id)).await.map(drop)
    }

    async fn adopt_queued(&self, agents: Vec<String>) -> Result<Option<(String, QueuedRun)>> {
        let sql = format!(
            "UPDATE queued_runs SET kept_until = {KEPT} WHERE (thread, id) = (
                 SELECT thread, queued_runs.id FROM queued_runs JOIN threads ON number = thread
                 WHERE kept_until < clock_timestamp() AND deleting_since IS NULL
                 AND (ends_pause OR status != 'paused') AND agent = ANY($1)
                 LIMIT 1 FOR UPDATE OF queued_runs SKIP LOCKED
             ) RETURNING (SELECT threads.id FROM threads WHERE number = thread), id, ends_pause, record"
        );
        let Some(row) = self.pools.query(Lane::Requests, "sweep", &sql, &[&agents]).await?.pop() else {
            return Ok(None);
        };
        let run = QueuedRun { id: unescape(row.try_get(1)?), ends_pause: row.try_get(2)?, record: row.try_get(3)? };
        Ok(Some((unescape(row.try_get(0)?), run)))
    }

    async fn queued_ids(&self, thread: &Thread) -> Result<Vec<String>> {
        let sql = format!("SELECT id FROM queued_runs WHERE {OF_THREAD} ORDER BY place");
        let rows = self.pools.query(Lane::Requests, "queue", &sql, &[&escape(&thread.id), &thread.uuid]).await?;
        rows.iter().map(|row| Ok(unescape(row.try_get(0)?))).collect()
    }

    async fn queued_record(&self, thread: &Thread, run_id: &str) -> Result<Option<String>> {
        let sql = format!("SELECT record FROM queued_runs WHERE {OF_THREAD} AND id = $3");
        about_queued(&self.pools, &sql, thread, Some(run_id)).await?.first().map(|row| Ok(row.try_get(0)?)).transpose()
    }

    async fn drop_queued(&self, thread: &Thread, run_id: Option<&str>) -> Result<()> {
        let sql = format!("DELETE FROM queued_runs WHERE {OF_THREAD} AND id = coalesce($3, id)");
        about_queued(&self.pools, &sql, thread, run_id).await.map(drop)
    }
}

async fn about_queued(pools: &Pools, sql: &str, thread: &Thread, run_id: Option<&str>) -> Result<Vec<Row>> {
    let params: Params<'_> = &[&escape(&thread.id), &thread.uuid, &run_id.map(escape)];
    pools.query(Lane::Requests, "queue", sql, params).await
}

/// Returns its number, or `None` if it is being deleted.
pub(super) async fn lock_thread(db: &Transaction<'_>, thread: &Thread) -> Result<Option<i64>> {
    let sql = "SELECT number FROM threads WHERE id = $1 AND uuid = $2 AND deleting_since IS NULL FOR NO KEY UPDATE";
    query(db, sql, &[&escape(&thread.id), &thread.uuid]).await?.first().map(|row| Ok(row.try_get(0)?)).transpose()
}

/// The thread must be locked. With `is_kept`, this replica looks after the run.
pub(super) async fn add_to_queue(db: &Transaction<'_>, number: i64, run: &QueuedRun, is_kept: bool) -> Result<()> {
    let sql = format!(
        "INSERT INTO queued_runs
         SELECT $1, $2, coalesce(max(place), 0) + 1, $3, CASE WHEN $4 THEN {KEPT} ELSE '-infinity' END, $5
         FROM queued_runs WHERE thread = $1"
    );
    query(db, &sql, &[&number, &escape(&run.id), &run.ends_pause, &is_kept, &run.record]).await.map(drop)
}

/// Returns whether it was there.
pub(super) async fn dequeue(db: &Transaction<'_>, number: i64, run_id: &str) -> Result<bool> {
    let sql = "DELETE FROM queued_runs WHERE thread = $1 AND id = $2 RETURNING 1";
    Ok(!query(db, sql, &[&number, &escape(run_id)]).await?.is_empty())
}
