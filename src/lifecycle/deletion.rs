//! Deletes a thread, here and upstream.
//!
//! The thread is taken first, so that no run can begin on it. Then the upstream's copy goes, and last the thread's
//! rows, which free its id: an id that is passed through must not be claimed while the upstream still has a copy.
//! After a crash in between, the thread is already gone for its owner, and [`finish_abandoned`] does the rest.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use serde_json::json;
use tokio::time::timeout;

use crate::audit;
use crate::auth::{Caller, Principal};
use crate::clock::Millis;
use crate::config::{Agent, Config};
use crate::store::{self, AuditEvent, Store};
use crate::thread::Thread;

const UPSTREAM_WAIT: Duration = Duration::from_secs(5);

/// A deletion that has been under way for this long is no longer being worked on.
pub const ABANDONED_AFTER: Millis = 30_000;

pub struct Deletion {
    thread: Thread,
    agent: Option<Arc<Agent>>,
    /// The owner's identity, for the upstream.
    headers: HeaderMap,
    event: Option<AuditEvent>,
}

pub struct Deleted {
    /// Why the upstream may still have a copy.
    pub left_upstream: Option<&'static str>,
}

impl Deletion {
    /// `sent` are the headers of the owner's request.
    pub fn by_owner(config: &Config, thread: Thread, owner: &Principal, sent: &HeaderMap) -> Self {
        let agent = config.agent(Some(&thread.agent)).cloned();
        let headers = agent.as_ref().map(|agent| agent.upstream_headers(owner, sent)).unwrap_or_default();
        Self { thread, agent, headers, event: None }
    }

    pub fn by_gateway(config: &Config, thread: Thread) -> Self {
        let owner = Principal { caller: Caller { owner: thread.owner.clone() }, ..Principal::anonymous() };
        Self::by_owner(config, thread, &owner, &HeaderMap::new())
    }

    /// Puts the deletion into the audit trail as `caller`'s.
    pub fn audited(self, caller: &str) -> Self {
        Self { event: Some(audit::thread_event("thread_deletion", caller, &self.thread, json!({}))), ..self }
    }

    /// Returns `None`, having deleted nothing, if the thread has a run or has changed since it was read.
    pub async fn carry_out(mut self, store: Arc<dyn Store>) -> store::Result<Option<Deleted>> {
        if !store.begin_deletion(&self.thread).await? {
            return Ok(None);
        }
        if let Some(event) = self.event.take() {
            let asked_at = event.at;
            audit::record(&*store, vec![event], asked_at).await;
        }
        self.finish(&*store).await.map(Some)
    }

    async fn finish(self, store: &dyn Store) -> store::Result<Deleted> {
        let machine = &self.thread.machine;
        let left_upstream = match &self.agent {
            _ if self.thread.last_run.is_none() && !machine.is_known_upstream() => None,
            Some(agent) => delete_upstream_copy(agent, &self.thread, &self.headers).await,
            None => Some("agent_not_configured"),
        };
        store.finish_deletion(&self.thread).await?;
        Ok(Deleted { left_upstream })
    }
}

/// `headers` carry the owner's identity. Returns why a copy may be left.
pub async fn delete_upstream_copy(agent: &Agent, thread: &Thread, headers: &HeaderMap) -> Option<&'static str> {
    let upstream = &agent.upstream;
    if !upstream.abilities.forgets {
        return upstream.abilities.side_effects.then_some("cannot_delete");
    }
    let upstream_thread = agent.upstream_thread_id(thread);
    let forget = async {
        let link = upstream.link(upstream.attempts().endpoint(), headers)?;
        upstream
            .adapter
            .forget(&link, upstream_thread, &Caller { owner: thread.owner.clone() }, thread.machine.memo())
            .await
    };
    let reason = match timeout(UPSTREAM_WAIT, forget).await {
        Ok(Ok(())) => return None,
        Ok(Err(error)) => error.reason.name(),
        Err(_) => "timeout",
    };
    tracing::warn!(agent = agent.id, upstream_thread, reason, "the upstream's copy of a thread was not deleted");
    Some(reason)
}

/// Deletes the idle threads whose last run began before `before`, and returns how many there were.
pub async fn sweep(store: &Arc<dyn Store>, config: &Config, before: Millis) -> store::Result<usize> {
    const BATCH: u32 = 500;
    let mut deleted = 0;
    loop {
        let deleted_earlier = deleted;
        for id in store.stale_threads(before, BATCH).await? {
            // It may have had a run since it was listed.
            if let Some(thread) = store.thread(&id).await?
                && thread.updated_at < before
                && Deletion::by_gateway(config, thread)
                    .audited("retention")
                    .carry_out(Arc::clone(store))
                    .await?
                    .is_some()
            {
                deleted += 1;
            }
        }
        if deleted == deleted_earlier {
            return Ok(deleted);
        }
    }
}

/// Finishes the deletions that were begun before `before`.
pub async fn finish_abandoned(store: &dyn Store, config: &Config, before: Millis) -> store::Result<()> {
    while let Some(thread) = store.resume_deletion(before).await? {
        Deletion::by_gateway(config, thread).finish(store).await?;
    }
    Ok(())
}
