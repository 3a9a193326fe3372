//! Periodic work: forgetting what is idle, and deleting what is past its retention.

use std::time::Duration;

use tokio::time::sleep;

use crate::clock;
use crate::clock::{DAY, Millis};
use crate::gateway::Gateway;
use crate::lifecycle::deletion::{self, ABANDONED_AFTER};
use crate::lifecycle::{retention, upstream_copy};

const ROUND: Duration = Duration::from_secs(10);

/// Never returns.
pub async fn run(gateway: &Gateway, started_at: Millis) {
    tokio::join!(
        evict(gateway),
        end_idle_sessions(gateway),
        tidy(gateway),
        finish_deletions(gateway, started_at),
        retry_upstream_copies(gateway),
        renew_holds(gateway),
        sweep(gateway),
        sweep_audit(gateway)
    );
}

async fn evict(gateway: &Gateway) {
    loop {
        sleep(ROUND).await;
        gateway.live.evict_unused();
        gateway.quotas.evict_idle();
        gateway.engine.recent.evict_old();
    }
}

async fn end_idle_sessions(gateway: &Gateway) {
    loop {
        sleep(Duration::from_secs(1)).await;
        gateway.engine.mcp.sweep(gateway.config.load().mcp_servers());
    }
}

async fn tidy(gateway: &Gateway) {
    loop {
        if let Err(error) = gateway.store.tidy(clock::now() - DAY).await {
            tracing::warn!(%error, "the store could not be tidied");
        }
        sleep(Duration::from_mins(2)).await;
    }
}

async fn finish_deletions(gateway: &Gateway, started_at: Millis) {
    loop {
        let mut before = clock::now() - ABANDONED_AFTER;
        if gateway.store.cluster().is_none() {
            // No other process can be at work on one from before this one's time.
            before = before.max(started_at);
        }
        if let Err(error) = deletion::finish_abandoned(&*gateway.store, &gateway.config.load_full(), before).await {
            tracing::warn!(%error, "unfinished deletions could not be finished");
        }
        sleep(ROUND).await;
    }
}

async fn retry_upstream_copies(gateway: &Gateway) {
    loop {
        if let Err(error) = upstream_copy::retry(&*gateway.store, &gateway.config.load_full()).await {
            tracing::warn!(%error, "the upstreams' copies of deleted threads could not be tried again");
        }
        sleep(Duration::from_secs(2)).await;
    }
}

async fn renew_holds(gateway: &Gateway) {
    loop {
        sleep(ROUND / 2).await;
        if let Err(error) = gateway.quotas.renew_holds(&*gateway.store).await {
            tracing::warn!(%error, "the tokens that runs have reserved could not be renewed");
        }
    }
}

async fn sweep_audit(gateway: &Gateway) {
    const BATCH: u32 = 1000;
    loop {
        let retention = gateway.config.load().audit_retention;
        let before = clock::now().saturating_sub_unsigned(retention.as_millis() as u64);
        match gateway.store.sweep_audit(before, BATCH).await {
            Ok(swept) if swept == BATCH as usize => continue,
            Ok(_) => {}
            Err(error) => tracing::warn!(%error, "old audit events could not be swept"),
        }
        sleep((retention / 4).clamp(Duration::from_millis(250), Duration::from_mins(10))).await;
    }
}

/// Finding old threads reads them all, so it is done no more often than the retention calls for.
async fn sweep(gateway: &Gateway) {
    loop {
        let config = gateway.config.load_full();
        let Some(retention) = config.retention else {
            sleep(ROUND).await;
            continue;
        };
        let before = clock::now().saturating_sub_unsigned(retention.as_millis() as u64);
        match retention::sweep(&gateway.store, &config, before).await {
            Ok(0) => {}
            Ok(threads) => tracing::info!(threads, "swept threads that are past their retention"),
            Err(error) => tracing::warn!(%error, "old threads could not be swept"),
        }
        drop(config);
        sleep((retention / 4).clamp(Duration::from_millis(250), Duration::from_hours(1))).await;
    }
}
