//! Deletes a thread, here and upstream.

use std::time::Duration;

use http::HeaderMap;
use tokio::time::timeout;

use crate::auth::Caller;
use crate::config::Agent;
use crate::store::{self, Store, Thread};

/// Deletes the upstream's copy of a thread where that can be done, then the thread if it is still as it was read.
/// `headers` carry the owner's identity.
pub async fn delete(
    store: &dyn Store,
    thread: &Thread,
    agent: Option<&Agent>,
    headers: &HeaderMap,
) -> store::Result<bool> {
    const UPSTREAM_WAIT: Duration = Duration::from_secs(5);
    // Ids that are passed through can be claimed again, so the upstream's copy has to be gone before the thread is.
    if let Some(agent) = agent.filter(|_| thread.machine.last_run.is_some()) {
        let (upstream, owner) = (&agent.upstream, Caller { owner: thread.owner.clone() });
        let forget = async {
            let link = upstream.link(upstream.attempts().endpoint(), headers)?;
            upstream.adapter.forget(&link, agent.upstream_thread_id(thread), &owner).await
        };
        let failure = timeout(UPSTREAM_WAIT, forget)
            .await
            .map_or(Some("timeout"), |done| done.err().map(|error| error.reason.name()));
        if let Some(reason) = failure {
            tracing::warn!(
                agent = agent.id,
                upstream_thread = agent.upstream_thread_id(thread),
                reason,
                "the upstream's copy of a thread was not deleted"
            );
        }
    }
    store.delete(thread).await
}
