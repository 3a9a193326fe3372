//! A receiver of web hooks.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use parking_lot::Mutex;
use serde_json::Value;

use super::{Reply, Seen, Upstream, eventually};

/// The value of `HOOK_SECRET`.
pub const SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";

pub struct Receiver {
    pub server: Upstream,
    status: Arc<AtomicU16>,
    taken: Arc<Mutex<Vec<Seen>>>,
}

impl Receiver {
    pub async fn start() -> Self {
        let (status, taken) = (Arc::new(AtomicU16::new(204)), Arc::new(Mutex::new(Vec::new())));
        let (answer, kept) = (Arc::clone(&status), Arc::clone(&taken));
        let server = Upstream::start(move |seen| {
            let status = answer.load(Ordering::SeqCst);
            kept.lock().extend((status == 204).then(|| seen.clone()));
            Reply::new(status, "text/plain")
        });
        Self { server: server.await, status, taken }
    }

    /// Keys that follow it belong to its table.
    pub fn config(&self) -> String {
        format!("[[hooks]]\nurl = '{}/events'\nsecret_env = 'HOOK_SECRET'\n", self.server.url)
    }

    /// It takes events only while that is 204.
    pub fn answer_with(&self, status: u16) {
        self.status.store(status, Ordering::SeqCst);
    }

    /// The `data` of each event of this type that it has taken, without repeats.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let (taken, mut ids) = (self.taken.lock(), HashSet::new());
        let first_tries =
            taken.iter().filter(|seen| seen.body["type"] == kind && ids.insert(seen.header("webhook-id")));
        first_tries.map(|seen| seen.body["data"].clone()).collect()
    }

    pub async fn gets(&self, kind: &str, count: usize) -> Vec<Value> {
        eventually(&format!("{count} of {kind} have arrived"), async || self.events(kind).len() >= count).await;
        self.events(kind)
    }
}
