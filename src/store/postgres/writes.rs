//! The statements that change threads. Each transaction locks the thread's row first, and then its lease.

use tokio_postgres::Row;

use super::client::{Params, Transaction, query};
use super::ledger;
use super::sql::escape;
use crate::agui::mint_id;
use crate::store::{Begun, File, LEASE, Lease, MAX_SUPERSEDED, Release, Result, Thread, Write, now};

/// A thread's row, changed and locked.
pub(super) struct Advanced {
    number: i64,
    /// What the change has replaced. Absent for a new thread.
    pub(super) machine_before: Option<String>,
}

/// `None` if the thread is not as it was read.
pub(super) async fn insert_or_advance(db: &Transaction<'_>, write: &Write) -> Result<Option<Advanced>> {
    let Write { uuid, agent, updated_at, version, machine, .. } = write;
    let (id, owner, preview) = (escape(&write.id), escape(&write.owner), escape(&write.preview));
    let status = write.status.name();
    let rows = if *version == 0 {
        let sql = "INSERT INTO threads
                   (id, key, owner, agent, preview, created_at, updated_at, version, standing, status, status_version)
                   VALUES ($1, $2, $3, $4, $5, $6, $6, 1, $7, $8, 1)
                   ON CONFLICT DO NOTHING RETURNING number, NULL::text";
        query(db, sql, &[&id, uuid, &owner, agent, &preview, updated_at, machine, &status]).await?
    } else {
        let sql = "UPDATE threads SET version = version + 1, status_version = version + 1,
                   standing = $4, status = $5, preview = $6, updated_at = $7
                   WHERE id = $1 AND key = $2 AND version = $3 AND deleting_since IS NULL
                   RETURNING number, (SELECT standing FROM threads WHERE id = $1)";
        query(db, sql, &[&id, uuid, version, machine, &status, &preview, updated_at]).await?
    };
    let read = |row: &Row| Ok(Advanced { number: row.try_get(0)?, machine_before: row.try_get(1)? });
    rows.first().map(read).transpose()
}

/// The rest of a run's first write. The caller commits only on [`Begun::Yes`].
pub(super) async fn begin(
    db: &Transaction<'_>,
    thread: &Advanced,
    write: &Write,
    lease: Option<&Lease>,
) -> Result<Begun> {
    let number = thread.number;
    if let Some(lease) = lease {
        if let Some(most) = lease.max_concurrent {
            let account = escape(&lease.account);
            query(db, "SELECT pg_advisory_xact_lock(hashtextextended($1, 1))", &[&account]).await?;
            let sql = "SELECT FROM leases WHERE account = $1 AND thread != $2 AND expires_at > clock_timestamp()";
            if query(db, sql, &[&account, &number]).await?.len() >= most as usize {
                return Ok(Begun::TooManyRuns);
            }
        }
        if !take_lease(db, number, lease).await? {
            return Ok(Begun::Conflict);
        }
    }
    write_contents(db, number, write).await?;
    Ok(Begun::Yes)
}

/// Returns false if the thread has a lease that has not expired.
async fn take_lease(db: &Transaction<'_>, number: i64, lease: &Lease) -> Result<bool> {
    let sql = "WITH run AS (INSERT INTO runs VALUES ($1, $5) ON CONFLICT DO NOTHING)
               INSERT INTO leases VALUES ($1, $2, $3, clock_timestamp() + make_interval(secs => $4))
               ON CONFLICT (thread) DO UPDATE
               SET token = excluded.token, account = excluded.account, expires_at = excluded.expires_at
               WHERE leases.expires_at <= clock_timestamp() RETURNING thread";
    let params: Params<'_> =
        &[&number, &lease.run_uuid, &escape(&lease.account), &LEASE.as_secs_f64(), &escape(&lease.run_id)];
    Ok(!query(db, sql, params).await?.is_empty())
}

