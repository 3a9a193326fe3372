//! Keeps this replica's leases, and stops the runs that have lost theirs.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::sleep;

use super::RETRY_PAUSE;
use crate::agui::{Ending, Reason};
use crate::live::{Feed, Live};
use crate::store::{self, Cluster};

/// A fifth of a lease's life, so several renewals in a row may fail.
const RENEWAL: Duration = Duration::from_secs(4);

/// A lease that has not been renewed for this long has missed a renewal.
pub const OVERDUE: Duration = Duration::from_secs(6);

/// While the store is away, runs go on: their threads are theirs until somebody takes them. But that can be learned
/// only from the store, so it is asked again at once.
pub(super) async fn keep_renewing(live: &Live, cluster: &dyn Cluster) {
    loop {
        sleep(RENEWAL).await;
        let Err(error) = renew(live, cluster).await else { continue };
        tracing::error!(%error, "leases cannot be renewed");
        while renew(live, cluster).await.is_err() {
            sleep(RETRY_PAUSE).await;
        }
    }
}

async fn renew(live: &Live, cluster: &dyn Cluster) -> store::Result<()> {
    let run_uuids = live.runs.unfinished(Feed::has_thread);
    if run_uuids.is_empty() {
        return Ok(());
    }
    let held: HashSet<String> = cluster.renew(&run_uuids).await?.into_iter().collect();
    for lost in run_uuids.iter().filter(|run_uuid| !held.contains(*run_uuid)) {
        if let Some(feed) = live.runs.own(lost) {
            feed.stop(Ending::Failed(Reason::Lost));
        }
    }
    Ok(())
}
