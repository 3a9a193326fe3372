//! The statements that read threads.

use std::collections::{HashMap, HashSet};

use rusqlite::{Row, params};

use super::database::{Database, optional_text, text};
use crate::store::Result;
use crate::store::load::{Load, Loaded, Parts, ROW_SIZE, Texts};
use crate::store::record::*;

const PAGE: &str = "FROM messages WHERE thread = ? AND place > ? AND (? OR NOT superseded) ORDER BY place LIMIT ?";

impl Database {
    /// The first thread that `condition` finds, without its state machine, and its number.
    pub(super) fn thread_where(&self, condition: &str, params: impl rusqlite::Params) -> Result<Option<(i64, Thread)>> {
        let sql = format!(
            "SELECT number, id, key, owner, agent, name, archived, preview, created_at, updated_at, version, token
             FROM threads LEFT JOIN leases ON thread = number WHERE {condition}"
        );
        self.first(&sql, params, |row| {
            let thread = Thread {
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
                machine: Default::default(),
                running: self.lease_holder(row, 11)?,
            };
            Ok((row.get(0)?, thread))
        })
    }

    /// The run in a column from `leases`, unless it has let go.
    pub(super) fn lease_holder(&self, row: &Row<'_>, column: usize) -> Result<Option<String>> {
        Ok(optional_text(row, column)?.filter(|run_uuid| !self.released.lock().contains(run_uuid)))
    }

    pub(super) fn number(&self, id: &str, uuid: &str) -> Result<Option<i64>> {
        self.integer("SELECT number FROM threads WHERE id = ? AND key = ?", [id, uuid])
    }

    pub(super) fn machine(&self, number: i64) -> Result<String> {
        let machine =
            self.first("SELECT standing FROM threads WHERE number = ?", [number], |row| optional_text(row, 0));
        Ok(machine?.flatten().unwrap_or_default())
    }

    pub(super) fn load(&self, load: &Load) -> Result<Option<Loaded>> {
        let Some((number, thread)) = self.thread_where("id = ? AND deleting_since IS NULL", [&load.id])? else {
            return Ok(None);
        };
        let sql = "SELECT octet_length(standing)
                       + iif(?2, (SELECT coalesce(sum(octet_length(body)), 0) FROM states WHERE thread = ?1), 0)
                       + iif(?3, (SELECT coalesce(sum(octet_length(body) + ?4), 0) FROM messages
                                  WHERE thread = ?1 AND NOT superseded), 0)
                   FROM threads WHERE number = ?1";
        let wanted = params![number, load.parts >= Parts::State, load.parts >= Parts::Messages, ROW_SIZE as i64];
        let size = self.integer(sql, wanted)?.unwrap_or_default() as usize;
        let texts = if size <= load.max_bytes { Some(self.texts(number, load)?) } else { None };
        Ok(Some(Loaded { thread, size, texts }))
    }

    fn texts(&self, number: i64, load: &Load) -> Result<Texts> {
        let mut texts = Texts { machine: self.machine(number)?, ..Texts::default() };
        if load.parts >= Parts::State {
            let sql = "SELECT body FROM states WHERE thread = ?";
            texts.state = self.first(sql, [number], |row| Ok(text(row, 0)?.into()))?;
        }
        if load.parts >= Parts::Messages {
            let all = MessageQuery { after: 0, limit: u32::MAX, with_superseded: false };
            texts.messages = self.messages(Some(number), all)?;
            let sql = "SELECT 1 FROM messages WHERE thread = ? AND superseded LIMIT 1";
            texts.has_superseded = self.integer(sql, [number])?.is_some();
            let sql = "SELECT 1 FROM runs WHERE thread = ? AND id = ?";
            texts.run_id_used = self.integer(sql, params![number, load.run_id])?.is_some();
        }
        Ok(texts)
    }

    pub(super) fn superseded_among(&self, number: Option<i64>, ids: &[String]) -> Result<HashSet<String>> {
        let ids: HashSet<&str> = ids.iter().map(String::as_str).collect();
        let found = self.all("SELECT id FROM messages WHERE thread = ? AND superseded", [number], |row| {
            Ok(ids.get(&*text(row, 0)?).map(|&id| id.to_owned()))
        })?;
        Ok(found.into_iter().flatten().collect())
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

    pub(super) fn messages(&self, number: Option<i64>, query: MessageQuery) -> Result<Vec<StoredMessage>> {
        let sql = format!("SELECT place, superseded, body {PAGE}");
        self.all(&sql, params![number, query.after, query.with_superseded, query.limit], |row| {
            Ok(StoredMessage { place: row.get(0)?, superseded: row.get(1)?, body: text(row, 2)?.into() })
        })
    }

    pub(super) fn message_sizes(&self, number: Option<i64>, query: MessageQuery) -> Result<Vec<usize>> {
        let sql = format!("SELECT octet_length(body) {PAGE}");
        let params = params![number, query.after, query.with_superseded, query.limit];
        self.all(&sql, params, |row| Ok(row.get::<_, i64>(0)? as usize))
    }

    pub(super) fn files(&self, owner: &str, after: &str, limit: u32) -> Result<Vec<FileSummary>> {
        let sql = "SELECT id, name, mime_type, created_at, size FROM files INDEXED BY files_by_owner
                   WHERE owner = ? AND id > ? ORDER BY id LIMIT ?";
        self.all(sql, params![owner, after, limit], |row| {
            Ok(FileSummary {
                id: text(row, 0)?.into(),
                name: optional_text(row, 1)?,
                mime_type: text(row, 2)?.into(),
                created_at: row.get(3)?,
                size: row.get::<_, i64>(4)? as usize,
            })
        })
    }

    pub(super) fn file_sizes(&self, ids: Vec<String>, owner: &str) -> Result<HashMap<String, usize>> {
        let mut sizes = HashMap::new();
        for id in ids {
            let size = self.integer("SELECT size FROM files WHERE id = ? AND owner = ?", [&id, owner])?;
            sizes.extend(size.map(|size| (id, size as usize)));
        }
        Ok(sizes)
    }

    pub(super) fn orphans(&self, limit: usize) -> Result<Vec<String>> {
        let sql = "SELECT id, token FROM threads LEFT JOIN leases ON thread = number
                   WHERE status = 'running' AND status_version = version";
        let running = self.all(sql, [], |row| Ok((text(row, 0)?.into_owned(), self.lease_holder(row, 1)?)))?;
        Ok(running.into_iter().filter(|(_, holder)| holder.is_none()).map(|(id, _)| id).take(limit).collect())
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
