//! How much a caller, and all callers together, may run.

mod account;
mod hold;
mod rate;
mod tier;

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use parking_lot::Mutex;

pub use self::account::{Account, Scope};
pub use self::hold::Demand;
use self::hold::{Hold, Holds};
use self::rate::{RateLimiter, rate_limit_headers};
pub use self::tier::{Allowance, Rate, Tier};
use crate::refusal::{Cause, Refusal};
use crate::store::{self, Store};

/// Counters outlive a reload, so they are kept apart from the limits that they are compared with.
#[derive(Default)]
pub struct Quotas {
    rate: RateLimiter,
    refusals: RateLimiter,
    visitors: RateLimiter,
    connecting: RateLimiter,
    feedback: RateLimiter,
    running: Arc<Mutex<Running>>,
    holds: Holds,
}

#[derive(Default)]
struct Running {
    total: usize,
    by_account: HashMap<String, u32>,
}

/// A place among the running runs, given back when dropped.
pub struct Permit {
    running: Arc<Mutex<Running>>,
    accounts: Vec<String>,
    tokens_left: Option<u64>,
    /// Present if the caller has a budget.
    hold: Option<Box<Hold>>,
    is_to_wait: bool,
}

impl Permit {
    /// Whether it only lets a request into a queue. To run, that needs another.
    pub fn is_to_wait(&self) -> bool {
        self.is_to_wait
    }

    /// What the tightest of the caller's budgets had left when the run began.
    pub fn tokens_left(&self) -> Option<u64> {
        self.tokens_left
    }

    /// Gives it back, for a run that has been charged `tokens`.
    pub async fn settle(mut self, tokens: u64) {
        if let Some(hold) = self.hold.take() {
            hold.learn_from(tokens);
            hold.end().await;
        }
    }
}

impl Quotas {
    /// Refuses, before its body is read, a run that is sure to be refused. `is_freeing_place` is asked whether one of
    /// the account's runs is about to end.
    pub fn check(&self, account: &Account, is_freeing_place: impl FnOnce() -> bool) -> Result<(), Refusal> {
        let own = self.running.lock().by_account.get(&account.name).copied().unwrap_or(0);
        if let Some(most) = account.allowance.concurrent_runs
            && own >= most
            && !is_freeing_place()
        {
            return Err(too_many_runs(most));
        }
        account.allowance.rate.map_or(Ok(()), |rate| self.rate.check(rate, &account.name))
    }

    /// `account` is whom the run counts against, or `None` on a path that is exempt from per-caller limits.
    /// The headers tell the caller how much of its rate is left.
    pub async fn admit(
        &self,
        total_runs: usize,
        account: Option<&Account>,
        demand: Demand<'_>,
        store: &Arc<dyn Store>,
    ) -> Result<(Permit, HeaderMap), Refusal> {
        let most = account.and_then(|account| account.allowance.concurrent_runs).filter(|_| !demand.is_to_wait);
        let mut permit = self.take_place_among(total_runs, account, most)?;
        permit.is_to_wait = demand.is_to_wait;
        let Some(account) = account else { return Ok((permit, HeaderMap::new())) };
        let headers = async {
            if let Some(refusal) = self.hold_tokens(&mut permit, account, demand, store).await? {
                return Err(refusal);
            }
            let Some(rate) = account.allowance.rate else { return Ok(HeaderMap::new()) };
            let mut headers = HeaderMap::new();
            for name in account.names() {
                headers = self.rate.spend(rate, name, store.cluster()).await?;
            }
            Ok(headers)
        };
        match headers.await {
            Ok(headers) => Ok((permit, headers)),
            Err(refusal) => {
                permit.settle(0).await;
                Err(refusal)
            }
        }
    }

    /// For a run that is taken over. It was within the caller's limits when it began, and counts against them again.
    pub async fn readmit(
        &self,
        total_runs: usize,
        account: Option<&Account>,
        demand: Demand<'_>,
        store: &Arc<dyn Store>,
    ) -> Result<Permit, Refusal> {
        let mut permit = self.take_place_among(total_runs, account, None)?;
        if let Some(account) = account {
            self.hold_tokens(&mut permit, account, demand, store).await?;
        }
        Ok(permit)
    }

