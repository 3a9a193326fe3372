//! What a commit writes besides the thread's row, its lease and the run's record.

use std::collections::HashSet;

use futures_util::future::{try_join, try_join_all};

use super::client::{Transaction, query};
use super::sql::escape;
use super::statement::{Statement, values};
use super::{approvals, ledger};
use crate::clock::now;
use crate::store::write::RESTORE_ORIGINS;
use crate::store::{Charge, EncodedCall, EncodedState, MAX_SUPERSEDED, Result, Write};

pub(super) struct Contents<'a> {
    pub(super) write: &'a Write,
    pub(super) charges: &'a [Charge],
    /// A commit that the run did not hear of may have stored some of the messages.
    pub(super) may_repeat: bool,
}

impl<'a> Contents<'a> {
    /// Most commits add only messages and a charge, which fit in the statement that changes the thread.
    pub(super) fn fit(&self) -> bool {
        self.write.only_appends() && self.charges.len() <= 1 && !self.may_repeat
    }

    pub(super) fn add_if_they_fit(&self, statement: Statement<'a>) -> Statement<'a> {
        if !self.fit() {
            return statement;
        }
        self.charges.iter().fold(with_messages(statement, self.write), ledger::with_charge)
    }

    pub(super) async fn write_unless_they_fit(&self, db: &Transaction<'_>, number: i64) -> Result<()> {
        if self.fit() {
            return Ok(());
        }
        if self.may_repeat {
            remove_messages(db, number, self.write.append.iter().map(|message| &message.id)).await?;
        }
        let charging = try_join_all(self.charges.iter().map(|charge| ledger::charge(db, charge)));
        try_join(write_each(db, number, self.write), charging).await.map(drop)
    }
}

fn with_messages<'a>(statement: Statement<'a>, write: &'a Write) -> Statement<'a> {
    let (ids, bodies): (Vec<_>, Vec<_>) = write.append.iter().map(|m| (escape(&m.id), m.body.as_str())).unzip();
    let (run, at) = write.origin();
    let part = "appended AS (
        INSERT INTO messages (thread, id, body, run, created_at) SELECT (SELECT number FROM allowed), id, body, $3, $4
        FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS added (id, body, n)
        WHERE EXISTS (SELECT FROM allowed) ORDER BY n
    )";
    statement.with(part, values![ids, bodies, run.map(escape), at])
}

pub(super) async fn write_calls(db: &Transaction<'_>, number: i64, calls: &[EncodedCall]) -> Result<()> {
    if calls.is_empty() {
        return Ok(());
    }
    let sql = "INSERT INTO calls SELECT $1, * FROM unnest($2::text[], $3::text[], $4::boolean[], $5::text[])
               ON CONFLICT (thread, run, id) DO UPDATE SET is_needed = excluded.is_needed, record = excluded.record";
    let (runs, ids): (Vec<_>, Vec<_>) = calls.iter().map(|call| (escape(&call.run), escape(&call.id))).unzip();
    let (needed, records): (Vec<_>, Vec<_>) = calls.iter().map(|call| (call.is_needed, &call.record)).unzip();
    query(db, sql, &[&number, &runs, &ids, &needed, &records]).await.map(drop)
}

async fn write_state(db: &Transaction<'_>, number: i64, state: &EncodedState) -> Result<()> {
    let sql = "WITH state AS (
                   INSERT INTO states VALUES ($1, $2, $3)
                   ON CONFLICT (thread) DO UPDATE SET body = excluded.body, size_in_pieces = excluded.size_in_pieces
               ), unused AS (DELETE FROM state_pieces WHERE thread = $1 AND digest != ALL($4))
               SELECT digest FROM state_pieces WHERE thread = $1";
    let ((body, size_in_pieces), digests) = (state.row(), Vec::from_iter(state.pieces().map(|(digest, _)| digest)));
    let stored = query(db, sql, &[&number, &body, &size_in_pieces, &digests]).await?;
    let stored: HashSet<&str> = stored.iter().filter_map(|row| row.try_get(0).ok()).collect();
    let (digests, pieces): (Vec<_>, Vec<_>) = state.pieces().filter(|(digest, _)| !stored.contains(digest)).unzip();
    if !pieces.is_empty() {
        let sql = "INSERT INTO state_pieces SELECT $1, * FROM unnest($2::text[], $3::bytea[])";
        query(db, sql, &[&number, &digests, &pieces]).await?;
    }
    Ok(())
}

async fn write_each(db: &Transaction<'_>, number: i64, write: &Write) -> Result<()> {
    write_calls(db, number, &write.calls).await?;
    if let Some(state) = &write.state {
        write_state(db, number, state).await?;
    }
    if let Some(place) = &write.supersede_from {
        let sql = "UPDATE messages SET superseded = true, superseded_at = $3
                   WHERE thread = $1 AND place >= $2 AND NOT superseded";
        query(db, sql, &[&number, place, &now()]).await?;
        let sql = "DELETE FROM messages WHERE thread = $1 AND superseded AND place <= (
                       SELECT max(place) FROM (
                           SELECT place, sum(octet_length(body)) OVER newer AS bytes, count(*) OVER newer AS count
                           FROM messages WHERE thread = $1 AND superseded WINDOW newer AS (ORDER BY place DESC)
                       ) AS set_aside WHERE bytes > $2 OR count > $3
                   )";
        query(db, sql, &[&number, &(write.superseded_limit as i64), &(MAX_SUPERSEDED as i64)]).await?;
    }
    remove_messages(db, number, write.remove.iter()).await?;
    for message in &write.revise {
        let sql = "UPDATE messages SET body = $3 WHERE thread = $1 AND id = $2 AND NOT superseded";
        query(db, sql, &[&number, &escape(&message.id), &message.body]).await?;
    }
    if !write.append.is_empty() {
        with_messages(Statement::allowed(Some(number)), write).run(db).await?;
    }
    if write.restores {
        query(db, RESTORE_ORIGINS, &[&number, &write.origin().0.map(escape)]).await?;
    }
    if !write.files.is_empty() {
        let sql = "INSERT INTO thread_files SELECT $1, unnest($2::text[]) ON CONFLICT DO NOTHING";
        query(db, sql, &[&number, &write.files]).await?;
    }
    approvals::write_effects(db, number, &write.effects).await?;
    ledger::record(db, &write.audit).await
}

pub(super) async fn remove_messages(
    db: &Transaction<'_>,
    number: i64,
    ids: impl Iterator<Item = &String>,
) -> Result<()> {
    let ids: Vec<_> = ids.map(|id| escape(id)).collect();
    if !ids.is_empty() {
        query(db, "DELETE FROM messages WHERE thread = $1 AND id = ANY($2) AND NOT superseded", &[&number, &ids])
            .await?;
    }
    Ok(())
}
