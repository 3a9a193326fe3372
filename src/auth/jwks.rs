//! A provider's key set: cached, refetched at a throttled rate, and kept while the provider is down.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use http::HeaderMap;
use jsonwebtoken::Header;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::keys::Key;
use crate::agui::Reason;
use crate::upstream::{Endpoint, Transport, UpstreamError};

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_SIZE: usize = 1 << 20;

pub(super) struct Jwks {
    pub(super) url: String,
    endpoint: Arc<Endpoint>,
    transport: Arc<Transport>,
    /// How old the keys may get before they are fetched in the background, which is how a revoked key goes.
    max_age: Duration,
    min_interval: Duration,
    pub(super) cached: ArcSwap<KeySet>,
    /// When the last fetch that counts towards the throttle ended. Held during a fetch, so callers share one.
    last_fetch: Mutex<Option<Instant>>,
}

#[derive(Default)]
pub(super) struct KeySet {
    pub(super) keys: Vec<Key>,
    pub(super) fetched_at: Option<Instant>,
}

impl Jwks {
    pub(super) fn new(
        url: &str,
        roots: Vec<reqwest::Certificate>,
        max_age: Duration,
        min_interval: Duration,
    ) -> Result<Self, String> {
        let endpoint = Arc::new(Endpoint::parse(url, &[])?);
        let transport = Transport::new(FETCH_TIMEOUT, endpoint.uses_tls(), roots, None, MAX_SIZE);
        let (cached, last_fetch) = (ArcSwap::default(), Mutex::default());
        Ok(Self { url: url.to_owned(), endpoint, transport, max_age, min_interval, cached, last_fetch })
    }

    /// The key set, fetched first if it has no key for `header`.
    pub(super) async fn keys_for(self: &Arc<Self>, header: &Header) -> Arc<KeySet> {
        let has_key = |set: &KeySet| set.keys.iter().any(|key| key.fits(header));
        let set = self.cached.load_full();
        if !has_key(&set) {
            let mut last_fetch = self.last_fetch.lock().await;
            if !has_key(&self.cached.load()) {
                self.refresh(&mut last_fetch).await;
            }
            return self.cached.load_full();
        }
        let is_due = |last: &Option<Instant>| last.is_none_or(|last| last.elapsed() >= self.min_interval);
        if set.fetched_at.is_some_and(|at| at.elapsed() > self.max_age)
            && self.last_fetch.try_lock().is_ok_and(|last| is_due(&last))
        {
            let jwks = Arc::clone(self);
            tokio::spawn(async move { jwks.refresh(&mut *jwks.last_fetch.lock().await).await });
        }
        set
    }

    async fn refresh(&self, last_fetch: &mut Option<Instant>) {
        if last_fetch.is_some_and(|last| last.elapsed() < self.min_interval) {
            return;
        }
        // Noted first as well, in case the caller hangs up during the fetch.
        *last_fetch = Some(Instant::now());
        let is_first = self.cached.load().fetched_at.is_none();
        let fetched = self.fetch().await.inspect_err(|error| {
            tracing::warn!(url = self.endpoint.address(), error = error.advice(), "cannot fetch the signing keys");
        });
        // The first fetch is not held against a rotation that follows at once.
        *last_fetch = (!is_first || fetched.is_err()).then(Instant::now);
    }

    /// Returns the number of usable keys.
    pub(super) async fn fetch(&self) -> Result<usize, UpstreamError> {
        #[derive(Deserialize)]
        struct Document {
            keys: Vec<serde_json::Value>,
        }
        let link = self.transport.link(Arc::clone(&self.endpoint), HeaderMap::new())?;
        let fetched = tokio::time::timeout(FETCH_TIMEOUT, link.fetch_json(link.get(&[]))).await;
        let document: Document = fetched.map_err(|late| UpstreamError::new(Reason::Timeout, late))??;
        let keys: Vec<Key> = document.keys.into_iter().filter_map(Key::from_jwk).collect();
        let count = keys.len();
        if count == 0 {
            return Err(UpstreamError::new(Reason::Malformed, "the set has no RSA, EC or EdDSA signing key"));
        }
        self.cached.store(Arc::new(KeySet { keys, fetched_at: Some(Instant::now()) }));
        Ok(count)
    }
}
