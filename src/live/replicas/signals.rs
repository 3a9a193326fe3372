//! Obeys what other replicas ask of this one's runs, and tells them which are stopping.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::publisher::Publishers;
use crate::agui::Ending;
use crate::live::{Feed, Live};
use crate::store::{self, Cluster, Signal};

const POLL: Duration = Duration::from_millis(100);

pub(super) async fn keep_exchanging(live: &Arc<Live>, cluster: &dyn Cluster) {
    let mut publishers = Publishers::default();
    loop {
        sleep(POLL).await;
        // A signal stands until it is obeyed, so a round that fails loses nothing.
        if live.runs.has_any() {
            exchange(live, cluster, &mut publishers).await.ok();
        }
    }
}

async fn exchange(live: &Arc<Live>, cluster: &dyn Cluster, publishers: &mut Publishers) -> store::Result<()> {
    let mut known_to_stop = HashSet::new();
    let mut watched = Vec::new();
    for (run_uuid, signal) in cluster.signals().await? {
        let Some(feed) = live.runs.own(&run_uuid) else { continue };
        match signal {
            Signal::Stop => {
                feed.stop(Ending::Cancelled);
                known_to_stop.insert(run_uuid);
            }
            Signal::Watch => {
                publishers.publish(live, feed);
                watched.push(run_uuid);
            }
        }
    }
    if !watched.is_empty() {
        cluster.clear_watch_signals(&watched).await?;
    }
    // A run that stops here for another reason may go on elsewhere.
    let is_news =
        |feed: &Feed| feed.stop_requested() == Some(&Ending::Cancelled) && !known_to_stop.contains(&feed.run_uuid);
    let stopping = live.runs.unfinished(is_news);
    if !stopping.is_empty() {
        cluster.signal(&stopping, Signal::Stop).await?;
    }
    Ok(())
}