/// The caller commits only on `true`.
pub(super) async fn save(
    db: &Transaction<'_>,
    write: &Write,
    run_uuid: &str,
    release: Option<&Release>,
) -> Result<bool> {
    let sql = "UPDATE threads SET version = version + 1, status_version = version + 1,
               standing = $3, status = $4, preview = $5, updated_at = $6
               WHERE id = $1 AND key = $2 RETURNING number, version";
    let (id, preview) = (escape(&write.id), escape(&write.preview));
    let params: Params<'_> = &[&id, &write.uuid, &write.machine, &write.status.name(), &preview, &write.updated_at];
    let Some(thread) = query(db, sql, params).await?.pop() else { return Ok(false) };
    let number: i64 = thread.try_get(0)?;

    let sql = match release {
        Some(_) => "DELETE FROM leases WHERE thread = $1 AND token = $2 RETURNING 1",
        None => "SELECT FROM leases WHERE thread = $1 AND token = $2 FOR KEY SHARE",
    };
    if query(db, sql, &[&number, &run_uuid]).await?.is_empty() {
        return Ok(false);
    }
    // Only the lease's holder writes, so a version that it does not know of is from a commit that it did not hear of.
    if thread.try_get::<_, i64>(1)? > write.version + 1 {
        remove_messages(db, number, write.append.iter().map(|message| &message.id)).await?;
    }
    write_contents(db, number, write).await?;
    if let Some(charge) = release.and_then(|release| release.charge.as_ref()) {
        ledger::charge(db, charge).await?;
    }
    Ok(true)
}

async fn write_contents(db: &Transaction<'_>, number: i64, write: &Write) -> Result<()> {
    if let Some(state) = &write.state {
        let sql = "INSERT INTO states VALUES ($1, $2) ON CONFLICT (thread) DO UPDATE SET body = excluded.body";
        query(db, sql, &[&number, state]).await?;
    }
    if let Some(place) = &write.supersede_from {
        let sql = "UPDATE messages SET superseded = true WHERE thread = $1 AND place >= $2 AND NOT superseded";
        query(db, sql, &[&number, place]).await?;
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
        let sql = "INSERT INTO messages (thread, id, body) SELECT $1, id, body
                   FROM unnest($2::text[], $3::text[]) WITH ORDINALITY AS added (id, body, n) ORDER BY n";
        query(db, sql, &[&number, &ids, &bodies]).await?;
    }
    if !write.files.is_empty() {
        let sql = "INSERT INTO thread_files SELECT $1, unnest($2::text[]) ON CONFLICT DO NOTHING";
        query(db, sql, &[&number, &write.files]).await?;
    }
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
pub(super) async fn begin_deletion(db: &Transaction<'_>, thread: &Thread) -> Result<bool> {
    let sql = "UPDATE threads SET deleting_since = $4, version = version + 1
               WHERE id = $1 AND key = $2 AND version = $3 RETURNING number";
    let Some(row) = query(db, sql, &[&escape(&thread.id), &thread.uuid, &thread.version, &now()]).await?.pop() else {
        return Ok(false);
    };
    // The lease fences a run whose own has expired, and keeps off the first release, which knows no other mark.
    let lease = Lease { run_uuid: mint_id(), run_id: String::new(), account: String::new(), max_concurrent: None };
    take_lease(db, row.try_get(0)?, &lease).await
}

/// Returns false if the file does not fit. The lock makes one owner's uploads take turns.
pub(super) async fn put_file(db: &Transaction<'_>, file: &File, quota: usize) -> Result<bool> {
    let owner = escape(&file.owner);
    query(db, "SELECT pg_advisory_xact_lock(hashtextextended($1, 2))", &[&owner]).await?;
    let sql = "INSERT INTO files SELECT $1, $2, $3, $4, $5, length($6::bytea), $6
               WHERE (SELECT coalesce(sum(size), 0) FROM files WHERE owner = $2) + length($6) <= $7::bigint RETURNING 1";
    let (name, mime_type) = (file.name.as_deref().map(escape), escape(&file.mime_type));
    let params: Params<'_> = &[&file.id, &owner, &name, &mime_type, &file.created_at, &&file.body[..], &(quota as i64)];
    Ok(!query(db, sql, params).await?.is_empty())
}
