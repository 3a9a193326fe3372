//! Finds runs, newest first.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::select::{Row, Select};
use super::{Charge, Rating, Result, Store, decode};
use crate::clock::Millis;

/// In the place of an outcome, for a run that is under way or was lost.
pub(super) const UNFINISHED: &str = "unfinished";

/// The runs of a caller with no more threads than this are found through those, and any other's through the time.
const FEW_THREADS: i64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RunOutcome {
    Success,
    Interrupt,
    Cancelled,
    Error,
    Running,
}

impl RunOutcome {
    pub fn name(self) -> &'static str {
        ["success", "interrupt", "cancelled", "error", "running"][self as usize]
    }
}

#[derive(Clone, Debug, Default)]
pub struct RunQuery {
    pub caller: Option<String>,
    pub agents: Option<Vec<String>>,
    pub thread: Option<String>,
    /// The run's, within `thread`.
    pub id: Option<String>,
    pub outcome: Option<RunOutcome>,
    /// Only runs of which a message is so rated.
    pub rating: Option<Rating>,
    pub from: Option<Millis>,
    pub least_duration: Option<i64>,
    /// The [`StoredRun::place`] of the last run on the page before.
    pub before: Option<(Millis, i64)>,
    pub limit: u32,
}

pub struct StoredRun {
    /// Its start, and the store's number for its thread.
    pub place: (Millis, i64),
    pub thread: String,
    pub caller: String,
    pub agent: String,
    pub is_running: bool,
    /// JSON, unless it is damaged.
    pub record: String,
    /// What the ledger has of a run that is under way or was lost. Otherwise empty.
    pub booked: Vec<Charge>,
}

pub async fn runs(store: &dyn Store, mut query: RunQuery) -> Result<Vec<StoredRun>> {
    let mut has_few_threads = query.thread.is_some();
    if let Some(caller) = query.caller.as_deref().filter(|_| !has_few_threads) {
        let (count, last_used) = latest_threads(store, caller).await?;
        has_few_threads = count < FEW_THREADS;
        query.before = Some(query.before.unwrap_or((Millis::MAX, 0)).min((last_used + 1, 0)));
    }
    let is_running = format!("(t.last_run = r.id AND (t.status = 'running' OR {}))", store.is_leased());
    let mut selects = Vec::new();
    if has_few_threads || query.rating.is_some() {
        // Adding nought, or the empty text, keeps the planner from walking the index of all runs.
        let (tables, time, thread) = match has_few_threads {
            true => ("threads t CROSS JOIN runs r", "r.started_at + 0", "r.thread"),
            false => ("feedback f CROSS JOIN runs r CROSS JOIN threads t", "f.run_started_at", "f.thread"),
        };
        let outcomes = Vec::from_iter(stored_outcomes(query.outcome).into_iter().map(str::to_owned));
        let select = start(tables, &is_running, &query, time)
            .and("t.owner = ?", query.caller.as_deref())
            .and_among("r.agent || ''", query.agents.as_deref())
            .and_among("r.outcome", Some(&outcomes));
        let run =
            if has_few_threads { "thread = r.thread AND run = r.id" } else { "thread = f.thread AND run = f.run" };
        let first_rated = format!("(SELECT min(message) FROM feedback WHERE {run} AND rating = ?)");
        let rating = query.rating.map(Rating::name);
        let select = match has_few_threads {
            true => select.and(&format!("{first_rated} IS NOT NULL"), rating),
            false => select
                .and("r.thread = f.thread AND r.id = f.run AND f.rating = ?", rating)
                .and(&format!("f.message = {first_rated}"), rating),
        };
        selects.push(
            select.then(&format!("ORDER BY {time} DESC, {thread} DESC LIMIT ?"), [i64::from(query.limit).into()]),
        );
    } else {
        // A plain comparison would have PostgreSQL take the caller for one with few threads, and read them all.
        let select = start("runs r CROSS JOIN threads t", &is_running, &query, "r.started_at")
            .and("coalesce(t.owner = ?, FALSE)", query.caller.as_deref());
        for agent in if let Some(agents) = query.agents.clone() { agents } else { agents_with_runs(store).await? } {
            selects.extend(stored_outcomes(query.outcome).into_iter().map(|outcome| {
                let rest = "AND r.agent = ? AND r.outcome = ? ORDER BY r.started_at DESC, r.thread DESC LIMIT ?";
                select.clone().then(rest, [agent.as_str().into(), outcome.into(), i64::from(query.limit).into()])
            }));
        }
    }
    let mut found: Vec<_> = store.select("runs", selects).await?.into_iter().filter_map(read).collect();
    found.sort_unstable_by_key(|run| Reverse(run.place));
    found.truncate(query.limit as usize);
    Ok(found)
}

