//! Runs as their readers see them: feeds, subscribers, and runs on other replicas.

mod changes;
mod feed;
mod following;
mod queued;
mod registry;
mod replicas;
mod retold;
mod shared;
mod snapshots;
mod stop;
mod subscriber;
mod succession;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use prometheus_client::metrics::gauge::Gauge;

use self::changes::Changes;
pub use self::changes::Watcher;
pub use self::feed::Feed;
pub use self::following::{Counted, Following, Until, follow};
pub use self::queued::{queued_name, queued_run_of};
use self::registry::Runs;
pub use self::replicas::coordinate;
use self::shared::Shared;
use self::snapshots::Snapshots;
pub use self::snapshots::ThreadSnapshot;
pub use self::stop::{await_stopping, cancel, cancel_queued, clear};
pub use self::subscriber::{Start, Subscriber, feed_of};
pub use self::succession::leave;
pub use self::watch::{Watch, watch};
use crate::agui::{Ending, Reason};
use crate::config::Config;
use crate::store::Store;

pub struct Live {
    pub runs: Runs,
    pub changes: Changes,
    /// Copies of other replicas' runs, by run.
    followed: Shared<Feed>,
    snapshots: Shared<Snapshots>,
    store: Arc<dyn Store>,
    pub config: Arc<ArcSwap<Config>>,
    open_streams: Gauge,
    draining: AtomicBool,
}

impl Live {
    pub fn new(store: Arc<dyn Store>, config: Arc<ArcSwap<Config>>, open_streams: Gauge) -> Self {
        Self {
            runs: Runs::default(),
            changes: Changes::default(),
            followed: Shared::default(),
            snapshots: Shared::default(),
            store,
            config,
            open_streams,
            draining: AtomicBool::new(false),
        }
    }

    pub fn begin_draining(&self) {
        self.draining.store(true, Ordering::SeqCst);
        self.changes.wake_all();
    }

    /// Ends this replica's runs, and closes the copies of the others' without a terminal event: those go on.
    pub fn shut_down(&self) {
        self.runs.stop_all(&Ending::Failed(Reason::Shutdown));
        self.followed.values().iter().for_each(|feed| feed.close());
    }

    pub fn evict_unused(&self) {
        self.runs.evict_ended();
        self.followed.evict_unused();
        self.snapshots.evict_unused();
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::SeqCst)
    }
}
