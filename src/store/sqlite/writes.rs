//! The statements that change threads. One that refuses does so before it has written anything.

use rusqlite::params;

use super::database::{Database, optional_text, text};
use super::{approvals, ledger, outbox, queue, reads};
use crate::clock::{Millis, now};
use crate::store::write::RESTORE_ORIGINS;
use crate::store::{
    Begun, Charge, EncodedCall, EncodedRun, EncodedState, HookEvent, Load, MAX_SUPERSEDED, Parts, Result, Write, decode,
};
use crate::thread::Thread;

/// The number of a thread that is still at `version`, and has no run.
fn find_unchanged(db: &Database, id: &str, uuid: &str, version: i64) -> Result<Option<i64>> {
    let sql = "SELECT number, lease, lease_process FROM threads WHERE id = ? AND uuid = ? AND version = ?";
    let found = db.first(sql, params![id, uuid, version], |row| Ok((row.get(0)?, reads::lease_holder(db, row, 1)?)))?;
    Ok(found.filter(|(_, holder)| holder.is_none()).map(|(number, _)| number))
}

/// Returns the thread's number, or why the write is refused. The lease is then `holder`'s.
pub(super) fn begin(db: &Database, write: &Write, holder: Option<&str>) -> Result<std::result::Result<i64, Begun>> {
    if let Some(asked_at) = write.asked_at
        && ledger::is_erased(db, &write.owner, asked_at)?
    {
        return Ok(Err(Begun::Erased));
    }
    let number = match write.version {
        0 => insert(db, write, holder)?,
        _ => find_unchanged(db, &write.id, &write.uuid, write.version)?,
    };
    let Some(number) = number else { return Ok(Err(Begun::Conflict)) };
    if let Some(run_id) = &write.effects.dequeued
        && !queue::dequeue(db, number, run_id)?
    {
        return Ok(Err(Begun::Conflict));
    }
    if write.version > 0 {
        advance(db, number, write, None, holder)?;
        db.execute("UPDATE threads SET updated_at = ? WHERE number = ?", [write.updated_at, number])?;
    }
    if let Some(run) = &write.run {
        add_run(db, number, run, &write.agent, write.bill_to_keep(false).as_deref())?;
        write.bill.iter().try_for_each(|charge| ledger::add_charge(db, charge))?;
    }
    write_contents(db, number, write)?;
    Ok(Ok(number))
}

/// Returns what has been added to the ledger, or `None` if the run does not hold the lease.
pub(super) fn save(
    db: &Database,
    number: i64,
    write: &Write,
    run_uuid: &str,
    ends_lease: bool,
) -> Result<Option<Vec<Charge>>> {
    if !advance(db, number, write, Some(run_uuid), (!ends_lease).then_some(run_uuid))? {
        return Ok(None);
    }
    write_contents(db, number, write)?;
    let Some(run) = &write.run else { return Ok(Some(Vec::new())) };
    let charges = match &write.booked {
        Some(booked) => Charge::between(booked, &write.bill),
        None => Charge::between(&booked(db, number, &run.id)?, &write.bill),
    };
    charges.iter().try_for_each(|charge| ledger::add_charge(db, charge))?;
    let sql = "UPDATE runs SET record = ?, booked = ?, outcome = ?, duration = ? WHERE thread = ? AND id = ?";
    db.execute(sql, params![run.record, write.bill_to_keep(ends_lease), run.outcome, run.duration, number, run.id])?;
    Ok(Some(charges))
}

fn booked(db: &Database, number: i64, run_id: &str) -> Result<Vec<Charge>> {
    let sql = "SELECT booked FROM runs WHERE thread = ? AND id = ?";
    let booked = db.first(sql, params![number, run_id], |row| optional_text(row, 0))?.flatten();
    Ok(booked.as_deref().and_then(decode).unwrap_or_default())
}

fn insert(db: &Database, write: &Write, holder: Option<&str>) -> Result<Option<i64>> {
    let Write { id, uuid, owner, agent, preview, updated_at, machine, status, run, .. } = write;
    let last_run = run.as_ref().map(|run| &run.id);
    let added = db.execute(
        "INSERT INTO threads (id, uuid, owner, agent, preview, created_at, updated_at, version, standing, status,
             last_run, lease, lease_process)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6, 1, ?7, ?8, ?9, ?10, ?11) ON CONFLICT DO NOTHING",
        params![id, uuid, owner, agent, preview, updated_at, machine, status.name(), last_run, holder, db.process],
    )?;
    Ok((added == 1).then(|| db.connection.last_insert_rowid()))
}

/// Passes the lease `from` one run `to` another. False if the thread has changed, or `from` does not hold it.
fn advance(db: &Database, number: i64, write: &Write, from: Option<&str>, to: Option<&str>) -> Result<bool> {
    let Write { uuid, version, machine, status, preview, run, .. } = write;
    let last_run = run.as_ref().map(|run| &run.id);
    let sql = "UPDATE threads SET version = version + 1, standing = ?, status = ?, preview = ?,
               last_run = coalesce(?, last_run), lease = ?, lease_process = ?
               WHERE number = ? AND uuid = ? AND version = ? AND lease IS coalesce(?, lease)";
    let values = params![machine, status.name(), preview, last_run, to, db.process, number, uuid, version, from];
    Ok(db.execute(sql, values)? == 1)
}

