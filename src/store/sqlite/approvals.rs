use std::slice;

use async_trait::async_trait;
use rusqlite::{Params, params};

use super::database::{Database, optional_text, text};
use super::{Sqlite, id_and_uuid, ledger, outbox, queue};
use crate::clock::now;
use crate::store::approvals::*;
use crate::store::{Effects, Result};
use crate::thread::Thread;

#[async_trait]
impl Approvals for Sqlite {
    async fn approvals(&self, query: ApprovalQuery) -> Result<Vec<StoredApproval>> {
        const PAGE: &str = "(requested_at, approvals.id) > (?1, ?2) ORDER BY requested_at, approvals.id LIMIT ?3";
        self.read("approvals", move |db| match query {
            ApprovalQuery::Id(id) => approvals_where(db, "approvals.id = ?", [id]),
            ApprovalQuery::Answerable { caller, permissions, after, limit } => {
                let condition = format!(
                    "decision IS NULL AND permission IN (SELECT value FROM json_each(?4)) AND owner != ?5
                     AND +expires_at > ?6 AND {PAGE}"
                );
                let permissions = serde_json::json!(permissions).to_string();
                approvals_where(db, &condition, params![after.0, after.1, limit, permissions, caller, now()])
            }
            ApprovalQuery::Expired { limit } => {
                approvals_where(db, "decision IS NULL AND expires_at <= ? LIMIT ?", params![now(), limit])
            }
            ApprovalQuery::OfThread { id, after, limit } => {
                let condition = format!("thread = (SELECT number FROM threads WHERE id = ?4) AND {PAGE}");
                approvals_where(db, &condition, params![after.0, after.1, limit, id])
            }
        })
        .await
    }

    async fn sequel_of(&self, id: &str) -> Result<Option<String>> {
        let (sql, id) = ("SELECT sequel FROM approvals WHERE id = ?", id.to_owned());
        self.read("approvals", move |db| Ok(db.first(sql, [id], |row| optional_text(row, 0))?.flatten())).await
    }

    async fn close_approval(&self, thread: &Thread, closing: Closing) -> Result<bool> {
        let (id, uuid) = id_and_uuid(thread);
        self.add("approvals", closing.run.record.len(), move |db| {
            let Some(number) = queue::number_unless_deleted(db, &id, &uuid)? else { return Ok(false) };
            if !close_approval(db, number, &closing.id, closing.decision)? {
                return Ok(false);
            }
            queue::add_to_queue(db, number, &closing.run, None)?;
            outbox::add_hook_events(db, number, &closing.hook_events)?;
            ledger::record(db, slice::from_ref(&closing.audit)).map(|()| true)
        })
        .await
    }
}

/// All but [`Effects::dequeued`], which has to come before anything is written.
pub(super) fn write_effects(db: &Database, number: i64, effects: &Effects) -> Result<()> {
    for NewApproval { id, permission, requested_at, expires_at, request, sequel } in &effects.requested {
        let sql = "INSERT INTO approvals VALUES (?, ?, ?, ?, ?, NULL, ?, ?) ON CONFLICT DO NOTHING";
        db.execute(sql, params![id, number, permission, requested_at, expires_at, request, sequel])?;
    }
    for id in &effects.withdrawn {
        close_approval(db, number, id, "withdrawn")?;
    }
    outbox::add_hook_events(db, number, &effects.hook_events)
}

fn close_approval(db: &Database, number: i64, id: &str, decision: &str) -> Result<bool> {
    let sql = "UPDATE approvals SET decision = ?, sequel = NULL WHERE id = ? AND thread = ? AND decision IS NULL";
    Ok(db.execute(sql, params![decision, id, number])? > 0)
}

fn approvals_where(db: &Database, condition: &str, params: impl Params) -> Result<Vec<StoredApproval>> {
    db.all(&format!("{SELECT} AND {condition}"), params, |row| {
        Ok(StoredApproval {
            id: text(row, 0)?.into(),
            permission: text(row, 1)?.into(),
            requested_at: row.get(2)?,
            expires_at: row.get(3)?,
            request: text(row, 4)?.into(),
            decision: optional_text(row, 5)?,
            thread: text(row, 6)?.into(),
            owner: text(row, 7)?.into(),
            agent: text(row, 8)?.into(),
        })
    })
}
