//! The upstreams' copies of deleted threads, until they have been deleted too.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Result;
use crate::clock::Millis;

/// The pause after a copy's first try. It doubles with each further one, up to [`LONGEST_PAUSE`].
pub(super) const FIRST_PAUSE: Millis = 5000;
pub(super) const LONGEST_PAUSE: Millis = 15 * 60 * 1000;

/// The `deleting_since` of an empty row that only keeps a thread's id in use. No such deletion is ever resumed.
pub(super) const PLACEHOLDER: Millis = Millis::MAX;

/// All that it takes to ask for its deletion.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UpstreamCopy {
    pub thread_uuid: String,
    pub agent: String,
    /// The name under which the upstream knows the owner.
    pub user: String,
    pub upstream_id: String,
    /// The upstream's id is the thread's own, so a new thread under it would inherit the copy, and then lose its own.
    pub holds_id: bool,
    pub memo: Option<Value>,
}

#[async_trait]
pub trait UpstreamCopies: Send + Sync {
    /// For a thread that was never stored. A stored one's goes with [`finish_deletion`](super::Threads::finish_deletion).
    async fn add_copy(&self, copy: UpstreamCopy) -> Result<()>;

    /// Up to `limit` of the agent's copies whose next try is due. Each is put off, so no other replica takes it.
    async fn take_due_copies(&self, agent: &str, limit: u32) -> Result<Vec<UpstreamCopy>>;

    /// Up to `limit` of those that were added before `before`.
    async fn old_copies(&self, before: Millis, limit: u32) -> Result<Vec<UpstreamCopy>>;

    /// Also frees the id that it holds.
    async fn remove_copy(&self, copy: UpstreamCopy) -> Result<()>;
}
