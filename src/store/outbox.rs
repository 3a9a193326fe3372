//! Events that wait to be delivered to web hooks. They are written with the commit that they tell of.

use async_trait::async_trait;

use super::Result;
use crate::clock::Millis;

#[derive(Clone, Debug, PartialEq)]
pub struct HookEvent {
    pub id: String,
    /// Stands for the hook's address.
    pub hook: String,
    pub at: Millis,
    pub body: String,
}

#[derive(Clone, Debug)]
pub struct DueEvent {
    /// The store's number for its thread.
    pub(super) thread: i64,
    pub event: HookEvent,
    /// With the one that it has been taken for.
    pub tries: i64,
}

#[async_trait]
pub trait Outbox: Send + Sync {
    /// Up to `limit` of the hook's events whose next try is due. Each is put off `until` then, so no other replica takes it.
    async fn take_due_events(&self, hook: &str, limit: u32, until: Millis) -> Result<Vec<DueEvent>>;

    /// Each is due again at its time, or is removed if it has none.
    async fn settle_events(&self, events: Vec<(DueEvent, Option<Millis>)>) -> Result<()>;

    /// Drops all the events about a caller.
    async fn drop_events_of(&self, caller: &str) -> Result<()>;

    /// Drops some of the events from before `before`, and of each hook's oldest beyond `most`.
    /// Returns how many have gone, and how many are left.
    async fn trim_outbox(&self, before: Millis, most: i64) -> Result<(usize, i64)>;

    /// The ids of threads whose run has lost its process without a last commit, and is not to be taken over.
    async fn cut_off_threads(&self) -> Result<Vec<String>>;
}
