//! Ratings of messages, and where each message came from.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::select::{Row, Select};
use super::{HookEvent, Result, Store, decode};
use crate::clock::Millis;
use crate::thread::{RunRecord, Thread};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Rating {
    Up,
    Down,
}

impl Rating {
    pub(super) fn name(self) -> &'static str {
        ["up", "down"][self as usize]
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Feedback {
    pub message: String,
    /// Empty if it is not known.
    pub run: String,
    pub trace_id: Option<String>,
    /// `None` for a message that is not rated.
    pub rating: Option<Rating>,
    pub comment: Option<String>,
    /// Of the first rating, and of the latest.
    pub created_at: Millis,
    pub updated_at: Millis,
}

#[async_trait]
pub trait Ratings: Send + Sync {
    /// Feedback without a rating is removed. False if the thread has gone.
    async fn set_feedback(&self, thread: &Thread, feedback: Feedback, events: Vec<HookEvent>) -> Result<bool>;
}

pub struct MessageDetails {
    pub place: i64,
    pub created_at: Option<Millis>,
    pub superseded_at: Option<Millis>,
    pub feedback: Feedback,
}

#[derive(Clone, Debug, Default)]
pub struct FeedbackQuery {
    pub caller: Option<String>,
    pub agents: Option<Vec<String>>,
    pub thread: Option<String>,
    pub rating: Option<Rating>,
    pub from: Option<Millis>,
    /// The [`StoredFeedback::place`] of the last on the page before.
    pub before: Option<(Millis, i64, String)>,
    pub limit: u32,
}

#[derive(Default)]
pub struct StoredFeedback {
    number: i64,
    pub thread: String,
    pub caller: String,
    pub agent: String,
    pub feedback: Feedback,
}

impl StoredFeedback {
    pub fn place(&self) -> (Millis, i64, String) {
        (self.feedback.updated_at, self.number, self.feedback.message.clone())
    }
}

const COLUMNS: &str = "f.trace_id, f.rating, f.comment, f.created_at, f.updated_at";

pub(super) const SET: &str = "INSERT INTO feedback
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, (SELECT started_at FROM runs WHERE thread = $1 AND id = $3))
    ON CONFLICT (thread, message, run) DO UPDATE SET rating = $5, updated_at = $7, comment = $8";

pub(super) const REMOVE: &str = "DELETE FROM feedback WHERE thread = $1 AND message = $2 AND run = $3";

/// Newest first.
pub async fn feedback(store: &dyn Store, query: FeedbackQuery) -> Result<Vec<StoredFeedback>> {
    let (time, number, message) = query.before.unwrap_or((Millis::MAX, 0, String::new()));
    let has_one_owner = query.thread.is_some() || query.caller.is_some();
    let tables = if has_one_owner { "threads t CROSS JOIN feedback f" } else { "feedback f CROSS JOIN threads t" };
    let select = Select::new(&format!(
        "SELECT f.message, f.run, {COLUMNS}, t.number, t.id, t.owner, t.agent
         FROM {tables} WHERE t.number = f.thread AND t.deleting_since IS NULL"
    ));
    let select = select
        .then(
            "AND (f.updated_at, f.thread, f.message) < (?, ?, ?)",
            [time.into(), number.into(), message.as_str().into()],
        )
        .and("f.updated_at >= ?", query.from)
        .and("f.rating = ?", query.rating.map(Rating::name))
        .and("t.id = ?", query.thread.as_deref())
        .and("t.owner = ?", query.caller.as_deref())
        .and_among("t.agent", query.agents.as_deref())
        .then("ORDER BY f.updated_at DESC, f.thread DESC, f.message DESC LIMIT ?", [i64::from(query.limit).into()]);
    let stored = |mut row: Row| {
        let (thread, caller, agent) = (row.text(8)?, row.text(9)?, row.text(10)?);
        Some(StoredFeedback { number: row.number(7)?, thread, caller, agent, feedback: read(&mut row) })
    };
    Ok(store.select("feedback", vec![select]).await?.into_iter().filter_map(stored).collect())
}

/// Of the messages at these places, both included.
pub async fn message_details(
    store: &dyn Store,
    thread: &Thread,
    places: (i64, i64),
    with_superseded: bool,
) -> Result<Vec<MessageDetails>> {
    let select = of_messages(thread, "m.created_at, m.superseded_at")
        .then("AND m.place BETWEEN ? AND ?", [places.0.into(), places.1.into()]);
    let select = if with_superseded { select } else { select.then("AND NOT m.superseded", []) };
    let details = |mut row: Row| {
        Some(MessageDetails {
            place: row.number(7)?,
            created_at: row.number(8),
            superseded_at: row.number(9),
            feedback: read(&mut row),
        })
    };
    Ok(store.select("read", vec![select]).await?.into_iter().filter_map(details).collect())
}

/// Of the thread's newest message with this id, whether or not it is rated or set aside.
pub async fn feedback_on(store: &dyn Store, thread: &Thread, message: &str) -> Result<Option<Feedback>> {
    let select = of_messages(thread, "(SELECT record FROM runs r WHERE r.thread = m.thread AND r.id = m.run)")
        .then("AND m.id = ? ORDER BY m.place DESC LIMIT 1", [message.into()]);
    Ok(store.select("read", vec![select]).await?.pop().map(|mut row| {
        let run = row.text(8).and_then(|record| decode::<RunRecord>(&record));
        Feedback { trace_id: run.and_then(|run| run.trace_id), ..read(&mut row) }
    }))
}

fn of_messages(thread: &Thread, last_column: &str) -> Select {
    let select = Select::new(&format!(
        "SELECT m.id, m.run, {COLUMNS}, m.place, {last_column} FROM messages m
         LEFT JOIN feedback f ON f.thread = m.thread AND f.message = m.id AND f.run = coalesce(m.run, '')"
    ));
    let names = [thread.id.as_str().into(), thread.uuid.as_str().into()];
    select.then("WHERE m.thread = (SELECT number FROM threads WHERE id = ? AND uuid = ?)", names)
}

fn read(row: &mut Row) -> Feedback {
    Feedback {
        message: row.text(0).unwrap_or_default(),
        run: row.text(1).unwrap_or_default(),
        trace_id: row.text(2),
        rating: row.text(3).and_then(|name| serde_json::from_value(name.into()).ok()),
        comment: row.text(4),
        created_at: row.number(5).unwrap_or_default(),
        updated_at: row.number(6).unwrap_or_default(),
    }
}
