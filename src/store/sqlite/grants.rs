use async_trait::async_trait;
use rusqlite::params;

use super::{Sqlite, ledger};
use crate::clock::{Millis, now};
use crate::store::{Grants, Result, STEP_ROWS, StoredGrant};

#[async_trait]
impl Grants for Sqlite {
    async fn grants(&self, owner: &str) -> Result<Vec<StoredGrant>> {
        let owner = owner.to_owned();
        let sql =
            "SELECT server, version, connected_at, used_at, scopes, sealed FROM grants WHERE owner = ? ORDER BY 1";
        self.read("grants", move |db| {
            db.all(sql, [&owner], |row| {
                Ok(StoredGrant {
                    owner: owner.clone(),
                    server: row.get(0)?,
                    version: row.get(1)?,
                    connected_at: row.get(2)?,
                    used_at: row.get(3)?,
                    scopes: row.get(4)?,
                    sealed: row.get(5)?,
                })
            })
        })
        .await
    }

    async fn put_grant(&self, grant: StoredGrant, asked_at: Millis) -> Result<bool> {
        self.add("grants", grant.sealed.len(), move |db| {
            let StoredGrant { owner, server, version, connected_at, used_at, scopes, sealed } = &grant;
            let values = params![owner, server, version, connected_at, used_at, scopes, sealed];
            Ok(!ledger::is_erased(db, owner, asked_at)?
                && db.execute("REPLACE INTO grants VALUES (?, ?, ?, ?, ?, ?, ?, 0)", values)? == 1)
        })
        .await
    }

    async fn lock_grant(&self, grant: &StoredGrant, for_millis: i64) -> Result<bool> {
        let (owner, version) = (grant.owner.clone(), grant.version.clone());
        let sql = "UPDATE grants SET locked_until = ?3 + ?4 WHERE owner = ?1 AND version = ?2 AND locked_until < ?3";
        self.delete("grants", move |db| Ok(db.execute(sql, params![owner, version, now(), for_millis])? == 1)).await
    }

    async fn renew_grant(&self, version: &str, new: StoredGrant) -> Result<()> {
        let version = version.to_owned();
        let sql =
            "UPDATE grants SET version = ?, scopes = ?, sealed = ?, locked_until = 0 WHERE owner = ? AND version = ?";
        // As a deletion, which goes through on a full disk: the old token no longer works.
        self.delete("grants", move |db| {
            db.execute(sql, params![new.version, new.scopes, new.sealed, new.owner, version]).map(drop)
        })
        .await
    }

    async fn note_use_of_grant(&self, grant: &StoredGrant) -> Result<()> {
        let (owner, server) = (grant.owner.clone(), grant.server.clone());
        let sql = "UPDATE grants SET used_at = ? WHERE owner = ? AND server = ?";
        self.delete("grants", move |db| db.execute(sql, params![now(), owner, server]).map(drop)).await
    }

    async fn delete_grants(&self, owner: &str, version: Option<&str>) -> Result<usize> {
        let (owner, version) = (owner.to_owned(), version.map(str::to_owned));
        let sql = "DELETE FROM grants WHERE owner = ? AND version = coalesce(?, version)";
        self.erase("delete", move |db| db.execute(sql, params![owner, version])).await
    }

    async fn sweep_grants(&self, before: Millis) -> Result<usize> {
        let is_due = move |db: &super::database::Database| {
            Ok(db.integer("SELECT 1 FROM grants WHERE used_at < ? LIMIT 1", [before])?.is_some())
        };
        if !self.read("sweep", is_due).await? {
            return Ok(0);
        }
        let sql = "DELETE FROM grants WHERE rowid IN (SELECT rowid FROM grants WHERE used_at < ? LIMIT ?)";
        self.erase("sweep", move |db| db.execute(sql, [before, STEP_ROWS])).await
    }

    async fn registration(&self, id: &str) -> Result<Option<Vec<u8>>> {
        let (id, sql) = (id.to_owned(), "SELECT sealed FROM registrations WHERE id = ?");
        self.read("grants", move |db| Ok(db.all(sql, [id], |row| Ok(row.get(0)?))?.pop())).await
    }

    async fn add_registration(&self, id: &str, sealed: Vec<u8>, expires_at: Millis) -> Result<()> {
        let id = id.to_owned();
        self.add("grants", sealed.len(), move |db| {
            db.execute("DELETE FROM registrations WHERE expires_at < ?", [now()])?;
            let sql = "INSERT INTO registrations VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
            db.execute(sql, params![id, expires_at, sealed]).map(drop)
        })
        .await
    }

    async fn delete_registration(&self, id: &str) -> Result<()> {
        let id = id.to_owned();
        self.delete("grants", move |db| db.execute("DELETE FROM registrations WHERE id = ?", [&id]).map(drop)).await
    }
}
