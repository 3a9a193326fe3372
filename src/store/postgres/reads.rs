//! The statements that read threads.

use std::collections::{HashMap, HashSet};

use tokio_postgres::Row;

use super::client::{Client, GenericClient, Params, query};
use super::pools::put_back;
use super::sql::{escape, unescape};
use crate::store::Result;
use crate::store::load::{Load, Loaded, Parts, ROW_SIZE, Texts};
use crate::store::record::*;
use crate::store::state_pieces;
use crate::thread::{Status, Thread, ThreadSummary};

/// A lease keeps its thread busy until it expires by the database's clock.
pub(super) const THREADS: &str = "threads LEFT JOIN leases ON thread = number AND expires_at > clock_timestamp()";

pub(super) const COLUMNS: &str = "id, uuid, owner, agent, name, archived, preview, created_at, updated_at, version,
    run_uuid, EXISTS (SELECT FROM queued_runs WHERE queued_runs.thread = number)";

/// The record of the thread's last run. It is empty, and so reads as damaged, if that is missing.
pub(super) const LAST_RUN: &str = "CASE WHEN last_run IS NOT NULL
    THEN coalesce((SELECT record FROM runs WHERE thread = number AND runs.id = last_run), '') END";

const NUMBER: &str = "(SELECT number FROM threads WHERE id = $1 AND uuid = $2)";

/// From [`COLUMNS`], so without its records.
pub(super) fn read_thread(row: &Row) -> Result<Thread> {
    Ok(Thread {
        id: unescape(row.try_get(0)?),
        uuid: row.try_get(1)?,
        owner: unescape(row.try_get(2)?),
        agent: row.try_get(3)?,
        name: row.try_get::<_, Option<&str>>(4)?.map(unescape),
        archived: row.try_get(5)?,
        preview: unescape(row.try_get(6)?),
        created_at: row.try_get(7)?,
        updated_at: row.try_get(8)?,
        version: row.try_get(9)?,
        machine: Default::default(),
        last_run: None,
        running: row.try_get(10)?,
        has_queue: row.try_get(11)?,
    })
}

pub(super) async fn load(mut client: Client, load: Load) -> Result<Option<Loaded>> {
    let loaded = if load.parts == Parts::Messages {
        let db = client.snapshot().await?;
        let mut loaded = load_without_messages(&db, &load).await?;
        if let Some(Loaded { thread, texts: Some(texts), .. }) = &mut loaded {
            let all = MessageQuery { after: 0, limit: u32::MAX, with_superseded: false };
            texts.messages = page(&db, thread, all).await?;
        }
        loaded
    } else {
        load_without_messages(&client, &load).await?
    };
    if let Some(texts) = loaded.as_ref().and_then(|loaded| loaded.texts.as_ref()) {
        put_back(client, largest(&texts.messages).max(texts.records().chain(&texts.state).map(String::len).sum()));
    }
    Ok(loaded)
}

async fn load_without_messages(db: &impl GenericClient, load: &Load) -> Result<Option<Loaded>> {
    // `OFFSET 0` keeps the sum from being worked out once for each use.
    let sql = format!(
        "SELECT {COLUMNS}, size, has_superseded,
             CASE WHEN size <= $4 THEN standing END AS machine,
             CASE WHEN size <= $4 THEN {LAST_RUN} END AS run,
             ARRAY (SELECT record FROM calls WHERE thread = number AND is_needed AND size <= $4) AS calls,
             (SELECT body FROM states WHERE thread = number AND $2 AND size <= $4) AS state, digests, pieces,
             EXISTS (SELECT FROM runs WHERE thread = number AND runs.id = $5) AS run_id_used
         FROM {THREADS}, LATERAL (
             SELECT bool_or(superseded) IS TRUE AS has_superseded, octet_length(standing)
                 + coalesce((SELECT octet_length(record) FROM runs WHERE thread = number AND runs.id = last_run), 0)
                 + (SELECT coalesce(sum(octet_length(record) + {ROW_SIZE}), 0) FROM calls
                    WHERE thread = number AND is_needed)
                 + coalesce((SELECT coalesce(size_in_pieces, octet_length(body)) FROM states
                             WHERE thread = number AND $2), 0)
                 + coalesce(sum(octet_length(body) + {ROW_SIZE}) FILTER (WHERE NOT superseded), 0) AS size
             FROM messages WHERE thread = number AND $3 OFFSET 0
         ) AS weighed, LATERAL (
             SELECT array_agg(digest) AS digests, array_agg(body) AS pieces FROM state_pieces
             WHERE thread = number AND $2 AND size <= $4
         ) AS state_in_pieces
         WHERE id = $1 AND deleting_since IS NULL"
    );
    let (with_state, with_messages) = (load.parts >= Parts::State, load.parts >= Parts::Messages);
    let max_bytes = i64::try_from(load.max_bytes).unwrap_or(i64::MAX);
    let params: Params<'_> = &[&escape(&load.id), &with_state, &with_messages, &max_bytes, &escape(&load.run_id)];
    let Some(row) = query(db, &sql, params).await?.pop() else { return Ok(None) };
    let texts = match row.try_get("machine")? {
        Some(machine) => Some(Texts {
            machine,
            run: row.try_get("run")?,
            calls: row.try_get("calls")?,
            state: read_state(&row)?,
            messages: Vec::new(),
            has_superseded: row.try_get("has_superseded")?,
            run_id_used: row.try_get("run_id_used")?,
        }),
        None => None,
    };
    Ok(Some(Loaded { thread: read_thread(&row)?, size: row.try_get::<_, i64>("size")? as usize, texts }))
}

