//! Hands a visitor's threads and files to the caller that the visitor has turned out to be.

use async_trait::async_trait;
use serde_json::json;

use super::{AuditEvent, Result};
use crate::clock::Millis;

/// A claimed visitor is [fenced off](super::Ledger::fence) until then, so requests under way leave nothing behind.
pub(super) const FOR_GOOD: Millis = Millis::MAX - 1;

#[async_trait]
pub trait Visitors: Send + Sync {
    /// The heir is the `event`'s caller. An erasure finds the visitor by that event, so it is stored with the claim.
    async fn claim_visitor(&self, visitor: &str, event: AuditEvent, asked_at: Millis) -> Result<Claimed>;

    async fn is_claimed(&self, visitor: &str) -> Result<bool>;
}

#[derive(Clone, Debug)]
pub enum Claimed {
    Now {
        threads: usize,
        files: usize,
        /// As it is stored.
        event: Box<AuditEvent>,
    },
    Before,
    /// The heir is being erased.
    Erased,
}

pub(super) fn with_details(event: &AuditEvent, visitor: &str, threads: usize, files: usize) -> Box<AuditEvent> {
    let details = json!({"visitor": visitor, "threads": threads, "files": files}).to_string();
    Box::new(AuditEvent { details, ..event.clone() })
}
