//! Work that no request is there for: adopting queued runs, expiring approvals, and delivering web hooks.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, timeout};

use super::workers::Workers;
use crate::agui::mint_id;
use crate::engine::{adopt, close_approval, report_cut_off};
use crate::gateway::Gateway;
use crate::hooks::{Hook, delivery};
use crate::refusal::Refusal;
use crate::store::{self, ApprovalQuery};
use crate::thread::Ruling;

const POLL: Duration = Duration::from_secs(1);
const SLOW_POLL: Duration = Duration::from_secs(10);

/// Never returns.
pub async fn run(gateway: &Arc<Gateway>, workers: &Workers) {
    tokio::join!(
        adopt_queued_runs(gateway, workers),
        expire_approvals(gateway),
        deliver_events(gateway),
        trim_outbox(gateway),
        report_cut_off_runs(gateway),
    );
}

async fn adopt_queued_runs(gateway: &Arc<Gateway>, workers: &Workers) {
    // Bounds a round, since a run that cannot be looked after is put back at once.
    const PER_ROUND: usize = 500;
    while !gateway.live.is_draining() {
        let config = gateway.config.load_full();
        let agents: Vec<String> = config.agents.iter().flat_map(|agent| agent.ids()).map(str::to_owned).collect();
        for _ in 0..PER_ROUND {
            let Ok(Some((thread_id, run))) = gateway.store.adopt_queued(agents.clone()).await else { break };
            let (gateway, config) = (Arc::clone(gateway), Arc::clone(&config));
            workers.spawn(gateway.live.runs.tasks.clone().track_future(async move {
                adopt(&gateway.engine, config, &gateway.tracer, &thread_id, run).await;
            }));
        }
        drop(config);
        timeout(POLL, gateway.engine.has_runs_to_adopt.notified()).await.ok();
    }
    std::future::pending().await
}

async fn expire_approvals(gateway: &Gateway) {
    const BATCH: u32 = 50;
    let expire_some = async || -> Result<bool, Refusal> {
        let config = gateway.config.load_full();
        let mut closed = 0;
        for approval in gateway.store.approvals(ApprovalQuery::Expired { limit: BATCH }).await? {
            closed += u32::from(
                close_approval(&gateway.engine, &config, &approval, Ruling::Expired, "expiry", &mint_id()).await?,
            );
        }
        Ok(closed == BATCH)
    };
    loop {
        if !expire_some().await.unwrap_or(false) {
            sleep(POLL).await;
        }
    }
}

/// Each hook has its rounds by itself, so one that hangs holds up no other.
async fn deliver_events(gateway: &Gateway) {
    let round = async |hook: Arc<Hook>| {
        let pause = delivery::round(&hook, &*gateway.store, &gateway.metrics).await.unwrap_or(POLL);
        sleep(pause).await;
        hook
    };
    let (mut rounds, mut under_way) = (FuturesUnordered::new(), HashSet::new());
    loop {
        for hook in gateway.config.load().hooks.all().iter().filter(|hook| under_way.insert(hook.key.clone())) {
            rounds.push(round(Arc::clone(hook)));
        }
        match timeout(POLL, rounds.next()).await {
            Ok(Some(hook)) => drop(under_way.remove(&hook.key)),
            Ok(None) => sleep(POLL).await,
            Err(_) => {}
        }
    }
}

async fn trim_outbox(gateway: &Gateway) {
    loop {
        if let Err(error) = delivery::trim(&*gateway.store, &gateway.metrics).await {
            tracing::warn!(%error, "the outbox could not be trimmed");
        }
        sleep(Duration::from_secs(30)).await;
    }
}

async fn report_cut_off_runs(gateway: &Gateway) {
    let is_shared = gateway.store.cluster().is_some();
    let mut first_seen = HashMap::new();
    loop {
        if !gateway.config.load().hooks.all().is_empty() {
            // A replica that was only cut off from the store gets time to come back.
            let patience = if is_shared { SLOW_POLL } else { Duration::ZERO };
            match report_some(gateway, &mut first_seen, patience).await {
                // With a store of its own, a process finds them all when it starts.
                Ok(()) if !is_shared => return std::future::pending().await,
                Ok(()) => {}
                Err(_) => first_seen.clear(),
            }
        }
        sleep(SLOW_POLL / 2).await;
    }
}

async fn report_some(
    gateway: &Gateway,
    first_seen: &mut HashMap<String, Instant>,
    patience: Duration,
) -> store::Result<()> {
    let ids: HashSet<String> = gateway.store.cut_off_threads().await?.into_iter().collect();
    first_seen.retain(|id, _| ids.contains(id));
    for id in ids {
        first_seen.entry(id).or_insert_with(Instant::now);
    }
    for (id, _) in first_seen.iter().filter(|(_, at)| at.elapsed() >= patience) {
        report_cut_off(&*gateway.store, &gateway.config.load_full(), id).await?;
    }
    Ok(())
}