    /// Returns a refusal unless what is spent, with what other runs hold, is under each budget.
    async fn hold_tokens(
        &self,
        permit: &mut Permit,
        account: &Account,
        demand: Demand<'_>,
        store: &Arc<dyn Store>,
    ) -> store::Result<Option<Refusal>> {
        if !account.has_budget() {
            return Ok(None);
        }
        // A run is charged before its hold ends, so in this order none is missed by both.
        let (hold, held) = self.holds.take(account.budget_names(), demand, store).await?;
        permit.hold = Some(Box::new(hold));
        let spending = account.spending(&**store).await?;
        permit.tokens_left = spending.iter().map(|(budget, spent)| budget.limit.saturating_sub(*spent)).min();
        // The last is the one to wait longest for.
        let spent = spending.iter().rfind(|(budget, spent)| *spent >= budget.limit);
        let in_use = spending.iter().zip(held).find(|((budget, spent), held)| spent + held >= budget.limit);
        let in_use = in_use.filter(|_| !demand.is_to_wait);
        Ok(spent.map(|(budget, _)| budget.refusal(false)).or(in_use.map(|((budget, _), _)| budget.refusal(true))))
    }

    pub async fn renew_holds(&self, store: &dyn Store) -> store::Result<()> {
        self.holds.renew(store).await
    }

    /// All that a run needs if it counts against no caller.
    pub fn take_place(&self, total_runs: usize) -> Result<Permit, Refusal> {
        self.take_place_among(total_runs, None, None)
    }

    /// `most` is how many runs the account may have.
    fn take_place_among(
        &self,
        total_runs: usize,
        account: Option<&Account>,
        most: Option<u32>,
    ) -> Result<Permit, Refusal> {
        let mut running = self.running.lock();
        if running.total >= total_runs {
            return Err(Cause::Overloaded.because("the gateway is running as many runs as it may"));
        }
        let accounts: Vec<String> = account.into_iter().flat_map(Account::names).cloned().collect();
        if let Some(most) = most
            && accounts.iter().any(|name| running.by_account.get(name).is_some_and(|own| *own >= most))
        {
            return Err(too_many_runs(most));
        }
        for name in &accounts {
            *running.by_account.entry(name.clone()).or_default() += 1;
        }
        running.total += 1;
        Ok(Permit { running: Arc::clone(&self.running), accounts, tokens_left: None, hold: None, is_to_wait: false })
    }

    /// Whether one more of this caller's 403s goes into the audit trail, which a caller must not be able to flood.
    pub fn may_audit_refusal(&self, caller: &str) -> bool {
        const MOST: NonZeroU32 = NonZeroU32::MIN.saturating_add(59);
        self.refusals.allows(Rate { per_minute: MOST, burst: MOST }, caller)
    }

    /// Bounds the minting and the claiming of visitors' tokens, on this replica.
    pub fn spend_on_visitors(&self, caller: &str) -> Result<(), Refusal> {
        spend(&self.visitors, caller, "visitors' tokens a minute are made or claimed")
    }

    pub fn spend_on_feedback(&self, caller: &str) -> Result<(), Refusal> {
        spend(&self.feedback, caller, "ratings a minute are taken")
    }

    /// Bounds the codes that one caller has a provider look at, on this replica.
    pub fn spend_on_connecting(&self, caller: &str) -> Result<(), Refusal> {
        const MOST: NonZeroU32 = NonZeroU32::MIN.saturating_add(29);
        match self.connecting.allows(Rate { per_minute: MOST, burst: MOST }, caller) {
            true => Ok(()),
            false => Err(Cause::RateLimited.because(format!("at most {MOST} accounts a minute are connected"))),
        }
    }

    pub fn running(&self) -> usize {
        self.running.lock().total
    }

    pub fn evict_idle(&self) {
        self.rate.evict_idle();
        self.refusals.evict_idle();
        self.visitors.evict_idle();
        self.connecting.evict_idle();
        self.feedback.evict_idle();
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
        for account in &self.accounts {
            match running.by_account.get_mut(account) {
                Some(own) if *own > 1 => *own -= 1,
                _ => drop(running.by_account.remove(account)),
            }
        }
    }
}

/// For a cheap request that is no run, and so has no limit of the operator's.
fn spend(limiter: &RateLimiter, caller: &str, what: &str) -> Result<(), Refusal> {
    const MOST: NonZeroU32 = NonZeroU32::MIN.saturating_add(119);
    if limiter.allows(Rate { per_minute: MOST, burst: MOST }, caller) {
        return Ok(());
    }
    Err(Cause::RateLimited.because(format!("at most {MOST} {what}")).retry_after(Duration::from_secs(1)))
}
