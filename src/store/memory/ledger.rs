use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;

use super::Memory;
use crate::store::ledger::*;
use crate::store::{Millis, Result};

/// Retention alone would let a busy gateway's trail fill its memory.
const MAX_EVENTS: usize = 100_000;

#[derive(Default)]
pub(super) struct Books {
    pub(super) spending: HashMap<Counter, u64>,
    /// By day, and the other dimensions in their order.
    usage: HashMap<(i64, [String; 4]), Totals>,
    audit: BTreeMap<(Millis, String), AuditEvent>,
}

impl Books {
    pub(super) fn charge(&mut self, Charge { day, caller, agent, tier, model, used, counters }: Charge) {
        self.usage.entry((day, [caller, agent, tier, model])).or_default().add(&used);
        for counter in counters {
            *self.spending.entry(counter).or_default() += used.tokens().unsigned_abs();
        }
    }

    pub(super) fn record(&mut self, events: Vec<AuditEvent>) {
        self.audit.extend(events.into_iter().map(|event| ((event.at, event.id.clone()), event)));
        while self.audit.len() > MAX_EVENTS {
            self.audit.pop_first();
        }
    }
}

#[async_trait]
impl Ledger for Memory {
    async fn charge(&self, charge: Charge) -> Result<()> {
        self.0.lock().books.charge(charge);
        Ok(())
    }

    async fn tokens_spent(&self, counters: &[&Counter]) -> Result<Vec<u64>> {
        let spending = &self.0.lock().books.spending;
        Ok(counters.iter().map(|counter| spending.get(counter).copied().unwrap_or(0)).collect())
    }

    async fn usage(&self, UsageQuery { days, caller, by, limit }: UsageQuery) -> Result<Vec<UsageRow>> {
        let mut tally = Tally::default();
        for ((day, names), used) in &self.0.lock().books.usage {
            if (days.first..=days.last).contains(day) && caller.as_ref().is_none_or(|caller| *caller == names[0]) {
                let value = |dimension: &Dimension| match dimension {
                    Dimension::Day => day.to_string(),
                    named => names[*named as usize - 1].clone(),
                };
                tally.add(&by.iter().map(value).collect::<Vec<_>>(), used, limit);
            }
        }
        Ok(tally.into_rows())
    }

    async fn record(&self, events: Vec<AuditEvent>) -> Result<()> {
        self.0.lock().books.record(events);
        Ok(())
    }

    async fn audit(&self, query: AuditQuery) -> Result<Vec<AuditEvent>> {
        let is_wanted = |event: &&AuditEvent| {
            query.caller.as_ref().is_none_or(|caller| event.caller == *caller || event.owner == query.caller)
                && query.action.as_ref().is_none_or(|action| event.action == *action)
                && (query.thread.is_none() || event.thread == query.thread)
        };
        let tables = self.0.lock();
        let older = tables.books.audit.range(..&query.before).rev().map(|(_, event)| event);
        let page = older.take_while(|event| event.at >= query.from).filter(is_wanted).take(query.limit as usize);
        Ok(page.cloned().collect())
    }

    async fn sweep_audit(&self, before: Millis, limit: u32) -> Result<usize> {
        let audit = &mut self.0.lock().books.audit;
        Ok(audit.extract_if(..(before, String::new()), |_, _| true).take(limit as usize).count())
    }

    async fn pseudonymize(&self, caller: &str, pseudonym: &str) -> Result<()> {
        let Books { spending, usage, audit } = &mut self.0.lock().books;
        spending.retain(|counter, _| !counter.is_of(caller));
        let own: Vec<_> = usage.extract_if(|(_, names), _| names[0] == caller).collect();
        for ((day, [_, agent, tier, model]), used) in own {
            usage.insert((day, [pseudonym.to_owned(), agent, tier, model]), used);
        }
        for event in audit.values_mut() {
            for name in std::iter::once(&mut event.caller).chain(&mut event.owner).filter(|name| *name == caller) {
                pseudonym.clone_into(name);
                (event.thread, event.run) = (None, None);
            }
        }
        Ok(())
    }
}
