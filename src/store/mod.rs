//! Where threads live. Each method is a whole operation, done in one transaction. One that deletes or renames
//! any number of rows takes bounded steps instead, and can be repeated.

mod approvals;
mod cluster;
mod copy;
mod feedback;
mod files;
mod format_2;
mod grants;
mod ledger;
mod load;
mod location;
mod metered;
mod outbox;
mod postgres;
mod queue;
mod recent;
mod record;
mod runs;
mod select;
mod sqlite;
mod state_pieces;
#[cfg(test)]
mod tests;
mod threads;
mod upstream_copies;
mod visitors;
mod write;

use async_trait::async_trait;

pub use self::approvals::{ApprovalQuery, Approvals, Closing, NewApproval, StoredApproval};
pub use self::cluster::{Cluster, LEASE, PIECE_SIZE, Signal};
pub use self::copy::copy;
pub use self::feedback::{
    Feedback, FeedbackQuery, MessageDetails, Rating, Ratings, StoredFeedback, feedback, feedback_on, message_details,
};
pub use self::files::{File, FileQuota, FileSummary, Files, Put};
pub use self::format_2::HidesTool;
pub use self::grants::{Grants, StoredGrant};
pub use self::ledger::*;
pub use self::load::{Load, Loaded, Parts};
pub use self::location::Location;
pub use self::metered::{Metered, ReadError};
pub use self::outbox::{DueEvent, HookEvent, Outbox};
pub use self::queue::{Enqueued, Entry, Queue, QueuedRun};
pub use self::recent::{Recent, ThreadCopy};
pub use self::record::*;
pub use self::runs::{RunOutcome, RunQuery, StoredRun, runs};
use self::select::Searches;
pub use self::state_pieces::EncodedState;
pub use self::threads::Threads;
pub use self::upstream_copies::{UpstreamCopies, UpstreamCopy};
pub use self::visitors::{Claimed, Visitors};
pub use self::write::*;
use crate::clock::Millis;

/// The schema version that this release writes.
const SCHEMA_VERSION: i64 = 3;

/// The most rows that one step of a long operation changes, so that other writes get their turn.
const STEP_ROWS: i64 = 1000;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(String);

impl StoreError {
    fn from_cause(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self(format!("{:#}", anyhow::Error::new(error)))
    }

    fn newer_schema(found: i64) -> Self {
        Self(format!(
            "the store has schema version {found}, written by a newer release; this one reads up to {SCHEMA_VERSION}"
        ))
    }
}

pub type Result<T> = std::result::Result<T, StoreError>;

#[async_trait]
pub trait Store:
    Searches + Ratings + Approvals + Outbox + Queue + Visitors + Threads + Files + Ledger + Grants + UpstreamCopies
{
    /// Drops files from before `before` that no thread names, and counters and fences from before then.
    async fn tidy(&self, before: Millis) -> Result<()>;

    /// Whether runs can be stored now.
    async fn check(&self) -> Result<()>;

    /// Whether what is stored outlives the process.
    fn is_durable(&self) -> bool {
        true
    }

    /// Present if other replicas may share this store.
    fn cluster(&self) -> Option<&dyn Cluster> {
        None
    }
}
