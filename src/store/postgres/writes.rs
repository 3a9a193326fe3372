//! The statements that change threads. Each transaction locks the thread's row first, and then its lease.

use std::collections::HashSet;

use futures_util::future::{join, try_join, try_join_all, try_join3};

use super::client::{Params, Transaction, query};
use super::sql::escape;
use super::{approvals, ledger, outbox, queue};
use crate::clock::now;
use crate::store::ledger::digest_of;
use crate::store::write::RESTORE_ORIGINS;
use crate::store::{
    Begun, Charge, EncodedCall, EncodedRun, EncodedState, HookEvent, LEASE, Lease, MAX_SUPERSEDED, Result, Write,
};
use crate::thread::Thread;

/// Locks the thread's row, and returns its number. `None` if the thread is not as it was read, or its owner is erased.
pub(super) async fn insert_or_advance(db: &Transaction<'_>, write: &Write) -> Result<Option<i64>> {
    let Write { uuid, agent, updated_at, version, machine, asked_at, .. } = write;
    let (id, owner, preview) = (escape(&write.id), escape(&write.owner), escape(&write.preview));
    let (status, digest) = (write.status.name(), digest_of(&write.owner));
    let run = write.run.as_ref().map(|run| escape(&run.id));
    let rows = if *version == 0 {
        let sql = "INSERT INTO threads
                   (id, uuid, owner, agent, preview, created_at, updated_at, version, standing, status, last_run)
                   SELECT $1, $2, $3, $4, $5, $6, $6, 1, $7, $8, $9 WHERE NOT is_erased($10, $11)
                   ON CONFLICT DO NOTHING RETURNING number";
        query(db, sql, &[&id, uuid, &owner, agent, &preview, updated_at, machine, &status, &run, &digest, asked_at])
            .await?
    } else {
        let sql = "UPDATE threads SET version = version + 1, standing = $4, status = $5, preview = $6, updated_at = $7,
                   last_run = coalesce($8, last_run)
                   WHERE id = $1 AND uuid = $2 AND version = $3 AND deleting_since IS NULL AND NOT is_erased($9, $10)
                   RETURNING number";
        query(db, sql, &[&id, uuid, version, machine, &status, &preview, updated_at, &run, &digest, asked_at]).await?
    };
    rows.first().map(|row| Ok(row.try_get(0)?)).transpose()
}

/// The rest of a run's first write. The caller commits only on [`Begun::Yes`].
pub(super) async fn begin(db: &Transaction<'_>, number: i64, write: &Write, lease: Option<&Lease>) -> Result<Begun> {
    if let Some(Lease { account, max_concurrent: Some(most), .. }) = lease {
        let account = escape(account);
        query(db, "SELECT pg_advisory_xact_lock(hashtextextended($1, 1))", &[&account]).await?;
        let sql = "SELECT FROM leases WHERE account = $1 AND thread != $2 AND expires_at > clock_timestamp()";
        if query(db, sql, &[&account, &number]).await?.len() >= *most as usize {
            return Ok(Begun::TooManyRuns);
        }
    }
    let is_free = async {
        if let Some(lease) = lease
            && !take_lease(db, number, lease).await?
        {
            return Ok(false);
        }
        let Some(run_id) = &write.effects.dequeued else { return Ok(true) };
        queue::dequeue(db, number, run_id).await
    };
    let charges = write.bill.iter().filter(|_| write.run.is_some()).map(|charge| ledger::charge(db, charge));
    // These go out together, and so share a round trip. If the thread is not free, the rest is rolled back.
    let rest = try_join3(add_run(db, number, write), write_contents(db, number, write), try_join_all(charges));
    match join(is_free, rest).await {
        (Ok(false), _) => Ok(Begun::Conflict),
        (is_free, rest) => is_free.and(rest).map(|_| Begun::Yes),
    }
}

async fn add_run(db: &Transaction<'_>, number: i64, write: &Write) -> Result<()> {
    let Some(EncodedRun { id, record, outcome, started_at, duration }) = &write.run else { return Ok(()) };
    let sql = "INSERT INTO runs VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
               ON CONFLICT (thread, id) DO UPDATE SET record = excluded.record";
    let params: Params<'_> =
        &[&number, &escape(id), record, &write.booked(false), &write.agent, outcome, started_at, duration];
    query(db, sql, params).await.map(drop)
}

