use std::time::{Duration, Instant};

use parking_lot::Mutex;
use url::Url;

use super::transport::Pools;
use crate::toml_reader::Secret;

/// One address of an upstream, and whether it has been failing.
pub struct Endpoint {
    pub(super) url: Url,
    pub(super) pools: Pools,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Health {
    failures_in_a_row: u32,
    ejected_until: Option<Instant>,
}

impl Endpoint {
    const FAILURES_TO_EJECT: u32 = 3;
    const EJECTION: Duration = Duration::from_secs(10);

    /// `pasted_paths` are the kind's own paths, which an operator may have left on the base URL.
    pub fn parse(text: &str, pasted_paths: &[&str]) -> Result<Self, String> {
        let mut url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.take().ok_or("must be a URL that starts with http:// or https://")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("must not hold a user name or password; use api_key_env or headers".to_owned());
        }
        let path = url.path().trim_end_matches('/').to_owned();
        if let Some(base) = pasted_paths.iter().find_map(|pasted| path.strip_suffix(pasted)) {
            url.set_path(base);
        }
        url.set_fragment(None);
        Ok(Self { url, pools: Pools::default(), health: Mutex::default() })
    }

    pub fn uses_tls(&self) -> bool {
        self.url.scheme() == "https"
    }

    /// The address without its query, which may hold a key.
    pub fn address(&self) -> &str {
        &self.url[..url::Position::AfterPath]
    }

    /// Values in the query that are long enough to be a key.
    pub(super) fn query_secrets(&self) -> impl Iterator<Item = Secret> {
        self.url.query_pairs().filter(|(_, value)| value.len() >= 16).map(|(_, value)| Secret::new(value))
    }

    pub fn is_ejected(&self) -> bool {
        self.health.lock().ejected_until.is_some_and(|until| Instant::now() < until)
    }

    pub fn record_success(&self) {
        *self.health.lock() = Health::default();
    }

    pub fn record_failure(&self) {
        let mut health = self.health.lock();
        health.failures_in_a_row = health.failures_in_a_row.saturating_add(1);
        if health.failures_in_a_row >= Self::FAILURES_TO_EJECT {
            health.ejected_until = Some(Instant::now() + Self::EJECTION);
        }
    }
}
