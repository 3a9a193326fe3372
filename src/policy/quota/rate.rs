//! Runs per minute. A lone replica counts in memory, and replicas that share a store count there, by the same rule.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use governor::Quota;
use governor::clock::{Clock, DefaultClock};
use governor::middleware::StateInformationMiddleware;
use governor::state::keyed::DefaultKeyedStateStore;
use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;

use super::Rate;
use crate::refusal::{Cause, Refusal, whole_seconds};
use crate::store::{self, Cluster};

const MINUTE: Duration = Duration::from_mins(1);

type Keyed = governor::RateLimiter<String, DefaultKeyedStateStore<String>, DefaultClock, StateInformationMiddleware>;

#[derive(Default)]
pub(super) struct RateLimiter {
    /// A governor's quota is fixed, so each rate has its own.
    local: Mutex<HashMap<Rate, Arc<Keyed>>>,
    /// Accounts that are known to have no run left at some rate, and until when.
    spent: Mutex<HashMap<String, (Rate, Instant)>>,
}

/// What came of asking for a run.
enum Spending {
    Allowed {
        left: u32,
    },
    /// It was the last, and the next comes after this long.
    Last(Duration),
    Refused(Duration),
}

impl RateLimiter {
    /// Refuses an account that is known to have no run left, and spends nothing.
    pub(super) fn check(&self, rate: Rate, account: &str) -> Result<(), Refusal> {
        let now = Instant::now();
        match self.spent.lock().get(account) {
            Some(&(known, until)) if known == rate && until > now => Err(refusal(rate, until - now)),
            _ => Ok(()),
        }
    }

    pub(super) async fn spend(
        &self,
        rate: Rate,
        account: &str,
        cluster: Option<&dyn Cluster>,
    ) -> Result<HeaderMap, Refusal> {
        let spending = match cluster {
            Some(cluster) => spend_shared(cluster, rate, account).await?,
            None => self.spend_locally(rate, account),
        };
        if let Spending::Last(wait) | Spending::Refused(wait) = spending {
            self.spent.lock().insert(account.to_owned(), (rate, Instant::now() + wait));
        }
        let left = match spending {
            Spending::Allowed { left } => left,
            Spending::Last(_) => 0,
            Spending::Refused(wait) => return Err(refusal(rate, wait)),
        };
        Ok(headers(rate, left, period(rate) * rate.burst.get().saturating_sub(left)))
    }

    fn spend_locally(&self, rate: Rate, account: &str) -> Spending {
        let (limiter, key) = (self.limiter(rate), account.to_owned());
        match limiter.check_key(&key).map(|state| state.remaining_burst_capacity()) {
            Ok(0) => {
                // Governor cannot be asked without spending, but a whole burst is refused now, with the wait for it.
                let refused = limiter.check_key_n(&key, rate.burst).ok().and_then(Result::err);
                let debt = refused.map(|refused| refused.wait_time_from(limiter.clock().now()));
                Spending::Last(wait_for_one(rate, debt.unwrap_or_default()))
            }
            Ok(left) => Spending::Allowed { left },
            Err(refused) => Spending::Refused(refused.wait_time_from(limiter.clock().now())),
        }
    }

    /// Counts on this replica alone.
    pub(super) fn allows(&self, rate: Rate, account: &str) -> bool {
        !matches!(self.spend_locally(rate, account), Spending::Refused(_))
    }

    fn limiter(&self, rate: Rate) -> Arc<Keyed> {
        let quota = Quota::per_minute(rate.per_minute).allow_burst(rate.burst);
        let new = || Arc::new(governor::RateLimiter::keyed(quota).with_middleware());
        Arc::clone(self.local.lock().entry(rate).or_insert_with(new))
    }

    /// Governor never forgets a key by itself.
    pub(super) fn evict_idle(&self) {
        let limiters: Vec<_> = self.local.lock().values().cloned().collect();
        for limiter in limiters {
            limiter.retain_recent();
            limiter.shrink_to_fit();
        }
        let now = Instant::now();
        self.spent.lock().retain(|_, (_, until)| *until > now);
    }
}

async fn spend_shared(cluster: &dyn Cluster, rate: Rate, account: &str) -> store::Result<Spending> {
    let capacity = period(rate) * rate.burst.get();
    Ok(match cluster.spend(account, period(rate), rate.burst.get()).await? {
        Ok(debt) => match capacity.saturating_sub(debt).div_duration_f64(period(rate)) as u32 {
            0 => Spending::Last(wait_for_one(rate, debt)),
            left => Spending::Allowed { left },
        },
        Err(debt) => Spending::Refused(debt.saturating_sub(capacity)),
    })
}

/// How long it takes to earn one run.
fn period(rate: Rate) -> Duration {
    MINUTE / rate.per_minute.get()
}

/// `debt` is the wait for a whole burst.
fn wait_for_one(rate: Rate, debt: Duration) -> Duration {
    debt.saturating_sub(period(rate) * (rate.burst.get() - 1))
}

fn refusal(rate: Rate, wait: Duration) -> Refusal {
    let refusal = Cause::RateLimited.because(format!("at most {} runs a minute are allowed", rate.per_minute));
    refusal.retry_after(wait).with_headers(headers(rate, 0, wait))
}

fn headers(rate: Rate, left: u32, reset: Duration) -> HeaderMap {
    rate_limit_headers("runs", rate.per_minute.get().into(), MINUTE, left.into(), reset)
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
