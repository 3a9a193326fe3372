use std::collections::HashMap;

use async_trait::async_trait;
use rusqlite::params;

use super::database::{optional_text, text};
use super::{Sqlite, ledger};
use crate::clock::Millis;
use crate::store::{File, FileQuota, FileSummary, Files, Put, Result};

#[async_trait]
impl Files for Sqlite {
    async fn put_file(&self, file: File, quota: FileQuota, asked_at: Millis) -> Result<Put> {
        self.add("upload", file.body.len(), move |db| {
            if ledger::is_erased(db, &file.owner, asked_at)? {
                return Ok(Put::Erased);
            }
            for account in quota.accounts(&file.owner) {
                let sql = "SELECT files, bytes FROM file_totals WHERE caller = ?";
                let held = db.first(sql, [account], |row| Ok((row.get(0)?, row.get(1)?)))?;
                let put = Put::within(quota.bytes, file.body.len(), held.unwrap_or_default());
                if put != Put::Stored {
                    return Ok(put);
                }
            }
            db.execute(
                "INSERT INTO files VALUES (?1, ?2, ?3, ?4, ?5, length(?6), ?6, ?7)",
                params![
                    file.id,
                    file.owner,
                    file.name,
                    file.mime_type,
                    file.created_at,
                    &file.body[..],
                    quota.origin()
                ],
            )?;
            Ok(Put::Stored)
        })
        .await
    }

    async fn file(&self, id: &str, owner: &str) -> Result<Option<File>> {
        let (id, owner) = (id.to_owned(), owner.to_owned());
        let sql = "SELECT name, mime_type, created_at, body FROM files WHERE id = ? AND caller = ?";
        self.read("download", move |db| {
            db.first(sql, [&id, &owner], |row| {
                Ok(File {
                    id: id.clone(),
                    owner: owner.clone(),
                    name: optional_text(row, 0)?,
                    mime_type: text(row, 1)?.into(),
                    created_at: row.get(2)?,
                    body: row.get::<_, Vec<u8>>(3)?.into(),
                })
            })
        })
        .await
    }

    async fn files(&self, owner: &str, after: &str, limit: u32) -> Result<Vec<FileSummary>> {
        let (owner, after) = (owner.to_owned(), after.to_owned());
        let sql = "SELECT id, name, mime_type, created_at, size FROM files INDEXED BY files_by_owner
                   WHERE caller = ? AND id > ? ORDER BY id LIMIT ?";
        self.read("list", move |db| {
            db.all(sql, params![owner, after, limit], |row| {
                Ok(FileSummary {
                    id: text(row, 0)?.into(),
                    name: optional_text(row, 1)?,
                    mime_type: text(row, 2)?.into(),
                    created_at: row.get(3)?,
                    size: row.get::<_, i64>(4)? as usize,
                })
            })
        })
        .await
    }

    async fn delete_file(&self, id: &str, owner: &str) -> Result<bool> {
        let (id, owner) = (id.to_owned(), owner.to_owned());
        let sql = "DELETE FROM files WHERE id = ? AND caller = ?";
        self.erase("delete", move |db| Ok(db.execute(sql, [&id, &owner])? > 0)).await
    }

    async fn file_sizes(&self, ids: Vec<String>, owner: &str) -> Result<HashMap<String, usize>> {
        let owner = owner.to_owned();
        self.read("read", move |db| {
            let mut sizes = HashMap::new();
            for id in ids {
                let size = db.integer("SELECT size FROM files WHERE id = ? AND caller = ?", [&id, &owner])?;
                sizes.extend(size.map(|size| (id, size as usize)));
            }
            Ok(sizes)
        })
        .await
    }
}
