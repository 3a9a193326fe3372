//! Deletes threads and files a step at a time. Whatever goes is overwritten, so a step is bounded in bytes too.

use rusqlite::{Params, params};

use super::database::Database;
use super::upstream_copies;
use crate::clock::Millis;
use crate::store::upstream_copies::PLACEHOLDER;
use crate::store::{Result, STEP_ROWS, UpstreamCopy};

const STEP_BYTES: i64 = 4 << 20;

/// The tables that can hold much of a thread, and what selects each row's id and size.
const BULK: [(&str, &str); 5] = [
    (
        "files",
        "SELECT rowid, size FROM files WHERE id IN (SELECT file FROM thread_files WHERE thread = ?1)
         AND NOT EXISTS (SELECT 1 FROM thread_files WHERE file = files.id AND thread != ?1)",
    ),
    ("messages", "SELECT rowid, octet_length(body) FROM messages WHERE thread = ?"),
    ("queued_runs", "SELECT rowid, octet_length(record) FROM queued_runs WHERE thread = ?"),
    ("approvals", "SELECT rowid, octet_length(request) FROM approvals WHERE thread = ?"),
    ("state_pieces", "SELECT rowid, length(body) FROM state_pieces WHERE thread = ?"),
];

/// Returns whether the thread is gone.
pub(super) fn delete_some_of_thread(db: &Database, id: &str, uuid: &str, copy: Option<&UpstreamCopy>) -> Result<bool> {
    let sql = "SELECT number FROM threads WHERE id = ? AND uuid = ? AND deleting_since IS NOT ?";
    let Some(number) = db.integer(sql, params![id, uuid, PLACEHOLDER])? else { return Ok(true) };
    for (table, select) in BULK {
        let (rows, is_all) = rows_for_a_step(db, select, [number])?;
        for row in rows {
            db.execute(&format!("DELETE FROM {table} WHERE rowid = ?"), [row])?;
        }
        if !is_all {
            return Ok(false);
        }
    }
    for sql in [
        "DELETE FROM thread_files WHERE thread = ?",
        "DELETE FROM states WHERE thread = ?",
        "DELETE FROM runs WHERE thread = ?",
        "DELETE FROM calls WHERE thread = ?",
        "DELETE FROM feedback WHERE thread = ?",
        "DELETE FROM threads WHERE number = ?",
    ] {
        db.execute(sql, [number])?;
    }
    copy.map_or(Ok(()), |copy| upstream_copies::add_copy(db, copy))?;
    Ok(true)
}

/// One step's worth of the files from before `before` that no thread names.
pub(super) fn loose_files(db: &Database, before: Millis) -> Result<Vec<String>> {
    let sql = "SELECT rowid, size FROM files WHERE created_at < ? AND id NOT IN (SELECT file FROM thread_files)";
    let id_of = |row| db.first("SELECT id FROM files WHERE rowid = ?", [row], |row| Ok(row.get(0)?)).transpose();
    rows_for_a_step(db, sql, [before])?.0.into_iter().filter_map(id_of).collect()
}

/// Spares those that a thread has named since they were found.
pub(super) fn delete_loose_files(db: &Database, ids: &[String]) -> Result<()> {
    let sql = "DELETE FROM files WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM thread_files WHERE file = ?1)";
    ids.iter().try_for_each(|id| db.execute(sql, [id]).map(drop))
}

/// Also says whether those are all.
fn rows_for_a_step(db: &Database, select: &str, params: impl Params) -> Result<(Vec<i64>, bool)> {
    let mut statement = db.connection.prepare_cached(select)?;
    let mut found = statement.query(params)?;
    let (mut rows, mut bytes) = (Vec::new(), 0);
    while let Some(row) = found.next()? {
        rows.push(row.get(0)?);
        bytes += row.get::<_, i64>(1)?;
        if bytes >= STEP_BYTES || rows.len() as i64 >= STEP_ROWS {
            return Ok((rows, false));
        }
    }
    Ok((rows, true))
}
