//! How much a caller, and all callers together, may run.

mod rate;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use parking_lot::Mutex;

use self::rate::{RateLimiter, rate_limit_headers};
use crate::config::Limits;
use crate::refusal::{Cause, Refusal};
use crate::store::{self, DAY, Store};

/// Counters outlive a reload, so they are kept apart from the limits that they are compared with.
#[derive(Default)]
pub struct Quotas {
    rate: RateLimiter,
    running: Arc<Mutex<Running>>,
}

#[derive(Default)]
struct Running {
    total: usize,
    by_account: HashMap<String, u32>,
}

/// A place among the running runs, given back when dropped.
pub struct Permit {
    running: Arc<Mutex<Running>>,
    account: Option<String>,
}

impl Quotas {
    /// Refuses, before its body is read, a run that is sure to be refused. `is_freeing_place` is asked whether one of
    /// the account's runs is about to end.
    pub fn check(
        &self,
        limits: &Limits,
        account: &str,
        is_freeing_place: impl FnOnce() -> bool,
    ) -> Result<(), Refusal> {
        let own = self.running.lock().by_account.get(account).copied().unwrap_or(0);
        if let Some(most) = limits.concurrent_runs
            && own >= most
            && !is_freeing_place()
        {
            return Err(too_many_runs(most));
        }
        limits.rate.map_or(Ok(()), |rate| self.rate.check(rate, account))
    }

    /// `account` is whom the run counts against, or `None` on a path that is exempt from per-caller limits.
    /// The headers tell the caller how much of its rate is left.
    pub async fn admit(
        &self,
        limits: &Limits,
        account: Option<&str>,
        store: &dyn Store,
    ) -> Result<(Permit, HeaderMap), Refusal> {
        let permit = self.take_place(limits, account)?;
        let Some(account) = account else { return Ok((permit, HeaderMap::new())) };
        if let Some(budget) = limits.tokens_per_day {
            let now = store::now();
            if store.tokens_spent(account, now / DAY).await? >= budget {
                let until_midnight = Duration::from_millis((DAY - now % DAY).unsigned_abs());
                let refusal = Cause::BudgetSpent.because(format!("today's budget of {budget} tokens is spent"));
                let headers = rate_limit_headers("tokens", budget, Duration::from_hours(24), 0, until_midnight);
                return Err(refusal.retry_after(until_midnight).with_headers(headers));
            }
        }
        let headers = match limits.rate {
            Some(rate) => self.rate.spend(rate, account, store.cluster()).await?,
            None => HeaderMap::new(),
        };
        Ok((permit, headers))
    }

    fn take_place(&self, limits: &Limits, account: Option<&str>) -> Result<Permit, Refusal> {
        let mut running = self.running.lock();
        if running.total >= limits.total_runs {
            return Err(Cause::Overloaded.because("the gateway is running as many runs as it may"));
        }
        if let Some(account) = account {
            let own = running.by_account.entry(account.to_owned()).or_default();
            match limits.concurrent_runs {
                Some(most) if *own >= most => return Err(too_many_runs(most)),
                _ => *own += 1,
            }
        }
        running.total += 1;
        Ok(Permit { running: Arc::clone(&self.running), account: account.map(str::to_owned) })
    }

    pub fn running(&self) -> usize {
        self.running.lock().total
    }

    pub fn evict_idle(&self) {
        self.rate.evict_idle();
    }
}

pub fn too_many_runs(most: u32) -> Refusal {
    let soon = Duration::from_secs(1);
    let headers = rate_limit_headers("concurrent-runs", most.into(), soon, 0, soon);
    Cause::TooManyRuns.because(format!("at most {most} runs may go on at once")).with_headers(headers)
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut running = self.running.lock();
        running.total -= 1;
        let Some(account) = &self.account else { return };
        match running.by_account.get_mut(account) {
            Some(own) if *own > 1 => *own -= 1,
            _ => {
                running.by_account.remove(account);
            }
        }
    }
}
