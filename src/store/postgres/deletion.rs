//! Deletes threads and files a step at a time, so that no size makes a statement time out.

use super::client::{Client, GenericClient, Params, query};
use super::sql::escape;
use super::upstream_copies::add_copy;
use crate::clock::Millis;
use crate::store::upstream_copies::PLACEHOLDER;
use crate::store::{Result, STEP_ROWS, UpstreamCopy};
use crate::thread::Thread;

const STEP_BYTES: i64 = 32 << 20;

/// Returns whether the thread is gone.
pub(super) async fn delete_some_of_thread(
    mut client: Client,
    thread: &Thread,
    copy: Option<&UpstreamCopy>,
) -> Result<bool> {
    let db = client.transaction().await?;
    let sql =
        "SELECT number FROM threads WHERE id = $1 AND uuid = $2 AND deleting_since IS DISTINCT FROM $3 FOR UPDATE";
    let Some(row) = query(&db, sql, &[&escape(&thread.id), &thread.uuid, &PLACEHOLDER]).await?.pop() else {
        return Ok(true);
    };
    let number: i64 = row.try_get(0)?;
    let own = "id IN (SELECT file FROM thread_files WHERE thread = $1)
               AND NOT EXISTS (SELECT FROM thread_files WHERE file = id AND thread != $1)";
    let is_last_step = !delete_files(&db, own, &[&number]).await?;
    if is_last_step {
        query(&db, "DELETE FROM threads WHERE number = $1", &[&number]).await?;
        if let Some(copy) = copy {
            add_copy(&db, copy).await?;
        }
    }
    db.commit().await.map(|()| is_last_step)
}

/// Some of those from before `before` that no thread names. Returns whether there were any.
pub(super) async fn delete_loose_files(client: Client, before: Millis) -> Result<bool> {
    delete_files(&client, "created_at < $1 AND NOT EXISTS (SELECT FROM thread_files WHERE file = id)", &[&before]).await
}

async fn delete_files(db: &impl GenericClient, condition: &str, params: Params<'_>) -> Result<bool> {
    let sql = format!(
        "DELETE FROM files WHERE id IN (
             SELECT id FROM (
                 SELECT id, sum(size) OVER (ORDER BY id) - size AS bytes_before
                 FROM (SELECT id, size FROM files WHERE {condition} LIMIT {STEP_ROWS}) AS found
             ) AS summed WHERE bytes_before < {STEP_BYTES}
         ) RETURNING 1"
    );
    Ok(!query(db, &sql, params).await?.is_empty())
}
