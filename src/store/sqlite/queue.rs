use async_trait::async_trait;
use rusqlite::params;

use super::database::{Database, text};
use super::{Sqlite, id_and_uuid, ledger};
use crate::store::{Enqueued, Entry, Queue, QueuedRun, Result};
use crate::thread::Thread;

const OF_THREAD: &str = "thread = (SELECT number FROM threads WHERE id = ?1 AND uuid = ?2)";

/// The row of the first run that may be adopted.
const ADOPTABLE: &str = "SELECT queued_runs.rowid FROM queued_runs CROSS JOIN threads
    WHERE number = thread AND queued_runs.lease_process IS NOT ?1 AND deleting_since IS NULL
    AND (ends_pause OR status != 'paused') AND agent IN (SELECT value FROM json_each(?2)) LIMIT 1";

#[async_trait]
impl Queue for Sqlite {
    async fn enqueue(&self, thread: &Thread, entry: Entry) -> Result<Enqueued> {
        let ((id, uuid), owner) = (id_and_uuid(thread), thread.owner.clone());
        self.add("queue", entry.run.record.len(), move |db| {
            let Some(number) = number_unless_deleted(db, &id, &uuid)? else { return Ok(Enqueued::Gone) };
            if ledger::is_erased(db, &owner, entry.asked_at)? {
                return Ok(Enqueued::Gone);
            }
            let sql = "SELECT count(*), coalesce(sum(octet_length(record)), 0), coalesce(max(id = ?2), 0)
                       FROM queued_runs WHERE thread = ?1";
            let obstacle = db.first(sql, params![number, entry.run.id], |row| {
                Ok(entry.obstacle(row.get(0)?, row.get(1)?, row.get(2)?))
            })?;
            if let Some(obstacle) = obstacle.flatten() {
                return Ok(obstacle);
            }
            add_to_queue(db, number, &entry.run, Some(db.process))?;
            for file in &entry.files {
                db.execute("INSERT INTO thread_files VALUES (?, ?) ON CONFLICT DO NOTHING", params![number, file])?;
            }
            Ok(Enqueued::Yes)
        })
        .await
    }

    async fn keep_place(&self, thread: &Thread, run_id: &str) -> Result<Option<i64>> {
        let ((id, uuid), run_id) = (id_and_uuid(thread), run_id.to_owned());
        let sql = format!(
            "SELECT (SELECT count(*) FROM queued_runs WHERE thread = own.thread AND place < own.place)
             FROM queued_runs AS own WHERE {OF_THREAD} AND id = ?3"
        );
        self.read("queue", move |db| db.integer(&sql, [id, uuid, run_id])).await
    }

    async fn give_up_place(&self, thread: &Thread, run_id: &str) -> Result<()> {
        let ((id, uuid), run_id) = (id_and_uuid(thread), run_id.to_owned());
        let sql = format!("UPDATE queued_runs SET lease_process = NULL WHERE {OF_THREAD} AND id = ?3");
        self.delete("queue", move |db| db.execute(&sql, [&id, &uuid, &run_id]).map(drop)).await
    }

    async fn adopt_queued(&self, agents: Vec<String>) -> Result<Option<(String, QueuedRun)>> {
        let agents = serde_json::json!(agents).to_string();
        let wanted = agents.clone();
        // Most often there is none, and then the writer is not disturbed.
        if self.read("sweep", move |db| db.integer(ADOPTABLE, params![db.process, wanted])).await?.is_none() {
            return Ok(None);
        }
        let sql = format!(
            "UPDATE queued_runs SET lease_process = ?1 WHERE rowid = ({ADOPTABLE})
             RETURNING (SELECT threads.id FROM threads WHERE number = thread), id, ends_pause, record"
        );
        self.delete("sweep", move |db| {
            let adopted = db.all(&sql, params![db.process, agents], |row| {
                let run = QueuedRun { id: text(row, 1)?.into(), ends_pause: row.get(2)?, record: text(row, 3)?.into() };
                Ok((text(row, 0)?.into_owned(), run))
            });
            Ok(adopted?.pop())
        })
        .await
    }

    async fn queued_ids(&self, thread: &Thread) -> Result<Vec<String>> {
        let (id, uuid) = id_and_uuid(thread);
        let sql = format!("SELECT id FROM queued_runs WHERE {OF_THREAD} ORDER BY place");
        self.read("queue", move |db| db.all(&sql, [id, uuid], |row| Ok(text(row, 0)?.into()))).await
    }

    async fn queued_record(&self, thread: &Thread, run_id: &str) -> Result<Option<String>> {
        let ((id, uuid), run_id) = (id_and_uuid(thread), run_id.to_owned());
        let sql = format!("SELECT record FROM queued_runs WHERE {OF_THREAD} AND id = ?3");
        self.read("queue", move |db| db.first(&sql, [id, uuid, run_id], |row| Ok(text(row, 0)?.into()))).await
    }

    async fn drop_queued(&self, thread: &Thread, run_id: Option<&str>) -> Result<()> {
        let ((id, uuid), run_id) = (id_and_uuid(thread), run_id.map(str::to_owned));
        let sql = format!("DELETE FROM queued_runs WHERE {OF_THREAD} AND id = coalesce(?3, id)");
        self.delete("queue", move |db| db.execute(&sql, params![id, uuid, run_id]).map(drop)).await
    }
}

pub(super) fn number_unless_deleted(db: &Database, id: &str, uuid: &str) -> Result<Option<i64>> {
    db.integer("SELECT number FROM threads WHERE id = ? AND uuid = ? AND deleting_since IS NULL", [id, uuid])
}

/// `keeper` is the process that looks after it.
pub(super) fn add_to_queue(db: &Database, number: i64, run: &QueuedRun, keeper: Option<i64>) -> Result<()> {
    let sql = "INSERT INTO queued_runs
               SELECT ?1, ?2, coalesce(max(place), 0) + 1, ?3, ?4, ?5 FROM queued_runs WHERE thread = ?1";
    db.execute(sql, params![number, run.id, run.ends_pause, keeper, run.record]).map(drop)
}

/// Returns whether it was there.
pub(super) fn dequeue(db: &Database, number: i64, run_id: &str) -> Result<bool> {
    Ok(db.execute("DELETE FROM queued_runs WHERE thread = ? AND id = ?", params![number, run_id])? > 0)
}