/// Returns false if the thread has a lease that has not expired.
async fn take_lease(db: &Transaction<'_>, number: i64, lease: &Lease) -> Result<bool> {
    let sql = "INSERT INTO leases VALUES ($1, $2, $3, clock_timestamp() + make_interval(secs => $4))
               ON CONFLICT (thread) DO UPDATE
               SET run_uuid = excluded.run_uuid, account = excluded.account, expires_at = excluded.expires_at
               WHERE leases.expires_at <= clock_timestamp() RETURNING thread";
    let params: Params<'_> = &[&number, &lease.run_uuid, &escape(&lease.account), &LEASE.as_secs_f64()];
    Ok(!query(db, sql, params).await?.is_empty())
}

/// The caller commits only on `true`.
pub(super) async fn save(db: &Transaction<'_>, write: &Write, run_uuid: &str, ends_lease: bool) -> Result<bool> {
    let sql = "UPDATE threads SET version = version + 1, standing = $3, status = $4, preview = $5
               WHERE id = $1 AND uuid = $2 RETURNING number, version";
    let (id, preview) = (escape(&write.id), escape(&write.preview));
    let params: Params<'_> = &[&id, &write.uuid, &write.machine, &write.status.name(), &preview];
    let Some(thread) = query(db, sql, params).await?.pop() else { return Ok(false) };
    let number: i64 = thread.try_get(0)?;

    let lease = match ends_lease {
        true => "DELETE FROM leases WHERE thread = $1 AND run_uuid = $2 RETURNING 1",
        false => "SELECT FROM leases WHERE thread = $1 AND run_uuid = $2 FOR KEY SHARE",
    };
    // The last line reads the row as it was before the statement.
    let sql = format!(
        "WITH lease AS ({lease}),
         run AS (UPDATE runs SET record = $4, booked = $5, outcome = $6, duration = $7 WHERE thread = $1 AND id = $3)
         SELECT (SELECT booked FROM runs WHERE thread = $1 AND id = $3) FROM lease"
    );
    let (run, record) = write.run.as_ref().map(|run| (escape(&run.id), &run.record)).unzip();
    let (outcome, duration) = write.run.as_ref().map_or((None, None), |run| (Some(run.outcome), run.duration));
    let params: Params<'_> = &[&number, &run_uuid, &run, &record, &write.booked(ends_lease), &outcome, &duration];
    let Some(held) = query(db, &sql, params).await?.pop() else { return Ok(false) };
    // Only the lease's holder writes, so a version that it does not know of is from a commit that it did not hear of.
    if thread.try_get::<_, i64>(1)? > write.version + 1 {
        remove_messages(db, number, write.append.iter().map(|message| &message.id)).await?;
    }
    let charges = Charge::between(held.try_get(0)?, &write.bill);
    let charging = try_join_all(charges.iter().map(|charge| ledger::charge(db, charge)));
    try_join(write_contents(db, number, write), charging).await.map(|_| true)
}

pub(super) async fn write_run(db: &Transaction<'_>, number: i64, id: &str, record: &str) -> Result<()> {
    let sql = "INSERT INTO runs VALUES ($1, $2, $3) ON CONFLICT (thread, id) DO UPDATE SET record = excluded.record";
    query(db, sql, &[&number, &escape(id), &record]).await.map(drop)
}

pub(super) async fn write_calls(db: &Transaction<'_>, number: i64, calls: &[EncodedCall]) -> Result<()> {
    if calls.is_empty() {
        return Ok(());
    }
    let sql = "INSERT INTO calls SELECT $1, * FROM unnest($2::text[], $3::text[], $4::boolean[], $5::text[])
               ON CONFLICT (thread, run, id) DO UPDATE SET is_needed = excluded.is_needed, record = excluded.record";
    let (runs, ids): (Vec<_>, Vec<_>) = calls.iter().map(|call| (escape(&call.run), escape(&call.id))).unzip();
    let (needed, records): (Vec<_>, Vec<_>) = calls.iter().map(|call| (call.is_needed, &call.record)).unzip();
    query(db, sql, &[&number, &runs, &ids, &needed, &records]).await.map(drop)
}

