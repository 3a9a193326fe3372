//! Runs as their readers see them: feeds, subscribers, and runs on other replicas.

mod feed;
mod registry;
mod replicas;
mod stop;
mod subscriber;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use prometheus_client::metrics::gauge::Gauge;

pub use self::feed::{Feed, ThreadSnapshot};
use self::registry::Runs;
use self::replicas::Followed;
pub use self::replicas::coordinate;
pub use self::stop::{await_stopping, cancel};
pub use self::subscriber::{Start, Subscriber};
pub use self::watch::{Watch, hidden_state_keys, watch};
use crate::agui::{Ending, Reason};
use crate::config::Config;
use crate::store::Store;

pub struct Live {
    pub runs: Runs,
    followed: Followed,
    store: Arc<dyn Store>,
    config: Arc<ArcSwap<Config>>,
    open_streams: Gauge,
    draining: AtomicBool,
}

impl Live {
    pub fn new(store: Arc<dyn Store>, config: Arc<ArcSwap<Config>>, open_streams: Gauge) -> Self {
        Self {
            runs: Runs::default(),
            followed: Followed::default(),
            store,
            config,
            open_streams,
            draining: AtomicBool::new(false),
        }
    }

    pub fn begin_draining(&self) {
        self.draining.store(true, Ordering::SeqCst);
    }

    /// Ends this replica's runs, and lets go of the others'.
    pub fn shut_down(&self) {
        self.runs.stop_all(&Ending::Failed(Reason::Shutdown));
        self.followed.close_all();
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::SeqCst)
    }
}