fn read_state(row: &Row) -> Result<Option<String>> {
    let body: Option<String> = row.try_get("state")?;
    let Some(digests) = row.try_get::<_, Option<Vec<String>>>("digests")? else { return Ok(body) };
    let pieces = HashMap::from_iter(digests.into_iter().zip(row.try_get::<_, Vec<Vec<u8>>>("pieces")?));
    Ok(body.map(|list| state_pieces::join(&list, &pieces)))
}

pub(super) async fn superseded_among(client: Client, thread: &Thread, ids: Vec<String>) -> Result<HashSet<String>> {
    let sql =
        format!("SELECT id FROM messages WHERE thread = {NUMBER} AND superseded INTERSECT SELECT unnest($3::text[])");
    let ids: Vec<_> = ids.iter().map(|id| escape(id)).collect();
    let rows = query(&client, &sql, &[&escape(&thread.id), &thread.uuid, &ids]).await?;
    rows.iter().map(|row| Ok(unescape(row.try_get(0)?))).collect()
}

pub(super) async fn threads(client: Client, wanted: ThreadQuery) -> Result<Vec<ThreadSummary>> {
    let ThreadQuery { owner, agents, with_archived, page, limit } = wanted;
    let agents = agents.map(|ids| serde_json::json!(Vec::from_iter(ids.iter().map(|id| escape(id)))).to_string());
    let whose = if owner.is_some() { "owner = $1" } else { "$1::text IS NULL" };
    let (comparison, order, (time, uuid)) = page.in_sql();
    let sql = format!(
        "SELECT id, uuid, agent, name, archived, preview, created_at, updated_at, run_uuid IS NOT NULL, status
         FROM {THREADS}
         WHERE {whose} AND ($2::text IS NULL OR agent IN (SELECT json_array_elements_text($2::text::json)))
         AND ($3 OR NOT archived) AND deleting_since IS NULL
         AND (updated_at, uuid) {comparison} ($4, $5) ORDER BY updated_at {order}, uuid {order} LIMIT $6"
    );
    let params: Params<'_> = &[
        &owner.as_deref().map(escape),
        &agents.as_deref().map(std::borrow::Cow::Borrowed),
        &with_archived,
        time,
        &escape(uuid),
        &i64::from(limit),
    ];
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
            status: if row.try_get(8)? { Status::Running } else { Status::named(row.try_get(9)?) },
        })
    };
    query(&client, &sql, params).await?.iter().map(read).collect()
}

pub(super) async fn messages(client: Client, thread: &Thread, wanted: MessageQuery) -> Result<Vec<StoredMessage>> {
    let messages = page(&client, thread, wanted).await?;
    put_back(client, largest(&messages));
    Ok(messages)
}

pub(super) async fn message_sizes(client: Client, thread: &Thread, wanted: MessageQuery) -> Result<Vec<usize>> {
    let rows = page_columns(&client, "octet_length(body)", thread, wanted).await?;
    rows.iter().map(|row| Ok(row.try_get::<_, i32>(0)? as usize)).collect()
}

async fn page(db: &impl GenericClient, thread: &Thread, wanted: MessageQuery) -> Result<Vec<StoredMessage>> {
    let read =
        |row: Row| Ok(StoredMessage { place: row.try_get(0)?, superseded: row.try_get(1)?, body: row.try_get(2)? });
    page_columns(db, "place, superseded, body", thread, wanted).await?.into_iter().map(read).collect()
}

async fn page_columns(
    db: &impl GenericClient,
    columns: &str,
    thread: &Thread,
    wanted: MessageQuery,
) -> Result<Vec<Row>> {
    let sql = format!(
        "SELECT {columns} FROM messages WHERE thread = {NUMBER} AND place > $3 AND ($4 OR NOT superseded)
         ORDER BY place LIMIT $5"
    );
    let MessageQuery { after, limit, with_superseded } = wanted;
    query(db, &sql, &[&escape(&thread.id), &thread.uuid, &after, &with_superseded, &i64::from(limit)]).await
}

fn largest(messages: &[StoredMessage]) -> usize {
    messages.iter().map(|message| message.body.len()).max().unwrap_or(0)
}
