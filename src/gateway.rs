//! What all requests share.

use std::num::NonZeroU32;
use std::sync::Arc;

use arc_swap::ArcSwap;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

use crate::auth::OperatorToken;
use crate::config::Config;
use crate::engine::Engine;
use crate::live::Live;
use crate::memory::Budget;
use crate::policy::quota::Quotas;
use crate::refusal::Cause;
use crate::store::Store;
use crate::telemetry::{Metrics, Tracer};
use crate::tools::mcp::Sessions;

pub struct Gateway {
    pub config: Arc<ArcSwap<Config>>,
    pub store: Arc<dyn Store>,
    pub quotas: Arc<Quotas>,
    pub memory: Arc<Budget>,
    pub live: Arc<Live>,
    pub engine: Arc<Engine>,
    pub metrics: Arc<Metrics>,
    pub tracer: Tracer,
    /// Counts only while there is no `[auth]`.
    pub operator_token: OperatorToken,
    /// Anybody can cause such a warning, so there is one a minute.
    pub origin_warnings: DefaultDirectRateLimiter,
}

impl Gateway {
    pub fn new(config: Config, store: Arc<dyn Store>, metrics: Metrics, tracer: Tracer) -> Self {
        start_counters(&metrics, &config);
        let config = Arc::new(ArcSwap::from_pointee(config));
        let metrics = Arc::new(metrics);
        let quotas = Arc::new(Quotas::default());
        let live = Arc::new(Live::new(store.clone(), config.clone(), metrics.open_streams.clone()));
        let memory = Arc::<Budget>::default();
        let engine = Engine {
            store: store.clone(),
            recent: Default::default(),
            quotas: quotas.clone(),
            memory: memory.clone(),
            live: live.clone(),
            metrics: metrics.clone(),
            mcp: Arc::new(Sessions::new(Some(store.clone()))),
            has_runs_to_adopt: Default::default(),
        };
        Self {
            config,
            store,
            quotas,
            memory,
            live,
            engine: Arc::new(engine),
            metrics,
            tracer,
            operator_token: OperatorToken::mint(),
            origin_warnings: RateLimiter::direct(Quota::per_minute(NonZeroU32::MIN)),
        }
    }

    pub fn reconfigure(&self, config: Config) {
        start_counters(&self.metrics, &config);
        self.config.store(Arc::new(config));
    }
}

fn start_counters(metrics: &Metrics, config: &Config) {
    metrics.start_at_zero(config.agents.iter().map(|agent| agent.id.as_str()), Cause::CODES);
}
