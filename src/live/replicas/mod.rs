//! Runs across replicas: renewing leases, passing on stops, and copying a journal to where its reader is.
//!
//! A journal goes through the store only once somebody on another replica asks for it. Piece 0 is the thread's UUID,
//! a line break and the preamble. The later pieces are the journal.

mod follower;
mod leases;
mod publisher;
mod signals;

use std::sync::Arc;
use std::time::Duration;

pub(super) use self::follower::{copy_name, follow};
pub(super) use self::leases::OVERDUE;
use super::Live;

/// How often a journal is looked at for more, on either side of the store.
pub(super) const PIECE_POLL: Duration = Duration::from_millis(40);

const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// How long the store may be unreachable before the copying of a journal is given up.
pub(super) const OUTAGE: Duration = Duration::from_secs(60);

/// Never returns. Does nothing unless the store is shared.
pub async fn coordinate(live: Arc<Live>) {
    if let Some(cluster) = live.store.cluster() {
        tokio::join!(
            leases::keep_renewing(&live, cluster),
            signals::keep_exchanging(&live, cluster),
            live.changes.keep_polling(cluster)
        );
    }
}
