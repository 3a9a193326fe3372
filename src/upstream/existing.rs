//! Threads that an upstream had before the gateway knew of them.

use std::time::SystemTime;

use async_trait::async_trait;
use serde_json::Value;

use super::{Link, UpstreamError};
use crate::agui::{Extra, Interrupt, Message};

#[async_trait]
pub trait ExistingThreads: Send + Sync {
    /// Whose the thread's metadata says it is. `None` if the upstream has no such thread.
    async fn users(&self, link: &Link, thread: &str) -> Result<Option<Vec<String>>, UpstreamError>;

    /// Whether nothing has been put into the thread, by this agent or by another that the upstream serves.
    async fn is_blank(&self, link: &Link, thread: &str) -> Result<bool, UpstreamError>;

    /// `None` if the upstream has no such thread for this agent, or nothing in it.
    async fn read(&self, link: &Link, thread: &str) -> Result<Option<ExistingThread>, UpstreamError>;

    /// The agent's threads from `offset` on, oldest first, as many as one request brings. Empty at the end.
    async fn list(&self, link: &Link, offset: usize) -> Result<Vec<ListedThread>, UpstreamError>;
}

pub struct ExistingThread {
    pub messages: Vec<Message>,
    pub state: Option<Value>,
    pub interrupts: Vec<Interrupt>,
    /// Calls whose results the upstream awaits from the page.
    pub pending_calls: Vec<String>,
    /// See [`Decoder::memo`](super::Decoder::memo).
    pub memo: Option<Value>,
}

pub struct ListedThread {
    pub id: String,
    pub metadata: Extra,
    pub updated_at: Option<SystemTime>,
    pub is_running: bool,
    pub was_made_by_a_gateway: bool,
}
