use async_trait::async_trait;

use super::Postgres;
use super::client::{Client, GenericClient, Params, query};
use super::pools::{Lane, Pools};
use super::sql::escape;
use crate::clock::{Millis, now};
use crate::store::upstream_copies::*;
use crate::store::{Result, decode, encode};

#[async_trait]
impl UpstreamCopies for Postgres {
    async fn add_copy(&self, copy: UpstreamCopy) -> Result<()> {
        self.pools.run(Lane::Requests, "delete", |client: Client| async move { add_copy(&client, &copy).await }).await
    }

    async fn take_due_copies(&self, agent: &str, limit: u32) -> Result<Vec<UpstreamCopy>> {
        let sql =
            "UPDATE upstream_copies SET due_at = $2 + pause, pause = least(pause * 2, $4) WHERE uuid = ANY(ARRAY (
                       SELECT uuid FROM upstream_copies WHERE agent = $1 AND due_at <= $2
                       ORDER BY due_at LIMIT $3 FOR UPDATE SKIP LOCKED
                   )) RETURNING record";
        copies(&self.pools, sql, &[&agent, &now(), &i64::from(limit), &LONGEST_PAUSE]).await
    }

    async fn old_copies(&self, before: Millis, limit: u32) -> Result<Vec<UpstreamCopy>> {
        copies(
            &self.pools,
            "SELECT record FROM upstream_copies WHERE since < $1 LIMIT $2",
            &[&before, &i64::from(limit)],
        )
        .await
    }

    async fn remove_copy(&self, copy: UpstreamCopy) -> Result<()> {
        let sql = "WITH freed AS (DELETE FROM threads WHERE id = $1 AND uuid = $2 AND deleting_since = $3)
                   DELETE FROM upstream_copies WHERE uuid = $2";
        let params: Params<'_> = &[&escape(&copy.upstream_id), &copy.thread_uuid, &PLACEHOLDER];
        self.pools.query(Lane::Requests, "delete", sql, params).await.map(drop)
    }
}

async fn copies(pools: &Pools, sql: &str, params: Params<'_>) -> Result<Vec<UpstreamCopy>> {
    let rows = pools.query(Lane::Requests, "sweep", sql, params).await?;
    Ok(rows.iter().filter_map(|row| decode(row.try_get(0).ok()?)).collect())
}

pub(super) async fn add_copy(db: &impl GenericClient, copy: &UpstreamCopy) -> Result<()> {
    let sql = "WITH held AS (
                   INSERT INTO threads
                   (id, uuid, owner, agent, preview, created_at, updated_at, version, deleting_since, status, standing)
                   SELECT $6, $1, '', '', '', 0, 0, 0, $7, 'failed', '' WHERE $8 ON CONFLICT DO NOTHING
               )
               INSERT INTO upstream_copies VALUES ($1, $2, $3, $3, $4, $5) ON CONFLICT DO NOTHING";
    let UpstreamCopy { thread_uuid, agent, upstream_id, holds_id, .. } = copy;
    let params: Params<'_> =
        &[thread_uuid, agent, &now(), &FIRST_PAUSE, &encode(copy), &escape(upstream_id), &PLACEHOLDER, holds_id];
    query(db, sql, params).await.map(drop)
}
