use async_trait::async_trait;
use tokio_postgres::Row;

use super::client::{Client, Params, query};
use super::pools::{Lane, Pools};
use super::sql::{escape, unescape};
use super::{Postgres, ledger};
use crate::clock::{Millis, now};
use crate::store::{Grants, Result, STEP_ROWS, StoredGrant};

/// Replicas' clocks may differ, so a lock goes by the database's.
const NOW: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";

async fn on_grants(pools: &Pools, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
    pools.query(Lane::Requests, "grants", sql, params).await
}

#[async_trait]
impl Grants for Postgres {
    async fn grants(&self, owner: &str) -> Result<Vec<StoredGrant>> {
        let sql =
            "SELECT server, version, connected_at, used_at, scopes, sealed FROM grants WHERE owner = $1 ORDER BY 1";
        let grant = |row: &Row| {
            Ok(StoredGrant {
                owner: owner.to_owned(),
                server: row.try_get(0)?,
                version: row.try_get(1)?,
                connected_at: row.try_get(2)?,
                used_at: row.try_get(3)?,
                scopes: unescape(row.try_get(4)?),
                sealed: row.try_get(5)?,
            })
        };
        on_grants(&self.pools, sql, &[&escape(owner)]).await?.iter().map(grant).collect()
    }

    async fn put_grant(&self, grant: StoredGrant, asked_at: Millis) -> Result<bool> {
        let StoredGrant { owner, server, version, connected_at, used_at, scopes, sealed } = &grant;
        let sql = "INSERT INTO grants VALUES ($1, $2, $3, $4, $5, $6, $7, 0) ON CONFLICT (owner, server) DO UPDATE
                   SET version = $3, connected_at = $4, used_at = $5, scopes = $6, sealed = $7, locked_until = 0";
        let work = |mut client: Client| async move {
            let db = client.transaction().await?;
            if ledger::is_erased(&db, owner, asked_at).await? {
                return Ok(false);
            }
            query(&db, sql, &[&escape(owner), server, version, connected_at, used_at, &escape(scopes), sealed]).await?;
            db.commit().await?;
            Ok(true)
        };
        self.pools.run(Lane::Requests, "grants", work).await
    }

    async fn lock_grant(&self, grant: &StoredGrant, for_millis: i64) -> Result<bool> {
        let sql = format!(
            "UPDATE grants SET locked_until = {NOW} + $3 WHERE owner = $1 AND version = $2 AND locked_until < {NOW}
             RETURNING 1"
        );
        Ok(!on_grants(&self.pools, &sql, &[&escape(&grant.owner), &grant.version, &for_millis]).await?.is_empty())
    }

    async fn renew_grant(&self, version: &str, new: StoredGrant) -> Result<()> {
        let sql = "UPDATE grants SET version = $1, scopes = $2, sealed = $3, locked_until = 0
                   WHERE owner = $4 AND version = $5";
        let params: Params<'_> = &[&new.version, &escape(&new.scopes), &new.sealed, &escape(&new.owner), &version];
        on_grants(&self.pools, sql, params).await.map(drop)
    }

    async fn note_use_of_grant(&self, grant: &StoredGrant) -> Result<()> {
        let sql = "UPDATE grants SET used_at = $1 WHERE owner = $2 AND server = $3";
        on_grants(&self.pools, sql, &[&now(), &escape(&grant.owner), &grant.server]).await.map(drop)
    }

    async fn delete_grants(&self, owner: &str, version: Option<&str>) -> Result<usize> {
        let sql = "DELETE FROM grants WHERE owner = $1 AND version = coalesce($2, version) RETURNING 1";
        Ok(on_grants(&self.pools, sql, &[&escape(owner), &version]).await?.len())
    }

    async fn sweep_grants(&self, before: Millis) -> Result<usize> {
        let sql = "DELETE FROM grants WHERE used_at < $1
                   AND ctid = ANY(ARRAY (SELECT ctid FROM grants WHERE used_at < $1 LIMIT $2)) RETURNING 1";
        Ok(on_grants(&self.pools, sql, &[&before, &STEP_ROWS]).await?.len())
    }

    async fn registration(&self, id: &str) -> Result<Option<Vec<u8>>> {
        let rows = on_grants(&self.pools, "SELECT sealed FROM registrations WHERE id = $1", &[&id]).await?;
        Ok(rows.first().map(|row| row.try_get(0)).transpose()?)
    }

    async fn add_registration(&self, id: &str, sealed: Vec<u8>, expires_at: Millis) -> Result<()> {
        let sql = "WITH expired AS (DELETE FROM registrations WHERE expires_at < $4)
                   INSERT INTO registrations VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        on_grants(&self.pools, sql, &[&id, &expires_at, &sealed, &now()]).await.map(drop)
    }

    async fn delete_registration(&self, id: &str) -> Result<()> {
        on_grants(&self.pools, "DELETE FROM registrations WHERE id = $1", &[&id]).await.map(drop)
    }
}
