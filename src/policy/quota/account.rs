//! Whom a run counts against, and the budgets that it draws on.

use std::sync::Arc;
use std::time::Duration;

use super::rate::rate_limit_headers;
use super::{Allowance, Tier};
use crate::auth::Principal;
use crate::clock;
use crate::clock::DAY;
use crate::refusal::{Cause, Refusal};
use crate::store::{self, Counter, Days, Store};

/// A shared budget is counted in this many rows, so that a whole team's commits do not queue for one.
const STRIPES: usize = 8;

#[derive(Clone)]
pub struct Account {
    /// What the counts are kept under. It ends with the caller's name.
    pub name: String,
    /// A visitor counts under its own name as well as under its address.
    visitor: Option<String>,
    pub tier: Option<Arc<Tier>>,
    pub allowance: Allowance,
}

/// A number of tokens for some days.
pub struct Budget {
    pub scope: Scope,
    pub limit: u64,
    pub days: Days,
    /// What is spent is the sum of these.
    counters: Vec<Counter>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Day,
    Month,
    /// All of a tier's callers together, for a month.
    Shared,
}

impl Account {
    /// `caller` is the owner, or the address of a caller who is not signed in. `fallback` holds if no tier matches.
    pub fn of(
        tiers: &[Arc<Tier>],
        fallback: Allowance,
        principal: &Principal,
        caller: String,
        agent: Option<&str>,
    ) -> Self {
        let tier = tiers.iter().find(|tier| tier.matches(principal, agent));
        let name_of = |caller: String| match tier {
            // What goes to other agents must not use up a limit that is meant for these.
            Some(tier) if !tier.agents.is_empty() => format!("tier/{}/{caller}", tier.name),
            _ => caller,
        };
        Self {
            name: name_of(caller),
            visitor: principal.caller.is_visitor().then(|| name_of(principal.caller.owner.clone())),
            tier: tier.cloned(),
            allowance: tier.map_or(fallback, |tier| tier.allowance),
        }
    }

    /// Each limit holds for each of these.
    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        self.visitor.iter().chain([&self.name])
    }

    /// A counter is dated with its last day, since the store keeps each until a day after its date.
    fn budgets(&self, today: i64) -> Vec<Budget> {
        let budget = |scope, limit, days: Days, accounts: Vec<String>| {
            let counters = accounts.into_iter().map(|account| Counter { account, day: days.last }).collect();
            Budget { scope, limit, days, counters }
        };
        let mut budgets = Vec::new();
        if let Some(limit) = self.allowance.tokens_per_day {
            let days = Days { first: today, last: today };
            budgets.extend(self.names().map(|name| budget(Scope::Day, limit, days, vec![name.clone()])));
        }
        if let Some(limit) = self.allowance.tokens_per_month {
            let days = Days::month_of(today);
            budgets.extend(self.names().map(|name| budget(Scope::Month, limit, days, vec![format!("month/{name}")])));
        }
        if let Some(tier) = &self.tier
            && let Some(limit) = tier.shared_tokens_per_month
        {
            let stripes = (0..STRIPES).map(|stripe| format!("shared/{}/{stripe}", tier.name));
            budgets.push(budget(Scope::Shared, limit, Days::month_of(today), stripes.collect()));
        }
        budgets
    }

    pub fn has_budget(&self) -> bool {
        let shared = self.tier.as_ref().and_then(|tier| tier.shared_tokens_per_month);
        self.allowance.tokens_per_day.or(self.allowance.tokens_per_month).or(shared).is_some()
    }

    /// In the order of [`Account::spending`]. A run is booked to the day on which it began, so each has its period.
    pub(super) fn budget_names(&self) -> Vec<String> {
        let first_counters = self.budgets(clock::now() / DAY).into_iter().flat_map(|it| it.counters.into_iter().next());
        first_counters.map(|Counter { account, day }| format!("{day}/{account}")).collect()
    }

    /// Where tokens that are spent on `day` are added. The same `seed` gives the same stripes.
    pub fn counters(&self, day: i64, seed: i64) -> Vec<Counter> {
        let stripe = |budget: Budget| budget.counters.into_iter().cycle().nth(seed.unsigned_abs() as usize % STRIPES);
        self.budgets(day).into_iter().filter_map(stripe).collect()
    }

    /// Each budget, with what is spent of it.
    pub async fn spending(&self, store: &dyn Store) -> store::Result<Vec<(Budget, u64)>> {
        let budgets = self.budgets(clock::now() / DAY);
        if budgets.is_empty() {
            return Ok(Vec::new());
        }
        let counters: Vec<&Counter> = budgets.iter().flat_map(|budget| &budget.counters).collect();
        let mut counts = store.tokens_spent(&counters).await?.into_iter();
        let with_sum = |budget: Budget| {
            let spent = counts.by_ref().take(budget.counters.len()).sum();
            (budget, spent)
        };
        Ok(budgets.into_iter().map(with_sum).collect())
    }
}

impl Budget {
    /// If runs that are under way have a part in it, there may be tokens left when they end.
    pub(super) fn refusal(&self, is_in_use: bool) -> Refusal {
        const SOON: Duration = Duration::from_secs(5);
        let (policy, whose) = match self.scope {
            Scope::Day => ("tokens", "today's"),
            Scope::Month => ("monthly-tokens", "this month's"),
            Scope::Shared => ("shared-tokens", "this month's shared"),
        };
        let until_reset = Duration::from_millis((self.days.end() - clock::now()).unsigned_abs());
        let window = Duration::from_millis((self.days.end() - self.days.first * DAY).unsigned_abs());
        let (how, wait) = match is_in_use {
            true => ("is spent, or reserved by runs that are under way", SOON),
            false => ("is spent", until_reset),
        };
        let refusal = Cause::BudgetSpent.because(format!("{whose} budget of {} tokens {how}", self.limit));
        refusal.retry_after(wait).with_headers(rate_limit_headers(policy, self.limit, window, 0, wait))
    }
}
