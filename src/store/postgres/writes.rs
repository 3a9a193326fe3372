//! The statements that change a thread's row, its lease and its run's record. They lock them in that order.

use super::client::{Client, Transaction, query};
use super::outbox;
use super::sql::escape;
use super::statement::{Statement, values};
use crate::clock::now;
use crate::store::ledger::digest_of;
use crate::store::{Charge, EncodedRun, HookEvent, LEASE, Lease, Result, Write, decode};
use crate::thread::Thread;

/// It is allowed if the thread is free and as it was read, and its owner is not erased. If not, roll it back.
pub(super) fn beginning<'a>(write: &'a Write, lease: Option<&'a Lease>) -> Statement<'a> {
    let statement = match lease {
        Some(lease) => with_lease(insert_or_advance(write), lease),
        None => insert_or_advance(write).with("allowed AS (SELECT number FROM found)", []),
    };
    let Some(EncodedRun { id, record, outcome, started_at, duration }) = &write.run else { return statement };
    let part = "run AS (
        INSERT INTO runs SELECT number, $1, $2, $3, $4, $5, $6, $7 FROM allowed
        ON CONFLICT (thread, id) DO UPDATE SET record = excluded.record
    )";
    let booked = write.bill_to_keep(false);
    statement.with(part, values![escape(id), record, booked, &write.agent, outcome, started_at, duration])
}

fn insert_or_advance(write: &Write) -> Statement<'_> {
    let Write { uuid, agent, updated_at, version, machine, asked_at, .. } = write;
    let (id, owner, preview) = (escape(&write.id), escape(&write.owner), escape(&write.preview));
    let (status, digest) = (write.status.name(), digest_of(&write.owner));
    let run = write.run.as_ref().map(|run| escape(&run.id));
    if *version == 0 {
        let part = "found AS (
            INSERT INTO threads (id, uuid, owner, agent, preview, created_at, updated_at, version, standing, status, last_run)
            SELECT $1, $2, $3, $4, $5, $6, $6, 1, $7, $8, $9 WHERE NOT is_erased($10, $11)
            ON CONFLICT DO NOTHING RETURNING number
        )";
        let values = values![id, uuid, owner, agent, preview, updated_at, machine, status, run, digest, asked_at];
        return Statement::default().with(part, values);
    }
    let part = "found AS (
        UPDATE threads SET version = version + 1, standing = $4, status = $5, preview = $6, updated_at = $7,
        last_run = coalesce($8, last_run)
        WHERE id = $1 AND uuid = $2 AND version = $3 AND deleting_since IS NULL AND NOT is_erased($9, $10)
        RETURNING number
    )";
    let values = values![id, uuid, version, machine, status, preview, updated_at, run, digest, asked_at];
    Statement::default().with(part, values)
}

/// An account with a limit is locked too, for [`is_over_limit`].
fn with_lease<'a>(statement: Statement<'a>, lease: &'a Lease) -> Statement<'a> {
    let part = "allowed AS (
        INSERT INTO leases SELECT number, $1, $2, clock_timestamp() + make_interval(secs => $3) FROM found
        ON CONFLICT (thread) DO UPDATE
        SET run_uuid = excluded.run_uuid, account = excluded.account, expires_at = excluded.expires_at
        WHERE leases.expires_at <= clock_timestamp()
        RETURNING thread AS number, pg_advisory_xact_lock(hashtextextended($4, 1))
    )";
    let limited = lease.max_concurrent.map(|_| escape(&lease.account));
    statement.with(part, values![&lease.run_uuid, escape(&lease.account), LEASE.as_secs_f64(), limited])
}

/// Only a statement that starts after the account's lock sees the runs that held it before.
pub(super) async fn is_over_limit(db: &Transaction<'_>, lease: Option<&Lease>) -> Result<bool> {
    let Some(Lease { account, max_concurrent: Some(most), .. }) = lease else { return Ok(false) };
    let sql = "SELECT FROM leases WHERE account = $1 AND expires_at > clock_timestamp()";
    Ok(query(db, sql, &[&escape(account)]).await?.len() > *most as usize)
}

/// What a run's last commit has left.
pub(super) struct Stored {
    pub(super) version: i64,
    pub(super) booked: Vec<Charge>,
}

/// `None` if the run does not hold the lease.
pub(super) async fn stored(client: &Client, write: &Write, run_uuid: &str) -> Result<Option<Stored>> {
    let sql = "SELECT version, (SELECT booked FROM runs WHERE thread = number AND runs.id = $4)
               FROM threads JOIN leases ON thread = number WHERE id = $1 AND uuid = $2 AND run_uuid = $3";
    let run = write.run.as_ref().map(|run| escape(&run.id));
    let Some(row) = query(client, sql, &[&escape(&write.id), &write.uuid, &run_uuid, &run]).await?.pop() else {
        return Ok(None);
    };
    let booked = row.try_get::<_, Option<&str>>(1)?.and_then(decode).unwrap_or_default();
    Ok(Some(Stored { version: row.try_get(0)?, booked }))
}

/// It is allowed if the thread is at `version` and the run holds the lease. If not, it writes nothing.
pub(super) fn progress<'a>(write: &'a Write, version: i64, run_uuid: &'a str, ends_lease: bool) -> Statement<'a> {
    let found = "found AS (SELECT number FROM threads WHERE id = $1 AND uuid = $2 AND version = $3 FOR NO KEY UPDATE)";
    let allowed = if ends_lease {
        "allowed AS (
            DELETE FROM leases WHERE thread = (SELECT number FROM found) AND run_uuid = $1 RETURNING thread AS number
        )"
    } else {
        "allowed AS (
            SELECT thread AS number FROM leases WHERE thread = (SELECT number FROM found) AND run_uuid = $1 FOR KEY SHARE
        )"
    };
    let advanced = "advanced AS (
        UPDATE threads SET version = version + 1, standing = $1, status = $2, preview = $3
        WHERE number = (SELECT number FROM allowed)
    )";
    let statement = Statement::default()
        .with(found, values![escape(&write.id), &write.uuid, version])
        .with(allowed, values![run_uuid])
        .with(advanced, values![&write.machine, write.status.name(), escape(&write.preview)]);
    let Some(EncodedRun { id, record, outcome, duration, .. }) = &write.run else { return statement };
    let part = "run AS (
        UPDATE runs SET record = $2, booked = $3, outcome = $4, duration = $5
        WHERE thread = (SELECT number FROM allowed) AND id = $1
    )";
    statement.with(part, values![escape(id), record, write.bill_to_keep(ends_lease), outcome, duration])
}

pub(super) async fn write_run(db: &Transaction<'_>, number: i64, id: &str, record: &str) -> Result<()> {
    let sql = "INSERT INTO runs VALUES ($1, $2, $3) ON CONFLICT (thread, id) DO UPDATE SET record = excluded.record";
    query(db, sql, &[&number, &escape(id), &record]).await.map(drop)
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
