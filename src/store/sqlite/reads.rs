//! The statements that read threads.

use std::collections::{HashMap, HashSet};

use rusqlite::{Row, params};

use super::database::{Database, optional_text, text};
use crate::clock::Millis;
use crate::store::Result;
use crate::store::load::{Load, Loaded, Parts, ROW_SIZE, Texts};
use crate::store::record::*;
use crate::store::state_pieces;
use crate::thread::{Status, Thread, ThreadSummary};

const PAGE: &str = "FROM messages WHERE thread = ? AND place > ? AND (? OR NOT superseded) ORDER BY place LIMIT ?";

/// The first thread that `condition` finds, without its records, and its number.
pub(super) fn thread_where(
    db: &Database,
    condition: &str,
    params: impl rusqlite::Params,
) -> Result<Option<(i64, Thread)>> {
    let sql = format!(
        "SELECT number, id, uuid, owner, agent, name, archived, preview, created_at, updated_at, version,
         lease, lease_process, EXISTS (SELECT 1 FROM queued_runs WHERE thread = number) FROM threads WHERE {condition}"
    );
    db.first(&sql, params, |row| {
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
            last_run: None,
            running: lease_holder(db, row, 11)?,
            has_queue: row.get(13)?,
        };
        Ok((row.get(0)?, thread))
    })
}

/// The run in the columns `lease` and `lease_process`, unless it has let go.
pub(super) fn lease_holder(db: &Database, row: &Row<'_>, column: usize) -> Result<Option<String>> {
    let is_this_process = row.get::<_, Option<i64>>(column + 1)? == Some(db.process);
    Ok(optional_text(row, column)?.filter(|run| is_this_process && !db.released.lock().contains_key(run)))
}

pub(super) fn number(db: &Database, id: &str, uuid: &str) -> Result<Option<i64>> {
    db.integer("SELECT number FROM threads WHERE id = ? AND uuid = ?", [id, uuid])
}

pub(super) fn load(db: &Database, load: &Load) -> Result<Option<Loaded>> {
    let Some((number, thread)) = thread_where(db, "id = ? AND deleting_since IS NULL", [&load.id])? else {
        return Ok(None);
    };
    let sql = "SELECT octet_length(standing)
                   + coalesce((SELECT octet_length(record) FROM runs WHERE thread = ?1 AND id = last_run), 0)
                   + (SELECT coalesce(sum(octet_length(record) + ?4), 0) FROM calls INDEXED BY calls_needed
                      WHERE thread = ?1 AND is_needed)
                   + iif(?2, (SELECT coalesce(sum(coalesce(size_in_pieces, octet_length(body))), 0) FROM states
                              WHERE thread = ?1), 0)
                   + iif(?3, (SELECT coalesce(sum(octet_length(body) + ?4), 0) FROM messages
                              WHERE thread = ?1 AND NOT superseded), 0)
               FROM threads WHERE number = ?1";
    let wanted = params![number, load.parts >= Parts::State, load.parts >= Parts::Messages, ROW_SIZE as i64];
    let size = db.integer(sql, wanted)?.unwrap_or_default() as usize;
    let texts = if size <= load.max_bytes { Some(texts(db, number, load)?) } else { None };
    Ok(Some(Loaded { thread, size, texts }))
}

pub(super) fn texts(db: &Database, number: i64, load: &Load) -> Result<Texts> {
    let sql = "SELECT standing, last_run IS NOT NULL, (SELECT record FROM runs WHERE thread = number AND id = last_run)
               FROM threads WHERE number = ?";
    let records = db.first(sql, [number], |row| {
        let run = row.get::<_, bool>(1)?.then_some(text(row, 2)?.into());
        Ok(Texts { machine: text(row, 0)?.into(), run, ..Texts::default() })
    });
    let mut texts = records?.unwrap_or_default();
    let sql = "SELECT record FROM calls INDEXED BY calls_needed WHERE thread = ? AND is_needed";
    texts.calls = db.all(sql, [number], |row| Ok(text(row, 0)?.into()))?;
    if load.parts >= Parts::State {
        texts.state = state(db, number)?;
    }
    if load.parts >= Parts::Messages {
        let all = MessageQuery { after: 0, limit: u32::MAX, with_superseded: false };
        texts.messages = messages(db, Some(number), all)?;
        let sql = "SELECT 1 FROM messages WHERE thread = ? AND superseded LIMIT 1";
        texts.has_superseded = db.integer(sql, [number])?.is_some();
    }
    if !load.run_id.is_empty() {
        let sql = "SELECT 1 FROM runs WHERE thread = ? AND id = ?";
        texts.run_id_used = db.integer(sql, params![number, load.run_id])?.is_some();
    }
    Ok(texts)
}

