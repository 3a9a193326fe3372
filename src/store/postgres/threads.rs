//! The statements for threads.

use deadpool_postgres::{GenericClient, Transaction};
use tokio_postgres::Row;

use super::LEASE_SECONDS;
use super::connection::{escape, query, unescape};
use crate::store::{Begun, Conversation, Lease, Release, Result, Thread, Write, decode};

/// A lease counts only until it expires by the database's clock.
pub(super) const THREAD: &str = "
    SELECT number, id, key, owner, agent, name, preview, created_at, updated_at, version, standing, token
    FROM threads LEFT JOIN leases ON thread = number AND expires_at > clock_timestamp()";

pub(super) fn read_thread(row: &Row) -> Result<Thread> {
    Ok(Thread {
        id: unescape(row.try_get(1)?),
        uuid: row.try_get(2)?,
        owner: unescape(row.try_get(3)?),
        agent: row.try_get(4)?,
        name: row.try_get::<_, Option<&str>>(5)?.map(unescape),
        preview: unescape(row.try_get(6)?),
        created_at: row.try_get(7)?,
        updated_at: row.try_get(8)?,
        version: row.try_get(9)?,
        machine: decode(row.try_get(10)?)?,
        running: row.try_get(11)?,
    })
}

pub(super) async fn conversation(db: &impl GenericClient, id: &str, run_id: &str) -> Result<Option<Conversation>> {
    let found = query(db, &format!("{THREAD} WHERE id = $1"), &[&escape(id)]).await?;
    let Some(row) = found.first() else { return Ok(None) };
    let number: i64 = row.try_get(0)?;
    let mut conversation = Conversation::of(read_thread(row)?);
    let sql =
        "SELECT (SELECT body FROM states WHERE thread = $1), EXISTS (SELECT FROM runs WHERE thread = $1 AND id = $2)";
    for row in query(db, sql, &[&number, &escape(run_id)]).await? {
        conversation.state = row.try_get::<_, Option<&str>>(0)?.map(decode).transpose()?;
        conversation.run_id_used = row.try_get(1)?;
    }
    let sql = "SELECT place, id, CASE WHEN NOT superseded THEN body END FROM messages WHERE thread = $1 ORDER BY place";
    for row in query(db, sql, &[&number]).await? {
        conversation.add(row.try_get(0)?, &unescape(row.try_get(1)?), row.try_get(2)?)?;
    }
    Ok(Some(conversation))
}

/// The caller commits only on [`Begun::Yes`].
pub(super) async fn begin(db: &Transaction<'_>, write: &Write, lease: Option<&Lease>) -> Result<Begun> {
    let number = if write.version == 0 {
        let sql = "INSERT INTO threads (id, key, owner, agent, preview, created_at, updated_at, version, standing)
                   VALUES ($1, $2, $3, $4, $5, $6, $6, 1, $7) ON CONFLICT DO NOTHING RETURNING number";
        let (id, owner, preview) = (escape(&write.id), escape(&write.owner), escape(&write.preview));
        number_in(
            &query(db, sql, &[&id, &write.uuid, &owner, &write.agent, &preview, &write.updated_at, &write.machine])
                .await?,
        )?
    } else {
        advance(db, write).await?
    };
    let Some(number) = number else { return Ok(Begun::Conflict) };
    if let Some(lease) = lease {
        let account = escape(&lease.account);
        if let Some(most) = lease.max_concurrent {
            query(db, "SELECT pg_advisory_xact_lock(hashtextextended($1, 1))", &[&account]).await?;
            let sql = "SELECT FROM leases WHERE account = $1 AND thread != $2 AND expires_at > clock_timestamp()";
            if query(db, sql, &[&account, &number]).await?.len() >= most as usize {
                return Ok(Begun::TooManyRuns);
            }
        }
        let sql = "WITH run AS (INSERT INTO runs VALUES ($1, $5) ON CONFLICT DO NOTHING)
                   INSERT INTO leases VALUES ($1, $2, $3, clock_timestamp() + make_interval(secs => $4))
                   ON CONFLICT (thread) DO UPDATE
                   SET token = excluded.token, account = excluded.account, expires_at = excluded.expires_at
                   WHERE leases.expires_at <= clock_timestamp() RETURNING thread";
        if query(db, sql, &[&number, &lease.run_uuid, &account, &LEASE_SECONDS, &escape(&lease.run_id)])
            .await?
            .is_empty()
        {
            return Ok(Begun::Conflict);
        }
    }
    write_contents(db, number, write).await?;
    Ok(Begun::Yes)
}

/// The caller commits only on `true`.
pub(super) async fn save(db: &Transaction<'_>, write: &Write, token: &str, release: Option<&Release>) -> Result<bool> {
    let Some(number) = advance(db, write).await? else {
        // An earlier try may have committed without our hearing of it. The standing names the run, so it is ours.
        let sql = "SELECT FROM threads WHERE id = $1 AND version = $2::bigint + 1 AND standing = $3";
        return Ok(!query(db, sql, &[&escape(&write.id), &write.version, &write.machine]).await?.is_empty());
    };
    let sql = match release {
        Some(_) => "DELETE FROM leases WHERE thread = $1 AND token = $2 AND expires_at > clock_timestamp() RETURNING 1",
        None => "SELECT FROM leases WHERE thread = $1 AND token = $2 AND expires_at > clock_timestamp()",
    };
    if query(db, sql, &[&number, &token]).await?.is_empty() {
        return Ok(false);
    }
    write_contents(db, number, write).await?;
    if let Some(charge) = release.and_then(|release| release.charge.as_ref()) {
        let sql = "INSERT INTO spending VALUES ($1, $2, $3)
                   ON CONFLICT (account, day) DO UPDATE SET tokens = spending.tokens + excluded.tokens";
        query(db, sql, &[&escape(&charge.account), &charge.day, &charge.tokens]).await?;
    }
    Ok(true)
}

async fn advance(db: &Transaction<'_>, write: &Write) -> Result<Option<i64>> {
    let sql = "UPDATE threads SET version = version + 1, standing = $4, preview = $5, updated_at = $6
               WHERE id = $1 AND key = $2 AND version = $3 RETURNING number";
    let (id, preview) = (escape(&write.id), escape(&write.preview));
    number_in(&query(db, sql, &[&id, &write.uuid, &write.version, &write.machine, &preview, &write.updated_at]).await?)
}

fn number_in(rows: &[Row]) -> Result<Option<i64>> {
    Ok(rows.first().map(|row| row.try_get(0)).transpose()?)
}

async fn write_contents(db: &Transaction<'_>, number: i64, write: &Write) -> Result<()> {
    if let Some(state) = &write.state {
        let sql = "INSERT INTO states VALUES ($1, $2) ON CONFLICT (thread) DO UPDATE SET body = excluded.body";
        query(db, sql, &[&number, state]).await?;
    }
    if let Some(place) = &write.supersede_from {
        let sql = "UPDATE messages SET superseded = true WHERE thread = $1 AND place >= $2 AND NOT superseded";
        query(db, sql, &[&number, place]).await?;
    }
    for id in &write.remove {
        query(db, "DELETE FROM messages WHERE thread = $1 AND id = $2 AND NOT superseded", &[&number, &escape(id)])
            .await?;
    }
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
    Ok(())
}
