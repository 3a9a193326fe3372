//! Hands a visitor's threads and files to the caller that the visitor has turned out to be.

use async_trait::async_trait;

use super::Result;
use crate::clock::Millis;

/// A claimed visitor is [fenced off](super::Ledger::fence) until then, so requests under way leave nothing behind.
pub(super) const FOR_GOOD: Millis = Millis::MAX - 1;

#[async_trait]
pub trait Visitors: Send + Sync {
    async fn claim_visitor(&self, visitor: &str, heir: &str, asked_at: Millis) -> Result<Claimed>;

    async fn is_claimed(&self, visitor: &str) -> Result<bool>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claimed {
    Now {
        threads: usize,
        files: usize,
    },
    Before,
    /// The heir is being erased.
    Erased,
}