/// A run that is taken over keeps what it has booked.
pub(super) fn add_run(db: &Database, number: i64, run: &EncodedRun, agent: &str, booked: Option<&str>) -> Result<()> {
    let sql = "INSERT INTO runs (thread, id, record, booked, agent, outcome, started_at, duration)
               VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
               ON CONFLICT DO UPDATE SET record = ?3, agent = ?5, outcome = ?6, started_at = ?7, duration = ?8";
    let EncodedRun { id, record, outcome, started_at, duration } = run;
    db.execute(sql, params![number, id, record, booked, agent, outcome, started_at, duration]).map(drop)
}

pub(super) fn write_calls(db: &Database, number: i64, calls: &[EncodedCall]) -> Result<()> {
    for EncodedCall { run, id, is_needed, record } in calls {
        db.execute("REPLACE INTO calls VALUES (?, ?, ?, ?, ?)", params![number, run, id, is_needed, record])?;
    }
    Ok(())
}

fn write_state(db: &Database, number: i64, state: &EncodedState) -> Result<()> {
    let (body, size_in_pieces) = state.row();
    db.execute("REPLACE INTO states VALUES (?, ?, ?)", params![number, body, size_in_pieces])?;
    let sql = "SELECT digest FROM state_pieces WHERE thread = ?";
    let stored = db.all(sql, [number], |row| Ok(text(row, 0)?.into_owned()))?;
    for digest in stored.iter().filter(|digest| !state.has_piece(digest)) {
        db.execute("DELETE FROM state_pieces WHERE thread = ? AND digest = ?", params![number, digest])?;
    }
    for (digest, piece) in state.pieces() {
        let sql = "INSERT INTO state_pieces VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
        db.execute(sql, params![number, digest, piece])?;
    }
    Ok(())
}

fn write_contents(db: &Database, number: i64, write: &Write) -> Result<()> {
    write_calls(db, number, &write.calls)?;
    if let Some(state) = &write.state {
        write_state(db, number, state)?;
    }
    if let Some(place) = write.supersede_from {
        let sql = "UPDATE messages SET superseded = 1, superseded_at = ?
                   WHERE thread = ? AND place >= ? AND NOT superseded";
        db.execute(sql, [crate::clock::now(), number, place])?;
        let sql = "DELETE FROM messages WHERE place IN (
                       SELECT place FROM (
                           SELECT place, sum(size) OVER newer AS bytes, count(*) OVER newer AS count FROM (
                               SELECT place, octet_length(body) AS size FROM messages WHERE thread = ? AND superseded
                           ) WINDOW newer AS (ORDER BY place DESC)
                       ) WHERE bytes > ? OR count > ?
                   )";
        db.execute(sql, [number, write.superseded_limit as i64, MAX_SUPERSEDED as i64])?;
    }
    for id in &write.remove {
        db.execute("DELETE FROM messages WHERE thread = ? AND id = ? AND NOT superseded", params![number, id])?;
    }
    for message in &write.revise {
        let sql = "UPDATE messages SET body = ? WHERE thread = ? AND id = ? AND NOT superseded";
        db.execute(sql, params![message.body, number, message.id])?;
    }
    let (run, at) = write.origin();
    for message in &write.append {
        let sql = "INSERT INTO messages (thread, id, body, run, created_at) VALUES (?, ?, ?, ?, ?)";
        db.execute(sql, params![number, message.id, message.body, run, at])?;
    }
    if write.restores {
        db.execute(RESTORE_ORIGINS, params![number, run])?;
    }
    for file in &write.files {
        db.execute("INSERT INTO thread_files VALUES (?, ?) ON CONFLICT DO NOTHING", params![number, file])?;
    }
    approvals::write_effects(db, number, &write.effects)?;
    ledger::record(db, &write.audit)
}

pub(super) fn begin_deletion(db: &Database, id: &str, uuid: &str, version: i64, events: &[HookEvent]) -> Result<bool> {
    let Some(number) = find_unchanged(db, id, uuid, version)? else { return Ok(false) };
    db.execute("UPDATE threads SET deleting_since = ?, version = version + 1 WHERE number = ?", [now(), number])?;
    outbox::add_hook_events(db, number, events).map(|()| true)
}

pub(super) fn resume_deletion(db: &Database, before: Millis) -> Result<Option<Thread>> {
    let Some((number, thread)) = reads::thread_where(db, "deleting_since < ?", [before])? else { return Ok(None) };
    db.execute("UPDATE threads SET deleting_since = ? WHERE number = ?", [now(), number])?;
    let texts = reads::texts(db, number, &Load::new(&thread.id, Parts::Machine, usize::MAX))?;
    Ok(Some(texts.parse(thread).thread))
}

/// Takes `size` bytes of the file and frees them again.
pub(super) fn try_room(db: &Database, size: usize) -> Result<()> {
    db.execute("INSERT INTO files VALUES ('', '', NULL, '', 0, 0, zeroblob(?), NULL)", [size as i64])?;
    db.execute("DELETE FROM files WHERE id = ''", []).map(drop)
}
