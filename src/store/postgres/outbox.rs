use async_trait::async_trait;
use tokio_postgres::Row;

use super::Postgres;
use super::client::{Params, Transaction, query};
use super::pools::Lane;
use super::sql::{escape, unescape};
use crate::clock::{Millis, now};
use crate::store::{DueEvent, HookEvent, Outbox, Result, STEP_ROWS};

#[async_trait]
impl Outbox for Postgres {
    async fn take_due_events(&self, hook: &str, limit: u32, until: Millis) -> Result<Vec<DueEvent>> {
        let sql = "WITH due AS MATERIALIZED (
                       SELECT thread, id FROM hook_events WHERE hook = $1 AND due_at <= $2
                       ORDER BY due_at LIMIT $3 FOR UPDATE SKIP LOCKED
                   )
                   UPDATE hook_events AS e SET due_at = $4, tries = tries + 1 FROM due
                   WHERE (e.thread, e.id, e.hook) = (due.thread, due.id, $1) RETURNING e.thread, e.id, at, body, tries";
        let read = |row: &Row| {
            let event =
                HookEvent { id: row.try_get(1)?, hook: hook.to_owned(), at: row.try_get(2)?, body: row.try_get(3)? };
            Ok(DueEvent { thread: row.try_get(0)?, event, tries: row.try_get(4)? })
        };
        let params: Params<'_> = &[&hook, &now(), &i64::from(limit), &until];
        self.pools.query(Lane::Requests, "hooks", sql, params).await?.iter().map(read).collect()
    }

    async fn settle_events(&self, events: Vec<(DueEvent, Option<Millis>)>) -> Result<()> {
        let sql = "WITH settled AS (
                       SELECT * FROM unnest($1::bigint[], $2::text[], $3::text[], $4::bigint[]) AS s (thread, id, hook, next)
                   ), removed AS (
                       DELETE FROM hook_events AS e USING settled AS s
                       WHERE (e.thread, e.id, e.hook) = (s.thread, s.id, s.hook) AND next IS NULL
                   )
                   UPDATE hook_events AS e SET due_at = next FROM settled AS s
                   WHERE (e.thread, e.id, e.hook) = (s.thread, s.id, s.hook) AND next IS NOT NULL";
        let (threads, times): (Vec<_>, Vec<_>) = events.iter().map(|(due, next)| (due.thread, *next)).unzip();
        let (ids, hooks): (Vec<_>, Vec<_>) = events.iter().map(|(due, _)| (&due.event.id, &due.event.hook)).unzip();
        self.pools.query(Lane::Requests, "hooks", sql, &[&threads, &ids, &hooks, &times]).await.map(drop)
    }

    async fn drop_events_of(&self, caller: &str) -> Result<()> {
        let sql = "DELETE FROM hook_events WHERE (thread, id, hook) IN (
                       SELECT thread, id, hook FROM hook_events WHERE caller = $1 LIMIT $2
                   ) RETURNING 1";
        let params: Params<'_> = &[&escape(caller), &STEP_ROWS];
        while !self.pools.query(Lane::Requests, "delete", sql, params).await?.is_empty() {}
        Ok(())
    }

    async fn trim_outbox(&self, before: Millis, most: i64) -> Result<(usize, i64)> {
        let sql = "WITH dropped AS (
                       DELETE FROM hook_events WHERE (thread, id, hook) IN (
                           SELECT thread, id, hook FROM (
                               SELECT thread, id, hook, at, row_number() OVER (PARTITION BY hook ORDER BY at DESC) AS nth
                               FROM hook_events
                           ) AS numbered WHERE at < $1 OR nth > $2 LIMIT $3
                       ) RETURNING 1
                   )
                   SELECT (SELECT count(*) FROM dropped), (SELECT count(*) FROM hook_events)";
        let rows = self.pools.query(Lane::Requests, "sweep", sql, &[&before, &most, &(10 * STEP_ROWS)]).await?;
        let Some(row) = rows.first() else { return Ok((0, 0)) };
        let (dropped, count): (i64, i64) = (row.try_get(0)?, row.try_get(1)?);
        Ok((dropped as usize, count - dropped))
    }

    async fn cut_off_threads(&self) -> Result<Vec<String>> {
        let sql = "SELECT id FROM leases JOIN threads ON number = thread
                   WHERE expires_at < clock_timestamp() AND status != 'running'";
        let rows = self.pools.query(Lane::Requests, "sweep", sql, &[]).await?;
        rows.iter().map(|row| Ok(unescape(row.try_get(0)?))).collect()
    }
}

pub(super) async fn add_hook_events(db: &Transaction<'_>, number: i64, events: &[HookEvent]) -> Result<()> {
    for HookEvent { id, hook, at, body } in events {
        let sql = "INSERT INTO hook_events SELECT number, $2, $3, $4, $4, 0, $5, owner FROM threads WHERE number = $1
                   ON CONFLICT DO NOTHING";
        query(db, sql, &[&number, id, hook, at, body]).await?;
    }
    Ok(())
}
