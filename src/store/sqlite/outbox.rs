use async_trait::async_trait;
use rusqlite::{Row, params};

use super::Sqlite;
use super::database::{Database, text};
use crate::clock::{Millis, now};
use crate::store::{DueEvent, HookEvent, Outbox, Result, STEP_ROWS};

const ONE: &str = "thread = ?1 AND id = ?2 AND hook = ?3";

/// An event's values for [`ONE`].
type Key = (i64, String, String);

#[async_trait]
impl Outbox for Sqlite {
    /// No other process has this store, and a hook's rounds do not overlap, so nothing need be put off.
    async fn take_due_events(&self, hook: &str, limit: u32, _until: Millis) -> Result<Vec<DueEvent>> {
        let hook = hook.to_owned();
        let sql = "SELECT thread, id, at, body, tries + 1 FROM hook_events INDEXED BY hook_events_due
                   WHERE hook = ? AND due_at <= ? ORDER BY due_at LIMIT ?";
        self.read("hooks", move |db| {
            db.all(sql, params![hook, now(), limit], |row| {
                let (id, body) = (text(row, 1)?.into(), text(row, 3)?.into());
                let event = HookEvent { id, hook: hook.clone(), at: row.get(2)?, body };
                Ok(DueEvent { thread: row.get(0)?, event, tries: row.get(4)? })
            })
        })
        .await
    }

    async fn settle_events(&self, events: Vec<(DueEvent, Option<Millis>)>) -> Result<()> {
        self.delete("hooks", move |db| {
            for (DueEvent { thread, event, tries }, due_at) in &events {
                match due_at {
                    Some(due_at) => db.execute(
                        &format!("UPDATE hook_events SET due_at = ?4, tries = ?5 WHERE {ONE}"),
                        params![thread, event.id, event.hook, due_at, tries],
                    ),
                    None => db.execute(
                        &format!("DELETE FROM hook_events WHERE {ONE}"),
                        params![thread, event.id, event.hook],
                    ),
                }?;
            }
            Ok(())
        })
        .await
    }

    async fn drop_events_of(&self, caller: &str) -> Result<()> {
        let (sql, caller) = ("SELECT thread, id, hook FROM hook_events WHERE caller = ?", caller.to_owned());
        drop_events(self, &self.read("delete", move |db| db.all(sql, [caller], key)).await?).await
    }

    async fn trim_outbox(&self, before: Millis, most: i64) -> Result<(usize, i64)> {
        let sql = "SELECT thread, id, hook FROM (
                       SELECT thread, id, hook, at, row_number() OVER (PARTITION BY hook ORDER BY at DESC) AS nth
                       FROM hook_events
                   ) WHERE at < ? OR nth > ? LIMIT ?";
        let finding = self.read("sweep", move |db| {
            let excess = db.all(sql, [before, most, 10 * STEP_ROWS], key)?;
            Ok((excess, db.integer("SELECT count(*) FROM hook_events", [])?.unwrap_or_default()))
        });
        let (excess, count) = finding.await?;
        drop_events(self, &excess).await?;
        Ok((excess.len(), count - excess.len() as i64))
    }

    async fn cut_off_threads(&self) -> Result<Vec<String>> {
        let sql = "SELECT id FROM threads WHERE lease IS NOT NULL AND lease_process != ? AND status != 'running'";
        self.read("sweep", move |db| db.all(sql, [db.process], |row| Ok(text(row, 0)?.into()))).await
    }
}

async fn drop_events(store: &Sqlite, keys: &[Key]) -> Result<()> {
    for step in keys.chunks(STEP_ROWS as usize).map(<[_]>::to_vec) {
        let sql = format!("DELETE FROM hook_events WHERE {ONE}");
        let delete = move |db: &Database| {
            step.iter().try_for_each(|key| db.execute(&sql, params![key.0, key.1, key.2]).map(drop))
        };
        store.delete("sweep", delete).await?;
    }
    Ok(())
}

fn key(row: &Row<'_>) -> Result<Key> {
    Ok((row.get(0)?, row.get(1)?, row.get(2)?))
}

pub(super) fn add_hook_events(db: &Database, number: i64, events: &[HookEvent]) -> Result<()> {
    let sql = "INSERT INTO hook_events SELECT ?1, ?2, ?3, ?4, ?4, 0, ?5, owner FROM threads WHERE number = ?1
               ON CONFLICT DO NOTHING";
    events.iter().try_for_each(|it| db.execute(sql, params![number, it.id, it.hook, it.at, it.body]).map(drop))
}
