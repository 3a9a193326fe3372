//! The statements that change threads. One that refuses does so before it has written anything.

use rusqlite::params;

use super::database::Database;
use crate::store::{Begun, File, Lease, MAX_SUPERSEDED, Millis, Release, Result, Thread, Write, decode_machine, now};

impl Database {
    /// The number of a thread that is still at `version`, and whose lease is `holder`'s.
    fn find_unchanged(&self, id: &str, uuid: &str, version: i64, holder: Option<&str>) -> Result<Option<i64>> {
        let sql = "SELECT number, token FROM threads LEFT JOIN leases ON thread = number
                   WHERE id = ? AND key = ? AND version = ?";
        let found = self.first(sql, params![id, uuid, version], |row| Ok((row.get(0)?, self.lease_holder(row, 1)?)))?;
        Ok(found.filter(|(_, found_holder)| found_holder.as_deref() == holder).map(|(number, _)| number))
    }

    pub(super) fn begin(&self, write: &Write, lease: Option<&Lease>) -> Result<Begun> {
        let number = match write.version {
            0 => self.insert(write)?,
            _ => self.advance(write, None)?,
        };
        let Some(number) = number else { return Ok(Begun::Conflict) };
        self.write_contents(number, write)?;
        if let Some(lease) = lease {
            self.execute("INSERT INTO runs VALUES (?, ?) ON CONFLICT DO NOTHING", params![number, lease.run_id])?;
            self.execute("REPLACE INTO leases VALUES (?, ?)", params![number, lease.run_uuid])?;
        }
        Ok(Begun::Yes)
    }

    pub(super) fn save(&self, write: &Write, run_uuid: &str, release: Option<&Release>) -> Result<bool> {
        let Some(number) = self.advance(write, Some(run_uuid))? else { return Ok(false) };
        self.write_contents(number, write)?;
        let Some(release) = release else { return Ok(true) };
        if let Some(charge) = &release.charge {
            self.charge(charge)?;
        }
        self.execute("DELETE FROM leases WHERE thread = ?", [number])?;
        Ok(true)
    }

    fn insert(&self, write: &Write) -> Result<Option<i64>> {
        let Write { id, uuid, owner, agent, preview, updated_at, machine, status, .. } = write;
        let added = self.execute(
            "INSERT INTO threads
             (id, key, owner, agent, preview, created_at, updated_at, version, standing, status, status_version)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6, 1, ?7, ?8, 1) ON CONFLICT DO NOTHING",
            params![id, uuid, owner, agent, preview, updated_at, machine, status.name()],
        )?;
        Ok((added == 1).then(|| self.connection.last_insert_rowid()))
    }

    fn advance(&self, write: &Write, holder: Option<&str>) -> Result<Option<i64>> {
        let number = self.find_unchanged(&write.id, &write.uuid, write.version, holder)?;
        self.execute(
            "UPDATE threads SET version = version + 1, status_version = version + 1,
             standing = ?, status = ?, preview = ?, updated_at = ? WHERE number = ?",
            params![write.machine, write.status.name(), write.preview, write.updated_at, number],
        )?;
        Ok(number)
    }

    fn write_contents(&self, number: i64, write: &Write) -> Result<()> {
        if let Some(state) = &write.state {
            self.execute("REPLACE INTO states VALUES (?, ?)", params![number, state])?;
        }
        if let Some(place) = write.supersede_from {
            let sql = "UPDATE messages SET superseded = 1 WHERE thread = ? AND place >= ? AND NOT superseded";
            self.execute(sql, [number, place])?;
            let sql = "DELETE FROM messages WHERE place IN (
                           SELECT place FROM (
                               SELECT place, sum(size) OVER newer AS bytes, count(*) OVER newer AS count FROM (
                                   SELECT place, octet_length(body) AS size FROM messages WHERE thread = ? AND superseded
                               ) WINDOW newer AS (ORDER BY place DESC)
                           ) WHERE bytes > ? OR count > ?
                       )";
            self.execute(sql, [number, write.superseded_limit as i64, MAX_SUPERSEDED as i64])?;
        }
        for id in &write.remove {
            self.execute("DELETE FROM messages WHERE thread = ? AND id = ? AND NOT superseded", params![number, id])?;
        }
        for message in &write.revise {
            let sql = "UPDATE messages SET body = ? WHERE thread = ? AND id = ? AND NOT superseded";
            self.execute(sql, params![message.body, number, message.id])?;
        }
        for message in &write.append {
            let sql = "INSERT INTO messages (thread, id, body) VALUES (?, ?, ?)";
            self.execute(sql, params![number, message.id, message.body])?;
        }
        for file in &write.files {
            self.execute("INSERT INTO thread_files VALUES (?, ?) ON CONFLICT DO NOTHING", params![number, file])?;
        }
        self.record(&write.audit)
    }

    pub(super) fn begin_deletion(&self, id: &str, uuid: &str, version: i64) -> Result<bool> {
        let Some(number) = self.find_unchanged(id, uuid, version, None)? else { return Ok(false) };
        self.execute("UPDATE threads SET deleting_since = ?, version = version + 1 WHERE number = ?", [now(), number])?;
        Ok(true)
    }

    pub(super) fn resume_deletion(&self, before: Millis) -> Result<Option<Thread>> {
        let Some((number, thread)) = self.thread_where("deleting_since < ?", [before])? else { return Ok(None) };
        self.execute("UPDATE threads SET deleting_since = ? WHERE number = ?", [now(), number])?;
        Ok(Some(Thread { machine: decode_machine(&self.machine(number)?), ..thread }))
    }

    pub(super) fn finish_deletion(&self, id: &str, uuid: &str) -> Result<()> {
        let Some(number) = self.number(id, uuid)? else { return Ok(()) };
        for sql in [
            "DELETE FROM files WHERE id IN (SELECT file FROM thread_files WHERE thread = ?1)
             AND NOT EXISTS (SELECT 1 FROM thread_files WHERE file = files.id AND thread != ?1)",
            "DELETE FROM thread_files WHERE thread = ?",
            "DELETE FROM messages WHERE thread = ?",
            "DELETE FROM states WHERE thread = ?",
            "DELETE FROM runs WHERE thread = ?",
            "DELETE FROM leases WHERE thread = ?",
            "DELETE FROM threads WHERE number = ?",
        ] {
            self.execute(sql, [number])?;
        }
        Ok(())
    }

    pub(super) fn put_file(&self, file: &File, quota: usize) -> Result<bool> {
        let owned = self.integer("SELECT coalesce(sum(size), 0) FROM files WHERE owner = ?", [&file.owner])?;
        if owned.unwrap_or(0) as usize + file.body.len() > quota {
            return Ok(false);
        }
        self.execute(
            "INSERT INTO files VALUES (?1, ?2, ?3, ?4, ?5, length(?6), ?6)",
            params![file.id, file.owner, file.name, file.mime_type, file.created_at, &file.body[..]],
        )?;
        Ok(true)
    }

    /// Takes `size` bytes of the file and frees them again.
    pub(super) fn try_room(&self, size: usize) -> Result<()> {
        self.execute("INSERT INTO files VALUES ('', '', NULL, '', 0, 0, zeroblob(?))", [size as i64])?;
        self.execute("DELETE FROM files WHERE id = ''", []).map(drop)
    }
}
