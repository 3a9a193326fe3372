//! The statements that read threads.

use deadpool_postgres::{Client, GenericClient};
use tokio_postgres::{IsolationLevel, Row};

use super::sql::{Params, escape, query, unescape};
use crate::store::Result;
use crate::store::record::*;

/// A lease keeps its thread busy until it expires by the database's clock.
pub(super) const THREAD: &str = "
    SELECT number, id, key, owner, agent, name, archived, preview, created_at, updated_at, version, standing, token
    FROM threads LEFT JOIN leases ON thread = number AND expires_at > clock_timestamp()";

pub(super) fn read_thread(row: &Row) -> Result<Thread> {
    Ok(Thread {
        id: unescape(row.try_get(1)?),
        uuid: row.try_get(2)?,
        owner: unescape(row.try_get(3)?),
        agent: row.try_get(4)?,
        name: row.try_get::<_, Option<&str>>(5)?.map(unescape),
        archived: row.try_get(6)?,
        preview: unescape(row.try_get(7)?),
        created_at: row.try_get(8)?,
        updated_at: row.try_get(9)?,
        version: row.try_get(10)?,
        machine: decode_machine(row.try_get(11)?),
        running: row.try_get(12)?,
    })
}

/// A thread and its number.
pub(super) async fn thread(db: &impl GenericClient, id: &str) -> Result<Option<(i64, Thread)>> {
    let found = query(db, &format!("{THREAD} WHERE id = $1 AND deleting_since IS NULL"), &[&escape(id)]).await?;
    found.first().map(|row| Ok((row.try_get(0)?, read_thread(row)?))).transpose()
}

pub(super) async fn conversation(mut client: Client, id: &str, run_id: &str) -> Result<Option<Conversation>> {
    let db = client.build_transaction().isolation_level(IsolationLevel::RepeatableRead).start().await?;
    let Some((number, thread)) = thread(&db, id).await? else { return Ok(None) };
    let mut conversation = Conversation::of(thread);
    let sql =
        "SELECT (SELECT body FROM states WHERE thread = $1), EXISTS (SELECT FROM runs WHERE thread = $1 AND id = $2)";
    for row in query(&db, sql, &[&number, &escape(run_id)]).await? {
        conversation.state = row.try_get::<_, Option<&str>>(0)?.and_then(decode);
        conversation.run_id_used = row.try_get(1)?;
    }
    let sql = "SELECT place, id, CASE WHEN NOT superseded THEN body END FROM messages WHERE thread = $1 ORDER BY place";
    for row in query(&db, sql, &[&number]).await? {
        conversation.add(row.try_get(0)?, &unescape(row.try_get(1)?), row.try_get(2)?);
    }
    Ok(Some(conversation))
}

pub(super) async fn threads(client: Client, wanted: ThreadQuery) -> Result<Vec<ThreadSummary>> {
    let sql = "SELECT id, key, agent, name, archived, preview, created_at, updated_at, token IS NOT NULL,
                   CASE WHEN status_version = version THEN status ELSE standing END
               FROM threads LEFT JOIN leases ON thread = number AND expires_at > clock_timestamp()
               WHERE owner = $1 AND agent = coalesce($2, agent) AND ($3 OR NOT archived) AND deleting_since IS NULL
               AND (updated_at, key) < ($4, $5) ORDER BY updated_at DESC, key DESC LIMIT $6";
    let ThreadQuery { owner, agent, with_archived, before: (time, uuid), limit } = wanted;
    let params: Params<'_> =
        &[&escape(&owner), &agent.as_deref().map(escape), &with_archived, &time, &escape(&uuid), &i64::from(limit)];
    let read = |row: &Row| {
        Ok(ThreadSummary {
            id: unescape(row.try_get(0)?),
            uuid: row.try_get(1)?,
            agent: row.try_get(2)?,
            name: row.try_get::<_, Option<&str>>(3)?.map(unescape),
            archived: row.try_get(4)?,
            preview: unescape(row.try_get(5)?),
            created_at: row.try_get(6)?,
            updated_at: row.try_get(7)?,
            status: if row.try_get(8)? { Status::Running } else { Status::read(row.try_get(9)?) },
        })
    };
    query(&client, sql, params).await?.iter().map(read).collect()
}

pub(super) async fn messages(client: Client, thread: &Thread, wanted: MessageQuery) -> Result<Vec<StoredMessage>> {
    let sql = "SELECT place, superseded, body FROM (
                   SELECT *, sum(octet_length(body)) OVER (ORDER BY place) - octet_length(body) AS before
                   FROM messages WHERE thread = (SELECT number FROM threads WHERE id = $1 AND key = $2)
                   AND place > $3 AND ($4 OR NOT superseded) ORDER BY place LIMIT $5
               ) AS page WHERE before < $6 ORDER BY place";
    let MessageQuery { after, limit, max_bytes, with_superseded } = wanted;
    let params: Params<'_> =
        &[&escape(&thread.id), &thread.uuid, &after, &with_superseded, &i64::from(limit), &max_bytes];
    let read =
        |row: Row| Ok(StoredMessage { place: row.try_get(0)?, superseded: row.try_get(1)?, body: row.try_get(2)? });
    query(&client, sql, params).await?.into_iter().map(read).collect()
}

pub(super) async fn file(client: Client, id: &str, owner: &str) -> Result<Option<File>> {
    let sql = "SELECT name, mime_type, created_at, body FROM files WHERE id = $1 AND owner = $2";
    let read = |row: &Row| {
        Ok(File {
            id: id.to_owned(),
            owner: owner.to_owned(),
            name: row.try_get::<_, Option<&str>>(0)?.map(unescape),
            mime_type: unescape(row.try_get(1)?),
            created_at: row.try_get(2)?,
            body: row.try_get::<_, Vec<u8>>(3)?.into(),
        })
    };
    query(&client, sql, &[&escape(id), &escape(owner)]).await?.first().map(read).transpose()
}