fn state(db: &Database, number: i64) -> Result<Option<String>> {
    let sql = "SELECT body, size_in_pieces IS NOT NULL FROM states WHERE thread = ?";
    let stored = db.first(sql, [number], |row| Ok((text(row, 0)?.into_owned(), row.get(1)?)))?;
    let Some((list, true)) = stored else { return Ok(stored.map(|(whole, _)| whole)) };
    let sql = "SELECT digest, body FROM state_pieces WHERE thread = ?";
    let pieces = db.all(sql, [number], |row| Ok((text(row, 0)?.into_owned(), row.get(1)?)))?;
    Ok(Some(state_pieces::join(&list, &HashMap::from_iter(pieces))))
}

pub(super) fn superseded_among(db: &Database, number: Option<i64>, ids: &[String]) -> Result<HashSet<String>> {
    let ids: HashSet<&str> = ids.iter().map(String::as_str).collect();
    let found = db.all("SELECT id FROM messages WHERE thread = ? AND superseded", [number], |row| {
        Ok(ids.get(&*text(row, 0)?).map(|&id| id.to_owned()))
    })?;
    Ok(found.into_iter().flatten().collect())
}

pub(super) fn threads(db: &Database, query: &ThreadQuery) -> Result<Vec<ThreadSummary>> {
    let ThreadQuery { owner, agents, with_archived, page, limit } = query;
    let agents = agents.as_ref().map(|ids| serde_json::json!(ids).to_string());
    let (comparison, order, (time, uuid)) = page.in_sql();
    let whose = if owner.is_some() { "owner = ?" } else { "? IS NULL" };
    let sql = format!(
        "SELECT id, uuid, agent, name, archived, preview, created_at, updated_at, lease, lease_process, status
         FROM threads
         WHERE {whose} AND (?2 IS NULL OR agent IN (SELECT value FROM json_each(?2)))
         AND (? OR NOT archived) AND deleting_since IS NULL
         AND (updated_at, uuid) {comparison} (?, ?) ORDER BY updated_at {order}, uuid {order} LIMIT ?"
    );
    db.all(&sql, params![owner, agents, with_archived, time, uuid, limit], |row| {
        Ok(ThreadSummary {
            id: text(row, 0)?.into(),
            uuid: text(row, 1)?.into(),
            agent: text(row, 2)?.into(),
            name: optional_text(row, 3)?,
            archived: row.get(4)?,
            preview: text(row, 5)?.into(),
            created_at: row.get(6)?,
            updated_at: row.get(7)?,
            status: match lease_holder(db, row, 8)? {
                Some(_) => Status::Running,
                None => Status::named(&text(row, 10)?),
            },
        })
    })
}

pub(super) fn messages(db: &Database, number: Option<i64>, query: MessageQuery) -> Result<Vec<StoredMessage>> {
    let sql = format!("SELECT place, superseded, body {PAGE}");
    db.all(&sql, params![number, query.after, query.with_superseded, query.limit], |row| {
        Ok(StoredMessage { place: row.get(0)?, superseded: row.get(1)?, body: text(row, 2)?.into() })
    })
}

pub(super) fn message_sizes(db: &Database, number: Option<i64>, query: MessageQuery) -> Result<Vec<usize>> {
    let sql = format!("SELECT octet_length(body) {PAGE}");
    let params = params![number, query.after, query.with_superseded, query.limit];
    db.all(&sql, params, |row| Ok(row.get::<_, i64>(0)? as usize))
}

pub(super) fn orphans(db: &Database) -> Result<Vec<String>> {
    let sql = "SELECT id, lease, lease_process FROM threads WHERE status = 'running'";
    let running = db.all(sql, [], |row| Ok((text(row, 0)?.into_owned(), lease_holder(db, row, 1)?)))?;
    Ok(running.into_iter().filter(|(_, holder)| holder.is_none()).map(|(id, _)| id).collect())
}

pub(super) fn stale_threads(db: &Database, before: Millis, limit: u32) -> Result<Vec<String>> {
    let sql = "SELECT id FROM threads
               WHERE updated_at < ? AND (lease IS NULL OR lease_process != ?) AND deleting_since IS NULL LIMIT ?";
    db.all(sql, params![before, db.process, limit], |row| Ok(text(row, 0)?.into()))
}
