use std::collections::HashMap;

use async_trait::async_trait;
use tokio_postgres::Row;

use super::client::{Client, Params, query};
use super::pools::{Lane, put_back};
use super::sql::{escape, unescape};
use super::{Postgres, ledger};
use crate::clock::Millis;
use crate::store::{File, FileQuota, FileSummary, Files, Put, Result};

#[async_trait]
impl Files for Postgres {
    async fn put_file(&self, file: File, quota: FileQuota, asked_at: Millis) -> Result<Put> {
        let work = |mut client: Client| async move {
            let db = client.transaction().await?;
            if ledger::is_erased(&db, &file.owner, asked_at).await? {
                return Ok(Put::Erased);
            }
            let owner = escape(&file.owner);
            for account in quota.accounts(&owner) {
                // The lock makes one account's uploads take turns.
                query(&db, "SELECT pg_advisory_xact_lock(hashtextextended($1, 2))", &[&account]).await?;
                let held =
                    query(&db, "SELECT files, bytes FROM file_totals WHERE caller = $1", &[&account]).await?.pop();
                let held = held.map(|row| Result::Ok((row.try_get(0)?, row.try_get(1)?))).transpose()?;
                let put = Put::within(quota.bytes, file.body.len(), held.unwrap_or_default());
                if put != Put::Stored {
                    return Ok(put);
                }
            }
            let sql = "INSERT INTO files VALUES ($1, $2, $3, $4, $5, length($6::bytea), $6, $7)";
            let (name, mime_type) = (file.name.as_deref().map(escape), escape(&file.mime_type));
            let params: Params<'_> =
                &[&file.id, &owner, &name, &mime_type, &file.created_at, &&file.body[..], &quota.origin()];
            query(&db, sql, params).await?;
            db.commit().await?;
            put_back(client, file.body.len());
            Ok(Put::Stored)
        };
        self.pools.run(Lane::Requests, "upload", work).await
    }

    async fn file(&self, id: &str, owner: &str) -> Result<Option<File>> {
        let sql = "SELECT name, mime_type, created_at, body FROM files WHERE id = $1 AND caller = $2";
        let work = |client: Client| async move {
            let Some(row) = query(&client, sql, &[&escape(id), &escape(owner)]).await?.pop() else { return Ok(None) };
            let file = File {
                id: id.to_owned(),
                owner: owner.to_owned(),
                name: row.try_get::<_, Option<&str>>(0)?.map(unescape),
                mime_type: unescape(row.try_get(1)?),
                created_at: row.try_get(2)?,
                body: row.try_get::<_, Vec<u8>>(3)?.into(),
            };
            put_back(client, file.body.len());
            Ok(Some(file))
        };
        self.pools.run(Lane::Requests, "download", work).await
    }

    async fn files(&self, owner: &str, after: &str, limit: u32) -> Result<Vec<FileSummary>> {
        let sql = "SELECT id, name, mime_type, created_at, size FROM files WHERE caller = $1 AND id > $2 ORDER BY id LIMIT $3";
        let read = |row: &Row| {
            Ok(FileSummary {
                id: row.try_get(0)?,
                name: row.try_get::<_, Option<&str>>(1)?.map(unescape),
                mime_type: unescape(row.try_get(2)?),
                created_at: row.try_get(3)?,
                size: row.try_get::<_, i64>(4)? as usize,
            })
        };
        let params: Params<'_> = &[&escape(owner), &escape(after), &i64::from(limit)];
        self.pools.query(Lane::Requests, "list", sql, params).await?.iter().map(read).collect()
    }

    async fn delete_file(&self, id: &str, owner: &str) -> Result<bool> {
        let sql = "DELETE FROM files WHERE id = $1 AND caller = $2 RETURNING 1";
        Ok(!self.pools.query(Lane::Requests, "delete", sql, &[&escape(id), &escape(owner)]).await?.is_empty())
    }

    async fn file_sizes(&self, ids: Vec<String>, owner: &str) -> Result<HashMap<String, usize>> {
        let ids: Vec<_> = ids.iter().map(|id| escape(id)).collect();
        let sql = "SELECT id, size FROM files WHERE id = ANY($1) AND caller = $2";
        let rows = self.pools.query(Lane::Requests, "read", sql, &[&ids, &escape(owner)]).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get::<_, i64>(1)? as usize))).collect()
    }
}
