//! Runs under way count against a budget: each holds the tokens that it is expected to use, until it has been charged.

use std::collections::{HashMap, HashSet};
use std::mem::take;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::agui::mint_id;
use crate::store::{self, LEASE, Store};

/// What a run is expected to use beyond its request: before any run of its agent has ended, and at the least.
const FIRST_GUESS: u64 = 4000;
const LEAST_GUESS: u64 = 500;

/// What a run asks of its caller's budgets.
#[derive(Clone, Copy)]
pub struct Demand<'a> {
    agent: &'a str,
    input_tokens: u64,
    pub(super) is_to_wait: bool,
}

impl<'a> Demand<'a> {
    pub fn new(agent: &'a str, input_tokens: usize) -> Self {
        Self { agent, input_tokens: input_tokens as u64, is_to_wait: false }
    }

    /// For a request that will run after others and not beside them, so the places and tokens that they hold do not count.
    pub fn to_wait(self) -> Self {
        Self { is_to_wait: true, ..self }
    }
}

#[derive(Clone, Default)]
pub(super) struct Holds(Arc<Mutex<Held>>);

#[derive(Default)]
struct Held {
    by_budget: HashMap<String, u64>,
    /// Those that a shared store has too.
    shared: HashSet<String>,
    /// By agent. See [`FIRST_GUESS`].
    guesses: HashMap<String, u64>,
}

/// Ends when it is dropped.
pub(super) struct Hold {
    holds: Holds,
    budgets: Vec<String>,
    tokens: u64,
    agent: String,
    input_tokens: u64,
    /// Its id in a shared store.
    shared: Option<(String, Arc<dyn Store>)>,
}

impl Holds {
    /// Also returns what the runs that came first hold of each budget.
    pub(super) async fn take(
        &self,
        budgets: Vec<String>,
        Demand { agent, input_tokens, .. }: Demand<'_>,
        store: &Arc<dyn Store>,
    ) -> store::Result<(Hold, Vec<u64>)> {
        let tokens = input_tokens + self.0.lock().guesses.get(agent).copied().unwrap_or(FIRST_GUESS);
        let mut hold = Hold {
            holds: self.clone(),
            budgets: Vec::new(),
            tokens,
            agent: agent.to_owned(),
            input_tokens,
            shared: None,
        };
        if let Some(cluster) = store.cluster() {
            let id = mint_id();
            self.0.lock().shared.insert(id.clone());
            hold.shared = Some((id.clone(), Arc::clone(store)));
            return Ok((hold, cluster.hold(&id, &budgets, tokens, LEASE).await?));
        }
        let mut held = self.0.lock();
        let add = |budget: &String| {
            let sum = held.by_budget.entry(budget.clone()).or_default();
            std::mem::replace(sum, *sum + tokens)
        };
        let by_others = budgets.iter().map(add).collect();
        hold.budgets = budgets;
        Ok((hold, by_others))
    }

    /// The holds of a replica that has died run out.
    pub(super) async fn renew(&self, store: &dyn Store) -> store::Result<()> {
        let ids: Vec<String> = self.0.lock().shared.iter().cloned().collect();
        match store.cluster() {
            Some(cluster) if !ids.is_empty() => cluster.renew_holds(&ids, LEASE).await,
            _ => Ok(()),
        }
    }
}

impl Hold {
    /// The guess follows the agent's larger runs. It at most doubles, so that one caller's outlier costs others little.
    pub(super) fn learn_from(&self, used: u64) {
        if used == 0 {
            return;
        }
        let beyond_request = used.saturating_sub(self.input_tokens).max(LEAST_GUESS);
        let mut held = self.holds.0.lock();
        let guess = held.guesses.entry(self.agent.clone()).or_insert(beyond_request);
        *guess = beyond_request.clamp(*guess - *guess / 8, *guess * 2);
    }

    /// Returns once every replica can see that it has ended.
    pub(super) async fn end(mut self) {
        if let Some(ending) = self.end_in_store() {
            ending.await;
        }
    }

    fn end_in_store(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        let (id, store) = self.shared.take()?;
        self.holds.0.lock().shared.remove(&id);
        Some(async move {
            if let Some(cluster) = store.cluster() {
                // If this fails, the hold runs out.
                cluster.end_hold(&id).await.ok();
            }
        })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let Some(ending) = self.end_in_store()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(ending);
        }
        let mut held = self.holds.0.lock();
        for budget in take(&mut self.budgets) {
            match held.by_budget.get_mut(&budget) {
                Some(sum) if *sum > self.tokens => *sum -= self.tokens,
                _ => drop(held.by_budget.remove(&budget)),
            }
        }
    }
}
