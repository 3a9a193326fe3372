//! Calls that stay open between two runs, because their server waits in mid-call for the user's answer.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::Behalf;
use super::visit::OpenCall;
use crate::agui::mint_id;

pub const PARKING_TIME: Duration = Duration::from_mins(10);

/// Past this, a caller's oldest call is cancelled.
const MAX_PER_CALLER: usize = 64;
const MAX_IN_ALL: usize = 2048;

pub(super) struct Parking {
    /// Oldest first.
    calls: Mutex<IndexMap<String, Entry>>,
    most: usize,
}

pub(super) struct Parked {
    pub(super) call: OpenCall,
    /// That of the server's request.
    pub(super) question_id: Value,
}

struct Entry {
    parked: Parked,
    caller: String,
    owner: String,
    _expiry: AbortOnDropHandle<()>,
}

impl Parking {
    pub(super) fn within(descriptors: usize) -> Self {
        Self { calls: Mutex::default(), most: descriptors.min(MAX_IN_ALL) }
    }

    /// Returns the ticket for [`Parking::take`]. When all places are taken, whoever has most loses their oldest.
    pub(super) fn park(self: &Arc<Self>, behalf: &Behalf, parked: Parked) -> String {
        let (ticket, caller) = (mint_id(), behalf.caller());
        let mut calls = self.calls.lock();
        let mut counts: HashMap<&str, usize> = HashMap::new();
        calls.values().for_each(|entry| *counts.entry(&entry.caller).or_default() += 1);
        let oldest = if counts.get(caller).is_some_and(|own| *own >= MAX_PER_CALLER) {
            calls.values().position(|entry| entry.caller == caller)
        } else {
            let most = counts.values().max().filter(|_| calls.len() >= self.most);
            calls.values().position(|entry| counts.get(&*entry.caller) == most)
        };
        oldest.and_then(|at| calls.shift_remove_index(at));

        let (parking, expiring) = (Arc::downgrade(self), ticket.clone());
        let expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            sleep(PARKING_TIME).await;
            parking.upgrade().and_then(|parking| parking.take(&expiring));
        }));
        let owner = behalf.principal.caller.owner.clone();
        calls.insert(ticket.clone(), Entry { parked, caller: caller.to_owned(), owner, _expiry: expiry });
        ticket
    }

    pub(super) fn take(&self, ticket: &str) -> Option<Parked> {
        self.calls.lock().shift_remove(ticket).map(|entry| entry.parked)
    }

    pub(super) fn cancel_those_of(&self, owner: &str) {
        self.calls.lock().retain(|_, entry| entry.owner != owner);
    }

    pub(super) fn cancel_all(&self) {
        self.calls.lock().clear();
    }
}
