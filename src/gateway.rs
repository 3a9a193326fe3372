//! What all requests share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;

use crate::admit::Quotas;
use crate::config::Config;
use crate::run::Runs;
use crate::store::Store;
use crate::telemetry::{Metrics, Tracer};

pub struct Gateway {
    pub config: ArcSwap<Config>,
    pub store: Arc<dyn Store>,
    pub quotas: Quotas,
    pub runs: Runs,
    pub metrics: Metrics,
    pub tracer: Tracer,
    draining: AtomicBool,
}

impl Gateway {
    pub fn new(config: Config, store: Arc<dyn Store>, metrics: Metrics, tracer: Tracer) -> Self {
        let (quotas, runs, draining) = Default::default();
        Self { config: ArcSwap::from_pointee(config), store, quotas, runs, metrics, tracer, draining }
    }

    pub fn begin_draining(&self) {
        self.draining.store(true, Ordering::SeqCst);
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::SeqCst)
    }
}
