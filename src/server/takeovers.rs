//! Looks for runs that have lost their process, and hands this one's over when it drains.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;

use super::workers::Workers;
use crate::agui::mint_id;
use crate::engine::take_over;
use crate::gateway::Gateway;
use crate::refusal::Refusal;
use crate::thread::RunRecord;

const SHARED_POLL: Duration = Duration::from_millis(400);

/// With a store of its own, a process finds such runs when it starts, and later only after a failed commit.
const LONE_POLL: Duration = Duration::from_secs(5);

const READY_FOR: Duration = Duration::from_secs(3);
const AT_ONCE: usize = 32;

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
    // These are listed every time, and are read only once.
    let mut damaged: HashSet<String> = HashSet::new();
    while !gateway.live.is_draining() {
        let mut orphans = gateway.store.orphans().await.unwrap_or_default();
        damaged = orphans.extract_if(.., |id| damaged.contains(id)).collect();
        // So that replicas which ask together seldom go for the same.
        fastrand::shuffle(&mut orphans);
        for batch in orphans.chunks(AT_ONCE).take_while(|_| !gateway.live.is_draining()) {
            let (found_damaged, mut reports) = mpsc::unbounded_channel();
            for id in batch.iter().cloned() {
                let (gateway, found_damaged) = (Arc::clone(gateway), found_damaged.clone());
                workers.spawn(gateway.live.runs.tasks.clone().track_future(async move {
                    match take(&gateway, &id).await {
                        Ok(true) => {}
                        Ok(false) => drop(found_damaged.send(id)),
                        Err(refusal) => {
                            tracing::warn!(thread = id, cause = %refusal.0.message, "a run cannot be taken over now")
                        }
                    }
                }));
            }
            drop(found_damaged);
            while let Some(id) = reports.recv().await {
                damaged.insert(id);
            }
        }
        sleep(poll).await;
    }
    std::future::pending().await
}

/// False if the thread's records cannot be read.
async fn take(gateway: &Gateway, id: &str) -> Result<bool, Refusal> {
    let Some(thread) = gateway.store.thread(id).await? else { return Ok(true) };
    let is_damaged = thread.last_run.as_deref().is_none_or(RunRecord::is_damaged);
    if thread.awaits_takeover() {
        take_over(&gateway.engine, gateway.config.load_full(), &gateway.tracer, thread).await?;
    }
    Ok(!is_damaged)
}
