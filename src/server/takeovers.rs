//! Looks for runs that have lost their process, and hands this one's over when it drains.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::workers::Workers;
use crate::agui::{Contract, Dialect, mint_id};
use crate::gateway::Gateway;
use crate::memory::Reservation;
use crate::refusal::Refusal;
use crate::run::{self, Mode, Origin, Request, SavedRequest};
use crate::store::{self, Thread};

const SHARED_POLL: Duration = Duration::from_millis(400);

/// With a store of its own, a process finds such runs when it starts, and later only after a failed commit.
const LONE_POLL: Duration = Duration::from_secs(5);

const READY_FOR: Duration = Duration::from_secs(3);
const AT_ONCE: u32 = 32;

/// Never returns.
pub async fn run(gateway: &Arc<Gateway>, workers: &Workers) {
    tokio::join!(take_orphans(gateway, workers), announce(gateway));
}

/// A replica that is the last one keeps its runs for the length of the drain.
async fn announce(gateway: &Gateway) {
    let Some(cluster) = gateway.store.cluster() else { return };
    let replica = mint_id();
    loop {
        let is_draining = gateway.live.is_draining();
        let has_peer = cluster.announce(&replica, if is_draining { Duration::ZERO } else { READY_FOR }).await;
        if is_draining && has_peer.unwrap_or(false) {
            gateway.live.runs.ask_all_to_leave();
        }
        sleep(SHARED_POLL).await;
    }
}

async fn take_orphans(gateway: &Arc<Gateway>, workers: &Workers) {
    let poll = if gateway.store.cluster().is_some() { SHARED_POLL } else { LONE_POLL };
    while !gateway.live.is_draining() {
        let orphans = gateway.store.orphans(AT_ONCE).await.unwrap_or_default();
        let (done, mut outcomes) = mpsc::unbounded_channel();
        for id in orphans {
            let (gateway, done) = (Arc::clone(gateway), done.clone());
            workers.spawn(gateway.live.runs.tasks.clone().track_future(async move {
                let outcome = take(&gateway, &id).await;
                if let Err(refusal) = &outcome {
                    tracing::warn!(thread = id, cause = %refusal.0.message, "a run cannot be taken over now");
                }
                done.send(outcome.unwrap_or(false)).ok();
            }));
        }
        drop(done);
        let mut taken = 0;
        while let Some(is_taken) = outcomes.recv().await {
            taken += u32::from(is_taken);
        }
        if taken < AT_ONCE {
            sleep(poll).await;
        }
    }
    std::future::pending().await
}

/// False if there was nothing to take. A damaged thread is listed every time, and must not keep the poll from resting.
async fn take(gateway: &Gateway, id: &str) -> Result<bool, Refusal> {
    let Some(thread) = gateway.store.thread(id).await?.filter(Thread::awaits_takeover) else { return Ok(false) };
    let Some(request) = request_of(gateway, &thread) else {
        tracing::warn!(thread = id, agent = thread.agent, "a run is lost: its agent is no longer configured");
        run::give_up(&*gateway.store, thread).await?;
        return Ok(true);
    };
    let ends_at = thread.updated_at.saturating_add_unsigned(request.config.limits.run_duration.as_millis() as u64);
    let taken = run::take_over(&gateway.runner, request, &thread).await;
    if taken.is_err() && store::now() > ends_at {
        run::give_up(&*gateway.store, thread).await?;
    }
    taken.map(|()| true)
}

fn request_of(gateway: &Gateway, thread: &Thread) -> Option<Request> {
    let config = gateway.config.load_full();
    let agent = Arc::clone(config.agent(Some(&thread.agent))?);
    let (saved, run) = (SavedRequest::of(thread)?, thread.machine.last_run()?);
    let (principal, headers) = (saved.principal(thread), HeaderMap::new());
    let limited_as = saved.caller.limited_as.clone();
    let memory_name = limited_as.as_deref().unwrap_or(&thread.owner);
    let origin = Origin {
        memory: Reservation::new(&gateway.memory, config.limits.memory, memory_name.into()),
        span: gateway.tracer.start_run(&headers),
        principal: &principal,
        headers: &headers,
        limited_as,
        // Nobody reads the stream of this request. Each reader has a dialect of its own.
        dialect: Dialect::new(Contract::V1, true),
        mode: Mode::Detached,
        request_id: run.request_id.clone(),
    };
    Some(Request::new(config, agent, saved.into_input(thread.id.clone(), run.id.clone()), origin))
}
