//! The statements that read threads.

use rusqlite::{Row, params};
use serde_json::Value;

use super::database::{Database, optional_text, text};
use crate::store::Result;
use crate::store::record::*;

pub(super) const THREAD: &str = "
    SELECT number, id, key, owner, agent, name, archived, preview, created_at, updated_at, version, standing, token
    FROM threads LEFT JOIN leases ON thread = number";

impl Database {
    pub(super) fn read_thread(&self, row: &Row<'_>) -> Result<Thread> {
        Ok(Thread {
            id: text(row, 1)?.into(),
            uuid: text(row, 2)?.into(),
            owner: text(row, 3)?.into(),
            agent: text(row, 4)?.into(),
            name: optional_text(row, 5)?,
            archived: row.get(6)?,
            preview: text(row, 7)?.into(),
            created_at: row.get(8)?,
            updated_at: row.get(9)?,
            version: row.get(10)?,
            machine: decode_machine(&text(row, 11)?),
            running: self.lease_holder(row, 12)?,
        })
    }

    /// The run in a column from `leases`, unless it has let go.
    pub(super) fn lease_holder(&self, row: &Row<'_>, column: usize) -> Result<Option<String>> {
        Ok(optional_text(row, column)?.filter(|run_uuid| !self.released.lock().contains(run_uuid)))
    }

    /// A thread and its number.
    pub(super) fn thread(&self, id: &str) -> Result<Option<(i64, Thread)>> {
        let sql = format!("{THREAD} WHERE id = ? AND deleting_since IS NULL");
        self.first(&sql, [id], |row| Ok((row.get(0)?, self.read_thread(row)?)))
    }

    pub(super) fn number(&self, id: &str, uuid: &str) -> Result<Option<i64>> {
        self.integer("SELECT number FROM threads WHERE id = ? AND key = ?", [id, uuid])
    }

    pub(super) fn state(&self, number: Option<i64>) -> Result<Option<Value>> {
        let sql = "SELECT body FROM states WHERE thread = ?";
        Ok(self.first(sql, [number], |row| Ok(decode(&text(row, 0)?)))?.flatten())
    }

    pub(super) fn conversation(&self, id: &str, run_id: &str) -> Result<Option<Conversation>> {
        let Some((number, thread)) = self.thread(id)? else { return Ok(None) };
        let mut conversation = Conversation::of(thread);
        conversation.state = self.state(Some(number))?;
        let used = self.integer("SELECT 1 FROM runs WHERE thread = ? AND id = ?", params![number, run_id])?;
        conversation.run_id_used = used.is_some();
        self.all(
            "SELECT place, id, superseded, iif(superseded, NULL, body) FROM messages WHERE thread = ? ORDER BY place",
            [number],
            |row| {
                let superseded: bool = row.get(2)?;
                conversation.add(row.get(0)?, &text(row, 1)?, (!superseded).then_some(&text(row, 3)?));
                Ok(())
            },
        )?;
        Ok(Some(conversation))
    }

    pub(super) fn threads(&self, query: &ThreadQuery) -> Result<Vec<ThreadSummary>> {
        let sql = "SELECT id, key, agent, name, archived, preview, created_at, updated_at, token,
                       iif(status_version = version, status, standing)
                   FROM threads LEFT JOIN leases ON thread = number
                   WHERE owner = ? AND agent = coalesce(?, agent) AND (? OR NOT archived) AND deleting_since IS NULL
                   AND (updated_at, key) < (?, ?) ORDER BY updated_at DESC, key DESC LIMIT ?";
        let ThreadQuery { owner, agent, with_archived, before: (time, uuid), limit } = query;
        self.all(sql, params![owner, agent, with_archived, time, uuid, limit], |row| {
            Ok(ThreadSummary {
                id: text(row, 0)?.into(),
                uuid: text(row, 1)?.into(),
                agent: text(row, 2)?.into(),
                name: optional_text(row, 3)?,
                archived: row.get(4)?,
                preview: text(row, 5)?.into(),
                created_at: row.get(6)?,
                updated_at: row.get(7)?,
                status: match self.lease_holder(row, 8)? {
                    Some(_) => Status::Running,
                    None => Status::read(&text(row, 9)?),
                },
            })
        })
    }

    pub(super) fn messages(&self, number: Option<i64>, query: &MessageQuery) -> Result<Vec<StoredMessage>> {
        let sql = "SELECT place, superseded, body FROM messages JOIN (
                       SELECT place, sum(size) OVER (ORDER BY place) - size AS before FROM (
                           SELECT place, octet_length(body) AS size FROM messages
                           WHERE thread = ? AND place > ? AND (? OR NOT superseded) ORDER BY place LIMIT ?
                       )
                   ) USING (place) WHERE before < ? ORDER BY place";
        self.all(sql, params![number, query.after, query.with_superseded, query.limit, query.max_bytes], |row| {
            Ok(StoredMessage { place: row.get(0)?, superseded: row.get(1)?, body: text(row, 2)?.into() })
        })
    }

    pub(super) fn stale_threads(&self, before: Millis, limit: u32) -> Result<Vec<String>> {
        let sql = "SELECT id FROM threads LEFT JOIN leases ON thread = number
                   WHERE updated_at < ? AND token IS NULL AND deleting_since IS NULL LIMIT ?";
        self.all(sql, params![before, limit], |row| Ok(text(row, 0)?.into()))
    }

    pub(super) fn file(&self, id: &str, owner: &str) -> Result<Option<File>> {
        let sql = "SELECT name, mime_type, created_at, body FROM files WHERE id = ? AND owner = ?";
        self.first(sql, [id, owner], |row| {
            Ok(File {
                id: id.to_owned(),
                owner: owner.to_owned(),
                name: optional_text(row, 0)?,
                mime_type: text(row, 1)?.into(),
                created_at: row.get(2)?,
                body: row.get::<_, Vec<u8>>(3)?.into(),
            })
        })
    }
}
