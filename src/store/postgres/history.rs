use async_trait::async_trait;
use futures_util::future::try_join_all;
use tokio_postgres::types::{ToSql, Type};

use super::Postgres;
use super::client::{Client, Params, query};
use super::outbox::add_hook_events;
use super::pools::Lane;
use super::queue::lock_thread;
use super::sql::{escape, unescape};
use crate::store::feedback::{REMOVE, SET};
use crate::store::select::{Cell, Row, Searches, Select};
use crate::store::{Feedback, HookEvent, Rating, Ratings, Result};
use crate::thread::Thread;

#[async_trait]
impl Searches for Postgres {
    async fn select(&self, name: &'static str, selects: Vec<Select>) -> Result<Vec<Row>> {
        // They go out together, and so share their round trips.
        let work =
            |client: Client| async move { try_join_all(selects.iter().map(|select| rows(&client, select))).await };
        Ok(self.pools.run(Lane::Requests, name, work).await?.into_iter().flatten().collect())
    }

    fn is_leased(&self) -> String {
        "EXISTS (SELECT FROM leases WHERE thread = t.number AND expires_at > clock_timestamp())".to_owned()
    }
}

async fn rows(client: &Client, select: &Select) -> Result<Vec<Row>> {
    let value = |cell: &Cell| -> Box<dyn ToSql + Send + Sync> {
        match cell {
            Cell::Null => Box::new(None::<String>),
            Cell::Number(number) => Box::new(*number),
            Cell::Text(text) => Box::new(escape(text).into_owned()),
        }
    };
    let values: Vec<_> = select.values.iter().map(value).collect();
    let params: Vec<&(dyn ToSql + Sync)> = values.iter().map(|value| &**value as _).collect();
    let read = |row: &tokio_postgres::Row| {
        let cells = row.columns().iter().enumerate().map(|(at, column)| match *column.type_() {
            Type::INT8 => Ok(row.try_get::<_, Option<i64>>(at)?.map_or(Cell::Null, Cell::Number)),
            _ => Ok(row.try_get::<_, Option<&str>>(at)?.map_or(Cell::Null, |text| Cell::Text(unescape(text)))),
        });
        cells.collect::<Result<_>>().map(Row)
    };
    query(client, &select.sql, &params).await?.iter().map(read).collect()
}

#[async_trait]
impl Ratings for Postgres {
    async fn set_feedback(&self, thread: &Thread, feedback: Feedback, events: Vec<HookEvent>) -> Result<bool> {
        let work = |mut client: Client| async move {
            let db = client.transaction().await?;
            let Some(number) = lock_thread(&db, thread).await? else { return Ok(false) };
            let Feedback { message, run, trace_id, rating, comment, created_at, updated_at } = &feedback;
            let rating = &rating.map(Rating::name);
            let (message, run, comment) = (escape(message), escape(run), comment.as_deref().map(escape));
            let all: Params<'_> = &[&number, &message, &run, trace_id, rating, created_at, updated_at, &comment];
            let (sql, values) = if rating.is_some() { (SET, all) } else { (REMOVE, &all[..3]) };
            query(&db, sql, values).await?;
            add_hook_events(&db, number, &events).await?;
            db.commit().await.map(|()| true)
        };
        self.pools.run(Lane::Commits, "feedback", work).await
    }
}