fn start(tables: &str, is_running: &str, query: &RunQuery, time: &str) -> Select {
    // With `r.record`, SQLite would read the row of every run that it passes over in the index.
    let [record, booked] =
        ["record", "booked"].map(|column| format!("(SELECT {column} FROM runs WHERE thread = r.thread AND id = r.id)"));
    let select = Select::new(&format!(
        "SELECT r.started_at, r.thread, t.id, t.owner, r.agent, {record}, CASE WHEN {is_running} THEN r.thread END, {booked}
         FROM {tables} WHERE t.number = r.thread AND t.deleting_since IS NULL"
    ));
    let (before, thread) = query.before.unwrap_or((Millis::MAX, 0));
    let select = select
        .then(&format!("AND ({time}, r.thread) < (?, ?)"), [before.into(), thread.into()])
        .and(&format!("{time} >= ?"), query.from)
        .and("r.duration >= ?", query.least_duration)
        .and("t.id = ?", query.thread.as_deref())
        .and("r.id = ?", query.id.as_deref());
    match query.outcome {
        Some(RunOutcome::Running) => select.then(&format!("AND {is_running}"), []),
        Some(RunOutcome::Error) => select.then(&format!("AND (r.outcome = 'error' OR {is_running} IS NOT TRUE)"), []),
        _ => select,
    }
}

fn stored_outcomes(wanted: Option<RunOutcome>) -> Vec<&'static str> {
    match wanted {
        None => vec!["success", "interrupt", "cancelled", "error", UNFINISHED],
        Some(RunOutcome::Error) => vec!["error", UNFINISHED],
        Some(RunOutcome::Running) => vec![UNFINISHED],
        Some(other) => vec![other.name()],
    }
}

/// How many threads the caller has, up to [`FEW_THREADS`], and when the last run in any began.
async fn latest_threads(store: &dyn Store, caller: &str) -> Result<(i64, Millis)> {
    let select = Select::new("SELECT count(*), max(updated_at) FROM (SELECT updated_at FROM threads")
        .then("WHERE owner = ? ORDER BY updated_at DESC LIMIT ?) AS latest", [caller.into(), FEW_THREADS.into()]);
    let found = store.select("runs", vec![select]).await?.pop();
    Ok(found.and_then(|row| row.number(0).zip(row.number(1))).unwrap_or_default())
}

/// Some may have left the configuration. This hops through the index from one to the next.
async fn agents_with_runs(store: &dyn Store) -> Result<Vec<String>> {
    let sql = "WITH RECURSIVE agents (id) AS (
                   SELECT min(agent) FROM runs
                   UNION ALL SELECT (SELECT min(agent) FROM runs WHERE agent > agents.id) FROM agents WHERE id IS NOT NULL
               ) SELECT id FROM agents";
    Ok(store.select("runs", vec![Select::new(sql)]).await?.into_iter().filter_map(|mut row| row.text(0)).collect())
}

fn read(mut row: Row) -> Option<StoredRun> {
    Some(StoredRun {
        place: row.number(0).zip(row.number(1))?,
        thread: row.text(2)?,
        caller: row.text(3)?,
        agent: row.text(4)?,
        record: row.text(5)?,
        is_running: row.number(6).is_some(),
        booked: row.text(7).as_deref().and_then(decode).unwrap_or_default(),
    })
}
