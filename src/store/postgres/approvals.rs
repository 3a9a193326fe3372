use std::slice;

use async_trait::async_trait;
use tokio_postgres::Row;

use super::client::{Client, Params, Transaction, query};
use super::outbox::add_hook_events;
use super::pools::{Lane, Pools};
use super::queue::{add_to_queue, lock_thread};
use super::sql::{escape, unescape};
use super::{Postgres, ledger};
use crate::clock::now;
use crate::store::approvals::*;
use crate::store::{Effects, Result};
use crate::thread::Thread;

#[async_trait]
impl Approvals for Postgres {
    async fn approvals(&self, query: ApprovalQuery) -> Result<Vec<StoredApproval>> {
        const PAGE: &str = "(requested_at, approvals.id) > ($1, $2) ORDER BY requested_at, approvals.id LIMIT $3";
        match query {
            ApprovalQuery::Id(id) => approvals_where(&self.pools, "approvals.id = $1", &[&escape(&id)]).await,
            ApprovalQuery::Answerable { caller, permissions, after, limit } => {
                let condition = format!(
                    "decision IS NULL AND permission = ANY($4) AND owner != $5 AND expires_at + 0 > $6 AND {PAGE}"
                );
                let permissions = Vec::from_iter(permissions.iter().map(|permission| escape(permission)));
                let params: Params<'_> =
                    &[&after.0, &escape(&after.1), &i64::from(limit), &permissions, &escape(&caller), &now()];
                approvals_where(&self.pools, &condition, params).await
            }
            ApprovalQuery::Expired { limit } => {
                approvals_where(
                    &self.pools,
                    "decision IS NULL AND expires_at <= $1 LIMIT $2",
                    &[&now(), &i64::from(limit)],
                )
                .await
            }
            ApprovalQuery::OfThread { id, after, limit } => {
                let params: Params<'_> = &[&after.0, &escape(&after.1), &i64::from(limit), &escape(&id)];
                approvals_where(&self.pools, &format!("threads.id = $4 AND {PAGE}"), params).await
            }
        }
    }

    async fn sequel_of(&self, id: &str) -> Result<Option<String>> {
        let sql = "SELECT sequel FROM approvals WHERE id = $1";
        let rows = self.pools.query(Lane::Requests, "approvals", sql, &[&escape(id)]).await?;
        rows.first().map_or(Ok(None), |row| Ok(row.try_get(0)?))
    }

    async fn close_approval(&self, thread: &Thread, closing: Closing) -> Result<bool> {
        let work = |mut client: Client| async move {
            let db = client.transaction().await?;
            let Some(number) = lock_thread(&db, thread).await? else { return Ok(false) };
            if !close(&db, number, &closing.id, closing.decision).await? {
                return Ok(false);
            }
            add_to_queue(&db, number, &closing.run, false).await?;
            add_hook_events(&db, number, &closing.hook_events).await?;
            ledger::record(&db, slice::from_ref(&closing.audit)).await?;
            db.commit().await.map(|()| true)
        };
        self.pools.run(Lane::Commits, "approvals", work).await
    }
}

async fn approvals_where(pools: &Pools, condition: &str, params: Params<'_>) -> Result<Vec<StoredApproval>> {
    let read = |row: &Row| {
        Ok(StoredApproval {
            id: row.try_get(0)?,
            permission: unescape(row.try_get(1)?),
            requested_at: row.try_get(2)?,
            expires_at: row.try_get(3)?,
            request: row.try_get(4)?,
            decision: row.try_get(5)?,
            thread: unescape(row.try_get(6)?),
            owner: unescape(row.try_get(7)?),
            agent: row.try_get(8)?,
        })
    };
    let sql = format!("{SELECT} AND {condition}");
    pools.query(Lane::Requests, "approvals", &sql, params).await?.iter().map(read).collect()
}

/// All but [`Effects::dequeued`], which can refuse the write.
pub(super) async fn write_effects(db: &Transaction<'_>, number: i64, effects: &Effects) -> Result<()> {
    for NewApproval { id, permission, requested_at, expires_at, request, sequel } in &effects.requested {
        let sql = "INSERT INTO approvals VALUES ($1, $2, $3, $4, $5, NULL, $6, $7) ON CONFLICT DO NOTHING";
        query(db, sql, &[id, &number, &escape(permission), requested_at, expires_at, request, sequel]).await?;
    }
    for id in &effects.withdrawn {
        close(db, number, id, "withdrawn").await?;
    }
    add_hook_events(db, number, &effects.hook_events).await
}

async fn close(db: &Transaction<'_>, number: i64, id: &str, decision: &str) -> Result<bool> {
    let sql = "UPDATE approvals SET decision = $1, sequel = NULL
               WHERE id = $2 AND thread = $3 AND decision IS NULL RETURNING 1";
    Ok(!query(db, sql, &[&decision, &id, &number]).await?.is_empty())
}
