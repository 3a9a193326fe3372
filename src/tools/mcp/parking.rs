//! Calls that stay open between two runs, because their server waits in mid-call for the user's answer.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::connection::OpenCall;
use crate::agui::mint_id;

pub const PARKING_TIME: Duration = Duration::from_mins(10);

/// Past this, a caller's oldest call is cancelled.
const MAX_PER_CALLER: usize = 64;

#[derive(Default)]
pub(super) struct Parking(Mutex<IndexMap<String, Parked>>);

pub(super) struct Parked {
    pub(super) caller: String,
    pub(super) call: OpenCall,
    pub(super) reply: oneshot::Sender<Value>,
}

impl Parking {
    /// Returns the ticket for [`Parking::take`].
    pub(super) fn park(self: &Arc<Self>, parked: Parked) -> String {
        let ticket = mint_id();
        let mut all = self.0.lock();
        let own: Vec<usize> = (0..all.len()).filter(|&at| all[at].caller == parked.caller).collect();
        if own.len() >= MAX_PER_CALLER {
            all.shift_remove_index(own[0]);
        }
        all.insert(ticket.clone(), parked);

        let (parking, expiring) = (Arc::downgrade(self), ticket.clone());
        tokio::spawn(async move {
            sleep(PARKING_TIME).await;
            parking.upgrade().and_then(|parking| parking.take(&expiring));
        });
        ticket
    }

    pub(super) fn take(&self, ticket: &str) -> Option<Parked> {
        self.0.lock().shift_remove(ticket)
    }
}
