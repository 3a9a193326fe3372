//! Calls that have been referred to approvers. A row stays until its thread goes, so a late answer is told that it is late.

use async_trait::async_trait;

use super::{AuditEvent, HookEvent, QueuedRun, Result};
use crate::clock::Millis;
use crate::thread::Thread;

/// What a run stores of a call that it refers.
#[derive(Clone, Debug, PartialEq)]
pub struct NewApproval {
    pub id: String,
    pub permission: String,
    pub requested_at: Millis,
    pub expires_at: Millis,
    /// What approvers see.
    pub request: String,
    /// What it takes to go on as the thread's owner.
    pub sequel: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredApproval {
    pub id: String,
    pub permission: String,
    pub requested_at: Millis,
    pub expires_at: Millis,
    pub request: String,
    /// `None` while it is open.
    pub decision: Option<String>,
    /// The id, the owner and the agent of its thread.
    pub thread: String,
    pub owner: String,
    pub agent: String,
}

/// The columns of a [`StoredApproval`], in order, and where they come from.
pub(super) const SELECT: &str = "SELECT approvals.id, permission, requested_at, expires_at, request, decision,
    threads.id, owner, agent FROM approvals CROSS JOIN threads WHERE number = thread AND deleting_since IS NULL";

#[derive(Clone, Debug)]
pub enum ApprovalQuery {
    Id(String),
    /// Those that `caller` may answer, oldest first, after the `requested_at` and `id` of the page before.
    Answerable {
        caller: String,
        permissions: Vec<String>,
        after: (Millis, String),
        limit: u32,
    },
    /// Open ones whose time is up.
    Expired {
        limit: u32,
    },
    /// By the thread's id, oldest first.
    OfThread {
        id: String,
        after: (Millis, String),
        limit: u32,
    },
}

/// All that is stored when an approval is closed.
#[derive(Clone, Debug)]
pub struct Closing {
    pub id: String,
    pub decision: &'static str,
    /// Carries the decision out. It goes to the end of the queue, whatever that holds, for any process to adopt.
    pub run: QueuedRun,
    pub audit: AuditEvent,
    pub hook_events: Vec<HookEvent>,
}

#[async_trait]
pub trait Approvals: Send + Sync {
    async fn approvals(&self, query: ApprovalQuery) -> Result<Vec<StoredApproval>>;

    /// See [`NewApproval::sequel`]. `None` once the approval is closed.
    async fn sequel_of(&self, id: &str) -> Result<Option<String>>;

    /// Returns false, having stored nothing, if it was closed already.
    async fn close_approval(&self, thread: &Thread, closing: Closing) -> Result<bool>;
}
