//! What outlives threads: usage, budget counters and the audit trail.

use std::collections::HashMap;

use async_trait::async_trait;
use time::OffsetDateTime;

use super::{DAY, Millis, Result};

#[async_trait]
pub trait Ledger: Send + Sync {
    /// For work that stores nothing else. A run's charge is part of its last commit.
    async fn charge(&self, charge: Charge) -> Result<()>;

    /// One count for each of `counters`.
    async fn tokens_spent(&self, counters: &[&Counter]) -> Result<Vec<u64>>;

    /// In no particular order.
    async fn usage(&self, query: UsageQuery) -> Result<Vec<UsageRow>>;

    /// An event that is stored already is passed over.
    async fn record(&self, events: Vec<AuditEvent>) -> Result<()>;

    /// Newest first.
    async fn audit(&self, query: AuditQuery) -> Result<Vec<AuditEvent>>;

    /// Drops up to `limit` events from before `before`, and says how many.
    async fn sweep_audit(&self, before: Millis, limit: u32) -> Result<usize>;

    /// Moves a caller's usage and events under `pseudonym`, without thread and run ids, and drops its counters.
    async fn pseudonymize(&self, caller: &str, pseudonym: &str) -> Result<()>;
}

/// Days since the Unix epoch in UTC, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Days {
    pub first: i64,
    pub last: i64,
}

impl Days {
    pub const ALL: Self = Self { first: 0, last: i64::MAX };

    pub fn month_of(day: i64) -> Self {
        let date = OffsetDateTime::from_unix_timestamp(day * (DAY / 1000)).unwrap_or(OffsetDateTime::UNIX_EPOCH);
        let first = day + 1 - i64::from(date.day());
        Self { first, last: first + i64::from(date.month().length(date.year())) - 1 }
    }

    /// The midnight after the last.
    pub fn end(self) -> Millis {
        self.last.saturating_add(1).saturating_mul(DAY)
    }
}

/// A row of the `spending` table. A caller's own has the caller's name, alone or after a `/`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Counter {
    pub account: String,
    pub day: i64,
}

impl Counter {
    pub(super) fn is_of(&self, caller: &str) -> bool {
        self.account.strip_suffix(caller).is_some_and(|before| before.is_empty() || before.ends_with('/'))
    }
}

/// What one run used. The ledger adds it to the day's row for the same caller, agent, tier and model.
#[derive(Clone, Debug, Default)]
pub struct Charge {
    pub day: i64,
    pub caller: String,
    pub agent: String,
    /// Empty for none, as is `model`.
    pub tier: String,
    pub model: String,
    pub used: Totals,
    /// The budgets that the tokens count against.
    pub counters: Vec<Counter>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub runs: i64,
    pub input_tokens: i64,
    pub output_tokens: i64,
    /// Part of `input_tokens`.
    pub cached_input_tokens: i64,
    /// Those of `runs`, and of the tokens, that the gateway had to guess at.
    pub estimated_runs: i64,
    pub estimated_tokens: i64,
    pub cost: f64,
}

impl Totals {
    pub fn tokens(&self) -> i64 {
        self.input_tokens + self.output_tokens
    }

    pub(super) fn add(&mut self, more: &Self) {
        self.runs += more.runs;
        self.input_tokens += more.input_tokens;
        self.output_tokens += more.output_tokens;
        self.cached_input_tokens += more.cached_input_tokens;
        self.estimated_runs += more.estimated_runs;
        self.estimated_tokens += more.estimated_tokens;
        self.cost += more.cost;
    }
}

/// In the order of the `usage` table's columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    Day,
    Caller,
    Agent,
    Tier,
    Model,
}

impl Dimension {
    pub const ALL: [Self; 5] = [Self::Day, Self::Caller, Self::Agent, Self::Tier, Self::Model];

    /// Of the column too.
    pub fn name(self) -> &'static str {
        ["day", "caller", "agent", "tier", "model"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub struct UsageQuery {
    pub days: Days,
    pub caller: Option<String>,
    /// With none, everything adds up to one row.
    pub by: Vec<Dimension>,
    /// Which rows come back past this many is left open.
    pub limit: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UsageRow {
    /// One for each of the query's dimensions. A day is its number.
    pub key: Vec<String>,
    pub used: Totals,
}

/// Adds rows up by key.
#[derive(Default)]
pub(super) struct Tally(HashMap<Vec<String>, Totals>);

impl Tally {
    pub(super) fn add(&mut self, key: &[String], used: &Totals, limit: usize) {
        if let Some(sum) = self.0.get_mut(key) {
            sum.add(used);
        } else if self.0.len() < limit {
            self.0.insert(key.to_vec(), *used);
        }
    }

    pub(super) fn into_rows(self) -> Vec<UsageRow> {
        self.0.into_iter().map(|(key, used)| UsageRow { key, used }).collect()
    }
}

/// It holds no conversation text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AuditEvent {
    /// Sorts the events of one millisecond.
    pub id: String,
    pub at: Millis,
    pub action: String,
    /// Who acted.
    pub caller: String,
    /// Whose data it was, if not the caller's own.
    pub owner: Option<String>,
    pub agent: Option<String>,
    pub thread: Option<String>,
    pub run: Option<String>,
    /// A JSON object, which names no caller.
    pub details: String,
}

#[derive(Clone, Debug)]
pub struct AuditQuery {
    /// As the one who acted, or as the owner.
    pub caller: Option<String>,
    pub action: Option<String>,
    pub thread: Option<String>,
    pub from: Millis,
    /// The `at` and `id` of the last event on the page before.
    pub before: (Millis, String),
    pub limit: u32,
}

impl AuditQuery {
    pub fn newest(limit: u32) -> Self {
        Self { caller: None, action: None, thread: None, from: 0, before: (Millis::MAX, String::new()), limit }
    }
}
