//! What outlives threads: usage, budget counters and the audit trail.

use std::collections::HashMap;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use time::OffsetDateTime;

use super::Result;
use crate::clock::{DAY, Millis};
use crate::thread::Totals;

/// Takes the place of an erased caller's name in what comes of work that was under way at the erasure.
pub(super) const ERASED: &str = "erased:late";

#[async_trait]
pub trait Ledger: Send + Sync {
    /// For work that stores nothing else. A stored run's charges are part of its commits.
    async fn charge(&self, charge: Charge, asked_at: Millis) -> Result<()>;

    /// One count for each of `counters`.
    async fn tokens_spent(&self, counters: &[&Counter]) -> Result<Vec<u64>>;

    /// In no particular order.
    async fn usage(&self, query: UsageQuery) -> Result<Vec<UsageRow>>;

    /// An event that is stored already is passed over.
    async fn record(&self, events: Vec<AuditEvent>, asked_at: Millis) -> Result<()>;

    /// Newest first.
    async fn audit(&self, query: AuditQuery) -> Result<Vec<AuditEvent>>;

    /// Drops up to `limit` events from before `before`, and says how many.
    async fn sweep_audit(&self, before: Millis, limit: u32) -> Result<usize>;

    /// Keeps out whatever the caller has asked for up to `until`, and has not stored yet: such a thread, run or file is
    /// refused, and such usage and events lose the name. Only a digest of the name is kept, until the next tidying
    /// after a day.
    async fn fence(&self, caller: &str, until: Millis) -> Result<()>;

    /// Moves a caller's usage and events under `pseudonym`, without thread and run ids, and drops its counters.
    async fn pseudonymize(&self, caller: &str, pseudonym: &str) -> Result<()>;
}

pub(super) fn digest_of(caller: &str) -> String {
    hex::encode(Sha256::digest(caller))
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
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Counter {
    pub account: String,
    pub day: i64,
}

impl Counter {
    pub(super) fn is_of(&self, caller: &str) -> bool {
        self.account.strip_suffix(caller).is_some_and(|before| before.is_empty() || before.ends_with('/'))
    }
}

/// What one turn used. The ledger adds it to the day's row for the same caller, agent, tier and model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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

impl Charge {
    /// What brings the ledger from a run's `booked` charges to its `bill`. So writing a bill twice charges it once, and
    /// a turn's real usage takes the place of its estimate.
    pub(super) fn between(booked: &[Self], bill: &[Self]) -> Vec<Self> {
        let taken_back = booked.iter().enumerate().filter(|(at, old)| bill.get(*at) != Some(old));
        let added = bill.iter().enumerate().filter(|(at, new)| booked.get(*at) != Some(new));
        let mut changes: Vec<Self> = Vec::new();
        taken_back.for_each(|(_, old)| old.negated().add_to(&mut changes));
        added.for_each(|(_, new)| new.add_to(&mut changes));
        changes.retain(|change| !change.used.is_zero());
        changes
    }

    /// Charges to the same rows become one.
    pub(super) fn add_to(&self, charges: &mut Vec<Self>) {
        match charges.iter_mut().find(|charge| charge.rows() == self.rows()) {
            Some(charge) => charge.used.add(&self.used),
            None => charges.push(self.clone()),
        }
    }

    pub(super) fn negated(&self) -> Self {
        Self { used: self.used.negated(), ..self.clone() }
    }

    /// What names the rows that it adds to.
    fn rows(&self) -> impl PartialEq {
        (self.day, &self.caller, &self.agent, &self.tier, &self.model, &self.counters)
    }

    pub(super) fn without_name(&self) -> Self {
        let counters = self.counters.iter().filter(|counter| !counter.is_of(&self.caller)).cloned().collect();
        Self { caller: ERASED.to_owned(), counters, ..self.clone() }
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

impl UsageRow {
    /// As is left of an estimate that has been taken back.
    pub(super) fn is_empty(&self) -> bool {
        self.used.runs == 0 && self.used.tokens() == 0
    }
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
        self.0.into_iter().map(|(key, used)| UsageRow { key, used }).filter(|row| !row.is_empty()).collect()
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

impl AuditEvent {
    pub(super) fn callers(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.caller).chain(&self.owner)
    }

    pub(super) fn drop_name(&mut self, caller: &str) {
        for name in std::iter::once(&mut self.caller).chain(&mut self.owner).filter(|name| *name == caller) {
            ERASED.clone_into(name);
        }
        (self.thread, self.run) = (None, None);
    }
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
