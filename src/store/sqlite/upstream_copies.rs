use async_trait::async_trait;
use rusqlite::{Params, params};

use super::Sqlite;
use super::database::{Database, text};
use crate::clock::{Millis, now};
use crate::store::upstream_copies::*;
use crate::store::{Result, decode, encode};

#[async_trait]
impl UpstreamCopies for Sqlite {
    async fn add_copy(&self, copy: UpstreamCopy) -> Result<()> {
        self.delete("delete", move |db| add_copy(db, &copy)).await
    }

    async fn take_due_copies(&self, agent: &str, limit: u32) -> Result<Vec<UpstreamCopy>> {
        let sql = "UPDATE upstream_copies SET due_at = ?2 + pause, pause = min(pause * 2, ?4) WHERE uuid IN (
                       SELECT uuid FROM upstream_copies WHERE agent = ?1 AND due_at <= ?2 ORDER BY due_at LIMIT ?3
                   ) RETURNING record";
        let agent = agent.to_owned();
        self.delete("sweep", move |db| copies(db, sql, params![agent, now(), limit, LONGEST_PAUSE])).await
    }

    async fn old_copies(&self, before: Millis, limit: u32) -> Result<Vec<UpstreamCopy>> {
        let sql = "SELECT record FROM upstream_copies WHERE since < ? LIMIT ?";
        self.read("sweep", move |db| copies(db, sql, params![before, limit])).await
    }

    async fn remove_copy(&self, copy: UpstreamCopy) -> Result<()> {
        self.erase("delete", move |db| {
            let sql = "DELETE FROM threads WHERE id = ? AND uuid = ? AND deleting_since = ?";
            db.execute(sql, params![copy.upstream_id, copy.thread_uuid, PLACEHOLDER])?;
            db.execute("DELETE FROM upstream_copies WHERE uuid = ?", [&copy.thread_uuid]).map(drop)
        })
        .await
    }
}

pub(super) fn add_copy(db: &Database, copy: &UpstreamCopy) -> Result<()> {
    let sql = "REPLACE INTO upstream_copies VALUES (?1, ?2, ?3, ?3, ?4, ?5)";
    db.execute(sql, params![copy.thread_uuid, copy.agent, now(), FIRST_PAUSE, encode(copy)])?;
    if copy.holds_id {
        let sql = "INSERT INTO threads
                   (id, uuid, owner, agent, preview, created_at, updated_at, version, deleting_since, status, standing)
                   VALUES (?, ?, '', '', '', 0, 0, 0, ?, 'failed', '') ON CONFLICT DO NOTHING";
        db.execute(sql, params![copy.upstream_id, copy.thread_uuid, PLACEHOLDER])?;
    }
    Ok(())
}

fn copies(db: &Database, sql: &str, params: impl Params) -> Result<Vec<UpstreamCopy>> {
    Ok(db.all(sql, params, |row| Ok(decode(&text(row, 0)?)))?.into_iter().flatten().collect())
}