async fn write_state(db: &Transaction<'_>, number: i64, state: &EncodedState) -> Result<()> {
    let sql = "WITH state AS (
                   INSERT INTO states VALUES ($1, $2, $3)
                   ON CONFLICT (thread) DO UPDATE SET body = excluded.body, size_in_pieces = excluded.size_in_pieces
               ), unused AS (DELETE FROM state_pieces WHERE thread = $1 AND digest != ALL($4))
               SELECT digest FROM state_pieces WHERE thread = $1";
    let ((body, size_in_pieces), digests) = (state.row(), Vec::from_iter(state.pieces().map(|(digest, _)| digest)));
    let stored = query(db, sql, &[&number, &body, &size_in_pieces, &digests]).await?;
    let stored: HashSet<&str> = stored.iter().filter_map(|row| row.try_get(0).ok()).collect();
    let (digests, pieces): (Vec<_>, Vec<_>) = state.pieces().filter(|(digest, _)| !stored.contains(digest)).unzip();
    if !pieces.is_empty() {
        let sql = "INSERT INTO state_pieces SELECT $1, * FROM unnest($2::text[], $3::bytea[])";
        query(db, sql, &[&number, &digests, &pieces]).await?;
    }
    Ok(())
}

async fn write_contents(db: &Transaction<'_>, number: i64, write: &Write) -> Result<()> {
    write_calls(db, number, &write.calls).await?;
    if let Some(state) = &write.state {
        write_state(db, number, state).await?;
    }
    if let Some(place) = &write.supersede_from {
        let sql = "UPDATE messages SET superseded = true, superseded_at = $3
                   WHERE thread = $1 AND place >= $2 AND NOT superseded";
        query(db, sql, &[&number, place, &now()]).await?;
        let sql = "DELETE FROM messages WHERE thread = $1 AND superseded AND place <= (
                       SELECT max(place) FROM (
                           SELECT place, sum(octet_length(body)) OVER newer AS bytes, count(*) OVER newer AS count
                           FROM messages WHERE thread = $1 AND superseded WINDOW newer AS (ORDER BY place DESC)
                       ) AS set_aside WHERE bytes > $2 OR count > $3
                   )";
        query(db, sql, &[&number, &(write.superseded_limit as i64), &(MAX_SUPERSEDED as i64)]).await?;
    }
    remove_messages(db, number, write.remove.iter()).await?;
    for message in &write.revise {
        let sql = "UPDATE messages SET body = $3 WHERE thread = $1 AND id = $2 AND NOT superseded";
        query(db, sql, &[&number, &escape(&message.id), &message.body]).await?;
    }
    if !write.append.is_empty() {
        let (ids, bodies): (Vec<_>, Vec<_>) = write.append.iter().map(|m| (escape(&m.id), m.body.as_str())).unzip();
        let sql = "INSERT INTO messages (thread, id, body, run, created_at) SELECT $1, id, body, $4, $5
                   FROM unnest($2::text[], $3::text[]) WITH ORDINALITY AS added (id, body, n) ORDER BY n";
        let (run, at) = write.origin();
        query(db, sql, &[&number, &ids, &bodies, &run.map(escape), &at]).await?;
    }
    if write.restores {
        query(db, RESTORE_ORIGINS, &[&number, &write.origin().0.map(escape)]).await?;
    }
    if !write.files.is_empty() {
        let sql = "INSERT INTO thread_files SELECT $1, unnest($2::text[]) ON CONFLICT DO NOTHING";
        query(db, sql, &[&number, &write.files]).await?;
    }
    approvals::write_effects(db, number, &write.effects).await?;
    ledger::record(db, &write.audit).await
}

pub(super) async fn remove_messages(
    db: &Transaction<'_>,
    number: i64,
    ids: impl Iterator<Item = &String>,
) -> Result<()> {
    let ids: Vec<_> = ids.map(|id| escape(id)).collect();
    if !ids.is_empty() {
        query(db, "DELETE FROM messages WHERE thread = $1 AND id = ANY($2) AND NOT superseded", &[&number, &ids])
            .await?;
    }
    Ok(())
}

/// The caller commits only on `true`.
pub(super) async fn begin_deletion(db: &Transaction<'_>, thread: &Thread, events: &[HookEvent]) -> Result<bool> {
    let sql = "UPDATE threads SET deleting_since = $4, version = version + 1
               WHERE id = $1 AND uuid = $2 AND version = $3 RETURNING number";
    let Some(row) = query(db, sql, &[&escape(&thread.id), &thread.uuid, &thread.version, &now()]).await?.pop() else {
        return Ok(false);
    };
    let number: i64 = row.try_get(0)?;
    outbox::add_hook_events(db, number, events).await?;
    // A run whose lease has expired could still commit under it.
    let sql = "DELETE FROM leases WHERE thread = $1 RETURNING expires_at > clock_timestamp()";
    let ended = query(db, sql, &[&number]).await?;
    Ok(!ended.first().map_or(Ok(false), |lease| lease.try_get(0))?)
}
