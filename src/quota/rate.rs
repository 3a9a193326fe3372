//! Runs per minute. A lone replica counts in memory, and replicas that share a store count there, by the same rule.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use governor::Quota;
use governor::clock::{Clock, DefaultClock};
use governor::middleware::StateInformationMiddleware;
use governor::state::keyed::DefaultKeyedStateStore;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::config::Rate;
use crate::refusal::{Cause, Refusal, whole_seconds};
use crate::store::Cluster;

const MINUTE: Duration = Duration::from_mins(1);

type Keyed = governor::RateLimiter<String, DefaultKeyedStateStore<String>, DefaultClock, StateInformationMiddleware>;

/// A governor's quota is fixed, so it is replaced when a reload changes the rate, and only then.
#[derive(Default)]
pub(super) struct RateLimiter(ArcSwapOption<(Rate, Keyed)>);

impl RateLimiter {
    pub(super) async fn spend(
        &self,
        rate: Rate,
        account: &str,
        cluster: Option<&dyn Cluster>,
    ) -> Result<HeaderMap, Refusal> {
        let period = MINUTE / rate.per_minute.get();
        let capacity = period * rate.burst.get();
        let remaining = match cluster {
            Some(cluster) => match cluster.spend(account, period, rate.burst.get()).await? {
                Ok(debt) => Ok(capacity.saturating_sub(debt).div_duration_f64(period) as u32),
                Err(debt) => Err(debt.saturating_sub(capacity)),
            },
            None => self.spend_locally(rate, account),
        };
        let headers =
            |left: u32, reset| rate_limit_headers("runs", rate.per_minute.get().into(), MINUTE, left.into(), reset);
        match remaining {
            Ok(left) => Ok(headers(left, period * rate.burst.get().saturating_sub(left))),
            Err(wait) => {
                let refusal =
                    Cause::RateLimited.because(format!("at most {} runs a minute are allowed", rate.per_minute));
                Err(refusal.retry_after(wait).with_headers(headers(0, wait)))
            }
        }
    }

    /// How many runs are left, or how long to wait.
    fn spend_locally(&self, rate: Rate, account: &str) -> Result<u32, Duration> {
        let spend = |limiter: &Keyed| match limiter.check_key(&account.to_owned()) {
            Ok(state) => Ok(state.remaining_burst_capacity()),
            Err(refused) => Err(refused.wait_time_from(limiter.clock().now())),
        };
        loop {
            let current = self.0.load();
            match current.as_deref() {
                Some((known, limiter)) if *known == rate => return spend(limiter),
                _ => {
                    let quota = Quota::per_minute(rate.per_minute).allow_burst(rate.burst);
                    let limiter = governor::RateLimiter::keyed(quota).with_middleware();
                    self.0.compare_and_swap(&current, Some(Arc::new((rate, limiter))));
                }
            }
        }
    }

    /// Governor never forgets a key by itself.
    pub(super) fn evict_idle(&self) {
        if let Some((_, limiter)) = self.0.load().as_deref() {
            limiter.retain_recent();
            limiter.shrink_to_fit();
        }
    }
}

/// The IETF's current fields, and the three of its earlier drafts, which more clients read.
pub(super) fn rate_limit_headers(
    policy: &str,
    quota: u64,
    window: Duration,
    remaining: u64,
    reset: Duration,
) -> HeaderMap {
    let reset = whole_seconds(reset);
    let text = |text: String| HeaderValue::try_from(text).ok();
    let fields = [
        ("ratelimit-policy", text(format!("\"{policy}\";q={quota};w={}", window.as_secs()))),
        ("ratelimit", text(format!("\"{policy}\";r={remaining};t={reset}"))),
        ("ratelimit-limit", Some(quota.into())),
        ("ratelimit-remaining", Some(remaining.into())),
        ("ratelimit-reset", Some(reset.into())),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((HeaderName::from_static(name), value?))).collect()
}
