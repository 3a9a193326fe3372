use async_trait::async_trait;
use rusqlite::types::{Value, ValueRef};
use rusqlite::{params, params_from_iter};

use super::writer::Purpose;
use super::{Sqlite, id_and_uuid, outbox, queue};
use crate::store::feedback::{REMOVE, SET};
use crate::store::select::{Cell, Row, Searches, Select};
use crate::store::{Feedback, HookEvent, Rating, Ratings, Result};
use crate::thread::Thread;

#[async_trait]
impl Searches for Sqlite {
    async fn select(&self, name: &'static str, selects: Vec<Select>) -> Result<Vec<Row>> {
        let value = |cell| match cell {
            Cell::Null => Value::Null,
            Cell::Number(number) => Value::Integer(number),
            Cell::Text(text) => Value::Text(text),
        };
        let read = |row: &rusqlite::Row<'_>| {
            let cells = (0..row.as_ref().column_count()).map(|column| match row.get_ref(column)? {
                ValueRef::Integer(number) => Ok(Cell::Number(number)),
                ValueRef::Text(text) => Ok(Cell::Text(String::from_utf8_lossy(text).into_owned())),
                _ => Ok(Cell::Null),
            });
            cells.collect::<Result<_>>().map(Row)
        };
        self.read(name, move |db| {
            let mut rows = Vec::new();
            for Select { sql, values } in selects {
                rows.extend(db.all(&numbered(&sql), params_from_iter(values.into_iter().map(value)), read)?);
            }
            Ok(rows)
        })
        .await
    }

    fn is_leased(&self) -> String {
        format!("(t.lease IS NOT NULL AND t.lease_process = {})", self.process)
    }
}

#[async_trait]
impl Ratings for Sqlite {
    async fn set_feedback(&self, thread: &Thread, feedback: Feedback, events: Vec<HookEvent>) -> Result<bool> {
        let (id, uuid) = id_and_uuid(thread);
        let purpose = if feedback.rating.is_some() { Purpose::Add } else { Purpose::Delete };
        let write = self.connections.write(purpose, move |db| {
            let Some(number) = queue::number_unless_deleted(db, &id, &uuid)? else { return Ok(false) };
            let Feedback { message, run, trace_id, rating, comment, created_at, updated_at } = &feedback;
            let rating = &rating.map(Rating::name);
            let all = params![number, message, run, trace_id, rating, created_at, updated_at, comment];
            let (sql, values) = if rating.is_some() { (SET, all) } else { (REMOVE, &all[..3]) };
            db.execute(&numbered(sql), values)?;
            outbox::add_hook_events(db, number, &events).map(|()| true)
        });
        self.latency.measure("feedback", write).await
    }
}

/// To SQLite, `$1` is a name.
fn numbered(sql: &str) -> String {
    sql.replace('$', "?")
}
