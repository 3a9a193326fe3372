//! Erases one caller: threads here and upstream, uploads, events for web hooks, and the name in the ledger and
//! the audit trail.
//! Each step can be repeated, so an erasure that was cut short is finished by asking again.
//!
//! A fence in the store comes first, so that work which is under way on any replica leaves nothing behind.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use crate::audit;
use crate::clock;
use crate::clock::Millis;
use crate::config::Config;
use crate::lifecycle::deletion::Deletion;
use crate::lifecycle::upstream_copy::TIMEOUT;
use crate::live::{self, Live};
use crate::refusal::{Cause, Refusal};
use crate::store::AuditQuery;
use crate::store::{Page, Store, ThreadQuery};
use crate::tools::mcp::Sessions;

const PAGE: u32 = 200;
const AT_ONCE: usize = 8;

/// How long the caller stays fenced off if the erasure's process dies. It is renewed every minute.
const FENCE: Millis = 10 * 60 * 1000;

pub struct Erasure {
    pub store: Arc<dyn Store>,
    pub live: Arc<Live>,
    pub mcp: Arc<Sessions>,
    pub config: Arc<Config>,
    pub caller: String,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Erased {
    pub pseudonym: String,
    pub threads: usize,
    pub files: usize,
    pub unreached: Vec<Unreached>,
}

/// A thread of which something is left.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Unreached {
    thread_id: String,
    agent_id: String,
    upstream_thread_id: String,
    reason: &'static str,
}

impl Erasure {
    pub async fn carry_out(self) -> Result<Erased, Refusal> {
        self.renew_fence().await?;
        let mut erasing = Box::pin(self.erase());
        let erased = loop {
            match timeout(Duration::from_mins(1), &mut erasing).await {
                Ok(erased) => break erased,
                Err(_) => self.renew_fence().await?,
            }
        };
        // What the caller asks for from now on is new.
        self.store.fence(&self.caller, clock::now()).await?;
        sleep(Duration::from_millis(2)).await;
        erased
    }

    async fn renew_fence(&self) -> Result<(), Refusal> {
        Ok(self.store.fence(&self.caller, clock::now() + FENCE).await?)
    }

    async fn erase(&self) -> Result<Erased, Refusal> {
        let mut erased = Erased { pseudonym: new_pseudonym(), ..Erased::default() };
        // First, since a thread takes its own with it uncounted.
        erased.files = self.delete_files().await?;
        let silent_agents = Mutex::default();
        let mut before = (Millis::MAX, String::new());
        loop {
            let page = Page::NewestFirst(before);
            let query =
                ThreadQuery { owner: Some(self.caller.clone()), agents: None, with_archived: true, page, limit: PAGE };
            let page = self.store.threads(query).await?;
            let Some(last) = page.last() else { break };
            before = (last.updated_at, last.uuid.clone());
            let deletions = stream::iter(page).map(|thread| self.delete_thread(thread.id, &silent_agents));
            for (is_deleted, unreached) in deletions.buffered(AT_ONCE).try_collect::<Vec<_>>().await? {
                erased.threads += usize::from(is_deleted);
                erased.unreached.extend(unreached);
            }
        }
        self.end_connections().await?;
        self.erase_claimed_visitors().await?;
        self.forget_name(&self.caller, &erased.pseudonym).await?;
        Ok(erased)
    }

    /// Where it is kept apart from any thread.
    async fn forget_name(&self, caller: &str, pseudonym: &str) -> Result<(), Refusal> {
        self.store.drop_events_of(caller).await?;
        Ok(self.store.pseudonymize(caller, pseudonym).await?)
    }

    async fn end_connections(&self) -> Result<(), Refusal> {
        let grants = self.store.grants(&self.caller).await?;
        self.store.delete_grants(&self.caller, None).await?;
        self.mcp.end_those_of(&self.caller);
        join_all(grants.iter().filter_map(|grant| Some(self.config.oauth_of(&grant.server)?.revoke(grant)))).await;
        Ok(())
    }

    /// Says whether the thread was deleted here, and what is left of it. An agent's upstream is waited for in vain
    /// only once: it then joins `silent_agents`, whose copies are left for later.
    async fn delete_thread(
        &self,
        id: String,
        silent_agents: &Mutex<HashSet<String>>,
    ) -> Result<(bool, Option<Unreached>), Refusal> {
        const ATTEMPTS: usize = 3;
        let mut busy = None;
        for _ in 0..ATTEMPTS {
            let Some(thread) = self.store.thread(&id).await?.filter(|thread| thread.owner == self.caller) else {
                return Ok((false, None));
            };
            let agent = self.config.agent(Some(&thread.agent));
            let left = |reason| Unreached {
                thread_id: thread.id.clone(),
                agent_id: thread.agent.clone(),
                upstream_thread_id: agent.map_or(&*thread.uuid, |agent| agent.upstream_thread_id(&thread)).to_owned(),
                reason,
            };
            busy = Some(left("still_running"));
            match live::clear(&self.live, &thread).await {
                Ok(false) => {}
                Ok(true) => continue,
                Err(refusal) if refusal.0.cause == Cause::ThreadBusy => break,
                Err(refusal) => return Err(refusal),
            }
            let put_off = silent_agents.lock().contains(&thread.agent).then_some(TIMEOUT);
            let deletion = Deletion::by_gateway(&self.config, thread.clone()).putting_off(put_off);
            if let Some(deleted) = deletion.carry_out(Arc::clone(&self.store)).await? {
                self.live.changes.note(&thread.uuid);
                if deleted.left_upstream == Some(TIMEOUT) {
                    silent_agents.lock().insert(thread.agent.clone());
                }
                return Ok((true, deleted.left_upstream.map(left)));
            }
        }
        Ok((false, busy))
    }

    /// What a visitor did before it signed in is this caller's past too.
    async fn erase_claimed_visitors(&self) -> Result<(), Refusal> {
        let (caller, action) = (Some(self.caller.clone()), Some(audit::VISITOR_CLAIM.to_owned()));
        let mut before = AuditQuery::newest(PAGE).before;
        loop {
            let query =
                AuditQuery { caller: caller.clone(), action: action.clone(), before, ..AuditQuery::newest(PAGE) };
            let claims = self.store.audit(query).await?;
            let Some(last) = claims.last() else { return Ok(()) };
            before = (last.at, last.id.clone());
            for claim in &claims {
                let details: serde_json::Value = serde_json::from_str(&claim.details).unwrap_or_default();
                if let Some(visitor) = details["visitor"].as_str() {
                    self.mcp.end_those_of(visitor);
                    self.forget_name(visitor, &new_pseudonym()).await?;
                }
            }
        }
    }

    async fn delete_files(&self) -> Result<usize, Refusal> {
        let mut count = 0;
        loop {
            let page = self.store.files(&self.caller, "", PAGE).await?;
            if page.is_empty() {
                return Ok(count);
            }
            // Small files share a commit, and a large one has its own.
            const SMALL: usize = 64 << 10;
            let is_small = page.iter().all(|file| file.size <= SMALL);
            for files in page.chunks(if is_small { AT_ONCE } else { 1 }) {
                let deleted = try_join_all(files.iter().map(|file| self.store.delete_file(&file.id, &self.caller)));
                count += deleted.await?.into_iter().filter(|was_there| *was_there).count();
            }
        }
    }
}

/// Random, since a digest of a name is undone by trying the staff list.
fn new_pseudonym() -> String {
    format!("erased:{}", uuid::Uuid::new_v4().simple())
}
