//! Deletes a thread, here and upstream.
//!
//! The thread is taken first, so that no run can begin on it. Then the upstream's copy goes, and last the thread's
//! rows, which free its id: an id that is passed through must not be claimed while the upstream still has a copy.
//! A copy that cannot be deleted now is left to [`upstream_copy::retry`], and holds such an id until then.
//! After a crash in between, the thread is already gone for its owner, and [`finish_abandoned`] does the rest.

use std::sync::Arc;

use http::HeaderMap;
use serde_json::json;

use super::{announce, upstream_copy};
use crate::audit;
use crate::auth::{Caller, Principal};
use crate::clock::Millis;
use crate::config::{Agent, Config};
use crate::store::{self, AuditEvent, HookEvent, Store};
use crate::thread::{Ruling, Thread};

/// A deletion that has been under way for this long is no longer being worked on.
pub const ABANDONED_AFTER: Millis = 30_000;

pub struct Deletion {
    thread: Thread,
    agent: Option<Arc<Agent>>,
    /// The owner's identity, for the upstream.
    headers: HeaderMap,
    events: Vec<AuditEvent>,
    hook_events: Vec<HookEvent>,
    /// Why the upstream is not asked now.
    put_off: Option<&'static str>,
}

pub struct Deleted {
    /// Why the upstream may still have a copy.
    pub left_upstream: Option<&'static str>,
}

impl Deletion {
    /// `sent` are the headers of the owner's request.
    pub fn by_owner(config: &Config, thread: Thread, owner: &Principal, sent: &HeaderMap) -> Self {
        let agent = config.agent(Some(&thread.agent)).cloned();
        let headers =
            agent.as_ref().map(|agent| agent.upstream_headers(&owner.in_thread(&thread), sent)).unwrap_or_default();
        Self { thread, agent, headers, events: Vec::new(), hook_events: Vec::new(), put_off: None }
    }

    pub fn by_gateway(config: &Config, thread: Thread) -> Self {
        let owner = Principal::new(Caller::of_thread(&thread), Vec::new());
        Self::by_owner(config, thread, &owner, &HeaderMap::new())
    }

    /// Puts the deletion into the audit trail as `caller`'s, with the approvals that go with it, and tells web hooks of those.
    pub fn audited(self, config: &Config, caller: &str) -> Self {
        let event = |action, details| audit::thread_event(action, caller, &self.thread, details);
        let withdrawn =
            |referral| event("approval", announce::Approval::from(referral).details(Ruling::Withdrawn.word()));
        let mut events: Vec<_> = self.thread.machine.referrals.open.iter().map(withdrawn).collect();
        events.push(event("thread_deletion", json!({})));
        Self { events, hook_events: announce::all_withdrawn(config, &self.thread), ..self }
    }

    /// With a `reason`, the upstream's copy is left for later without a try.
    pub fn putting_off(self, reason: Option<&'static str>) -> Self {
        Self { put_off: reason, ..self }
    }

    /// Returns `None`, having deleted nothing, if the thread has a run or has changed since it was read.
    pub async fn carry_out(mut self, store: Arc<dyn Store>) -> store::Result<Option<Deleted>> {
        if !store.begin_deletion(&self.thread, std::mem::take(&mut self.hook_events)).await? {
            return Ok(None);
        }
        if let Some(asked_at) = self.events.first().map(|event| event.at) {
            audit::record(&*store, std::mem::take(&mut self.events), asked_at).await;
        }
        self.finish(&*store).await.map(Some)
    }

    async fn finish(self, store: &dyn Store) -> store::Result<Deleted> {
        let Self { thread, agent, headers, put_off, .. } = self;
        let (left_upstream, to_retry) = match agent {
            _ if thread.last_run.is_none() && !thread.machine.is_known_upstream() => (None, None),
            None => (Some("agent_not_configured"), None),
            Some(agent) if !agent.upstream.abilities.forgets => {
                (agent.upstream.abilities.side_effects.then_some("cannot_delete"), None)
            }
            Some(agent) => {
                let copy = upstream_copy::of(&agent, &thread);
                let failure = match put_off {
                    None => upstream_copy::delete(&agent, &copy, &headers).await.err(),
                    reason => reason,
                };
                (failure, failure.map(|_| copy))
            }
        };
        store.finish_deletion(&thread, to_retry).await?;
        Ok(Deleted { left_upstream })
    }
}

/// Finishes the deletions that were begun before `before`.
pub async fn finish_abandoned(store: &dyn Store, config: &Config, before: Millis) -> store::Result<()> {
    let mut put_off = None;
    while let Some(thread) = store.resume_deletion(before).await? {
        let left = Deletion::by_gateway(config, thread).putting_off(put_off).finish(store).await?.left_upstream;
        put_off = put_off.or(left.filter(|reason| *reason == upstream_copy::TIMEOUT));
    }
    Ok(())
}
