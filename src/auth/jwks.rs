//! A provider's key set: cached, refetched at a throttled rate, and kept while the provider is down.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use jsonwebtoken::Header;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::JoinHandle;

use super::key_source::KeySource;
use super::keys::Key;

pub(super) struct Jwks {
    pub(super) source: KeySource,
    /// How old the keys may get before they are fetched in the background, which is how a revoked key goes.
    max_age: Duration,
    min_interval: Duration,
    pub(super) cached: ArcSwap<KeySet>,
    /// When the last fetch that counts towards the throttle ended. Held during a fetch, so callers share one.
    last_fetch: Arc<Mutex<Option<Instant>>>,
}

#[derive(Default)]
pub(super) struct KeySet {
    pub(super) keys: Vec<Key>,
    pub(super) fetched_at: Option<Instant>,
}

impl Jwks {
    pub(super) fn new(source: KeySource, max_age: Duration, min_interval: Duration) -> Self {
        Self { source, max_age, min_interval, cached: ArcSwap::default(), last_fetch: Arc::default() }
    }

    /// The key set, fetched first if it has no key for `header`.
    pub(super) async fn keys_for(self: &Arc<Self>, header: &Header) -> Arc<KeySet> {
        let has_key = |set: &KeySet| set.keys.iter().any(|key| key.fits(header));
        let set = self.cached.load_full();
        if !has_key(&set) {
            let last_fetch = Arc::clone(&self.last_fetch).lock_owned().await;
            if !has_key(&self.cached.load()) && self.may_fetch(*last_fetch) {
                self.start_refresh(last_fetch).await.ok();
            }
            return self.cached.load_full();
        }
        if set.fetched_at.is_some_and(|at| at.elapsed() > self.max_age)
            && let Ok(last_fetch) = Arc::clone(&self.last_fetch).try_lock_owned()
            && self.may_fetch(*last_fetch)
        {
            self.start_refresh(last_fetch);
        }
        set
    }

    fn may_fetch(&self, last_fetch: Option<Instant>) -> bool {
        last_fetch.is_none_or(|last| last.elapsed() >= self.min_interval)
    }

    /// The fetch has a task of its own, because everybody waits for it and the caller who started it may hang up.
    fn start_refresh(self: &Arc<Self>, mut last_fetch: OwnedMutexGuard<Option<Instant>>) -> JoinHandle<()> {
        let jwks = Arc::clone(self);
        tokio::spawn(async move {
            let is_first = jwks.cached.load().fetched_at.is_none();
            match jwks.fetch().await {
                // The first fetch is not held against a rotation that follows at once.
                Ok(_) if is_first => *last_fetch = None,
                Ok(_) => *last_fetch = Some(Instant::now()),
                Err(error) => {
                    tracing::warn!(url = jwks.source.address(), error, "cannot fetch the signing keys");
                    *last_fetch = Some(Instant::now());
                }
            }
        })
    }

    /// Returns the number of usable keys, or what went wrong.
    pub(super) async fn fetch(&self) -> Result<usize, String> {
        let keys = self.source.fetch().await.map_err(|error| format!("{error:#}"))?;
        let count = keys.len();
        self.cached.store(Arc::new(KeySet { keys, fetched_at: Some(Instant::now()) }));
        Ok(count)
    }
}
