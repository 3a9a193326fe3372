//! Deletes the threads and the grants that are past their retention.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::deletion::Deletion;
use crate::clock::Millis;
use crate::config::Config;
use crate::store::{self, Load, Parts, Store};

const BATCH: u32 = 500;

/// Once an agent's deletions have taken this long, a sweep leaves its upstream's copies for later.
const PATIENCE: Duration = Duration::from_secs(2);

/// One agent's part of a sweep. These go side by side, so an upstream that hangs holds up no other.
#[derive(Default)]
struct Lane {
    threads: Vec<String>,
    time_taken: Duration,
    put_off: Option<&'static str>,
}

/// Deletes the idle threads whose last run began before `before`, and returns how many there were.
pub async fn sweep(store: &Arc<dyn Store>, config: &Config, before: Millis) -> store::Result<usize> {
    let mut lanes: BTreeMap<String, Lane> = BTreeMap::new();
    let mut deleted = 0;
    while store.sweep_grants(before).await? > 0 {}
    loop {
        for id in store.stale_threads(before, BATCH).await? {
            if let Some(found) = store.load(Load::new(&id, Parts::Machine, 0)).await? {
                lanes.entry(found.thread.agent).or_default().threads.push(id);
            }
        }
        let counts = try_join_all(lanes.values_mut().map(|lane| lane.sweep(store, config, before))).await?;
        match counts.into_iter().sum() {
            0_usize => return Ok(deleted),
            count => deleted += count,
        }
    }
}

impl Lane {
    async fn sweep(&mut self, store: &Arc<dyn Store>, config: &Config, before: Millis) -> store::Result<usize> {
        let mut count = 0;
        for id in take(&mut self.threads) {
            // It may have had a run since it was listed.
            let Some(thread) = store.thread(&id).await?.filter(|thread| thread.updated_at < before) else { continue };
            let began = Instant::now();
            let deletion = Deletion::by_gateway(config, thread).audited(config, "retention").putting_off(self.put_off);
            let Some(deleted) = deletion.carry_out(Arc::clone(store)).await? else { continue };
            count += 1;
            self.time_taken += began.elapsed();
            self.put_off = deleted.left_upstream.or((self.time_taken > PATIENCE).then_some("slow"));
        }
        Ok(count)
    }
}
