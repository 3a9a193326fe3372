//! Periodic work: forgetting what is idle, and sweeping what is past its retention.

use std::time::Duration;

use http::HeaderMap;
use tokio::time::sleep;

use crate::auth::{Caller, Principal};
use crate::deletion;
use crate::gateway::Gateway;
use crate::store::{self, DAY};

/// Never returns.
pub async fn run(gateway: &Gateway) {
    tokio::join!(evict(gateway), tidy(gateway), sweep(gateway));
}

async fn evict(gateway: &Gateway) {
    loop {
        sleep(Duration::from_secs(10)).await;
        gateway.live.runs.evict_ended();
        gateway.quotas.evict_idle();
    }
}

async fn tidy(gateway: &Gateway) {
    loop {
        if let Err(error) = gateway.store.tidy(store::now() - DAY).await {
            tracing::warn!(%error, "the store could not be tidied");
        }
        sleep(Duration::from_mins(2)).await;
    }
}

/// Finding old threads reads them all, so it is done no more often than the retention calls for.
async fn sweep(gateway: &Gateway) {
    loop {
        let retention = gateway.config.load().retention;
        if let Some(retention) = retention
            && let Err(error) = delete_older_than(gateway, retention).await
        {
            tracing::warn!(%error, "old threads could not be swept");
        }
        sleep(retention.map_or(Duration::from_secs(10), |age| {
            (age / 4).clamp(Duration::from_millis(250), Duration::from_hours(1))
        }))
        .await;
    }
}

async fn delete_older_than(gateway: &Gateway, age: Duration) -> store::Result<()> {
    const BATCH: u32 = 500;
    let before = store::now().saturating_sub_unsigned(age.as_millis() as u64);
    loop {
        let (config, mut deleted) = (gateway.config.load_full(), 0);
        for thread in gateway.store.stale_threads(before, BATCH).await? {
            let agent = config.agent(Some(&thread.agent)).map(AsRef::as_ref);
            let owner = Principal { caller: Caller { owner: thread.owner.clone() }, ..Principal::anonymous() };
            let headers = agent.map(|agent| agent.upstream_headers(&owner, &HeaderMap::new())).unwrap_or_default();
            deleted += u32::from(deletion::delete(&*gateway.store, &thread, agent, &headers).await?);
        }
        if deleted == 0 {
            return Ok(());
        }
        tracing::info!(threads = deleted, "swept threads that are past their retention");
    }
}
