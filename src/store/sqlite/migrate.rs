//! Makes the tables, or brings them up to date.

use rusqlite::params;

use super::database::{Database, text};
use super::writes;
use crate::store::format_2::OldThread;
use crate::store::{HidesTool, Result, SCHEMA_VERSION, StoreError};

/// Each brings the schema from its index to the next version.
const MIGRATIONS: [&str; SCHEMA_VERSION as usize] =
    [include_str!("schema_1.sql"), include_str!("schema_2.sql"), include_str!("schema_3.sql")];

pub(super) fn migrate(db: &Database, hides: &HidesTool<'_>) -> Result<()> {
    let found: i64 = db.connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let pending = usize::try_from(found).ok().and_then(|found| MIGRATIONS.get(found..));
    let pending = pending.ok_or_else(|| StoreError::newer_schema(found))?;
    if pending.is_empty() {
        return Ok(());
    }
    db.transaction("BEGIN IMMEDIATE", || {
        db.connection.execute_batch(&pending.concat())?;
        make_records(db, hides)?;
        Ok(db.connection.pragma_update(None, "user_version", SCHEMA_VERSION)?)
    })?;
    // Earlier releases left what they deleted in the file's free space.
    if found > 0
        && let Err(error) = db.connection.execute_batch("VACUUM")
    {
        tracing::warn!(%error, "text that an earlier release deleted is still in the file; run VACUUM on it");
    }
    Ok(())
}

fn make_records(db: &Database, hides: &HidesTool<'_>) -> Result<()> {
    let sql = "SELECT number, agent, updated_at, standing FROM threads WHERE number > ? ORDER BY number LIMIT 1";
    let mut after = i64::MIN;
    while let Some((number, agent, updated_at, old)) = db.first(sql, [after], |row| {
        Ok((row.get(0)?, text(row, 1)?.into_owned(), row.get(2)?, OldThread::read(&text(row, 3)?)))
    })? {
        after = number;
        let Some(old) = old else { continue };
        let sql = "SELECT body FROM messages WHERE thread = ? AND ? ORDER BY place";
        let bodies = db.all(sql, params![number, old.has_calls()], |row| Ok(text(row, 0)?.into_owned()))?;
        let new = old.upgrade(updated_at, &bodies, |tool| hides(&agent, tool));
        db.execute(
            "UPDATE threads SET standing = ?, status = ?, last_run = ? WHERE number = ?",
            params![new.machine, new.status.name(), new.run.as_ref().map(|run| &run.id), number],
        )?;
        if let Some(run) = &new.run {
            writes::add_run(db, number, run, &agent, None)?;
        }
        writes::write_calls(db, number, &new.calls)?;
    }
    Ok(())
}
