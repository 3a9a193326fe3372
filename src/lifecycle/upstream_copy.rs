//! Deletes the upstream's copy of a thread, and tries again until that has worked.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use http::HeaderMap;
use tokio::time::{Instant, timeout};

use crate::auth::{Caller, Principal};
use crate::clock::{self, DAY, Millis};
use crate::config::{Agent, Config};
use crate::store::{self, Store, UpstreamCopy};
use crate::thread::Thread;

const WAIT: Duration = Duration::from_secs(5);
const AT_ONCE: u32 = 8;

/// A copy's record has its owner's name, which must not be kept for ever.
const GIVE_UP_AFTER: Millis = 30 * DAY;

/// The reason for an upstream that does not answer.
pub(super) const TIMEOUT: &str = "timeout";

pub(super) fn of(agent: &Agent, thread: &Thread) -> UpstreamCopy {
    UpstreamCopy {
        thread_uuid: thread.uuid.clone(),
        agent: agent.id.clone(),
        user: Caller::of_thread(thread).user_id().to_owned(),
        upstream_id: agent.upstream_thread_id(thread).to_owned(),
        holds_id: agent.pass_thread_ids,
        memo: thread.machine.memo().cloned(),
    }
}

/// `headers` carry the owner's identity. The error is why the copy may be left.
pub(super) async fn delete(agent: &Agent, copy: &UpstreamCopy, headers: &HeaderMap) -> Result<(), &'static str> {
    let (upstream, upstream_thread) = (&agent.upstream, copy.upstream_id.as_str());
    let forget = async {
        let link = upstream.link(upstream.attempts().endpoint(), headers)?;
        upstream.adapter.forget(&link, upstream_thread, &Caller::of_user_id(&copy.user), copy.memo.as_ref()).await
    };
    let reason = match timeout(WAIT, forget).await {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(error)) => error.reason.name(),
        Err(_) => TIMEOUT,
    };
    tracing::warn!(agent = agent.id, upstream_thread, reason, "the upstream's copy of a thread was not deleted yet");
    Err(reason)
}

/// For a thread that only the upstream has stored.
pub async fn discard(store: &dyn Store, agent: &Agent, thread: &Thread, headers: &HeaderMap) {
    if !agent.upstream.abilities.forgets {
        return;
    }
    let copy = UpstreamCopy { holds_id: false, ..of(agent, thread) };
    if delete(agent, &copy, headers).await.is_err()
        && let Err(error) = store.add_copy(copy).await
    {
        tracing::error!(%error, agent = agent.id, "the upstream's copy of a thread will not be tried again");
    }
}

/// Tries the copies that are due. Agents go side by side, so one that hangs holds up no other.
pub async fn retry(store: &dyn Store, config: &Config) -> store::Result<()> {
    let agents = config.agents.iter().filter(|agent| agent.upstream.abilities.forgets);
    try_join_all(agents.flat_map(|agent| agent.ids().map(move |id| retry_at(store, agent, id))).collect::<Vec<_>>())
        .await?;
    for copy in store.old_copies(clock::now() - GIVE_UP_AFTER, 100).await? {
        let (agent, upstream_thread) = (copy.agent.as_str(), copy.upstream_id.as_str());
        tracing::error!(agent, upstream_thread, "gave up on deleting the upstream's copy of a thread");
        store.remove_copy(copy).await?;
    }
    Ok(())
}

/// `id` is the one that the agent had when the copies were noted.
async fn retry_at(store: &dyn Store, agent: &Agent, id: &str) -> store::Result<()> {
    let try_one = async |copy: UpstreamCopy| {
        let owner = Principal::new(Caller::of_user_id(&copy.user), Vec::new());
        delete(agent, &copy, &agent.upstream_headers(&owner, &HeaderMap::new())).await.ok().map(|()| copy)
    };
    let until = Instant::now() + WAIT * 2;
    while Instant::now() < until {
        let due = store.take_due_copies(id, AT_ONCE).await?;
        let deleted: Vec<_> = join_all(due.into_iter().map(&try_one)).await.into_iter().flatten().collect();
        if deleted.is_empty() {
            break;
        }
        try_join_all(deleted.into_iter().map(|copy| store.remove_copy(copy))).await?;
    }
    Ok(())
}
