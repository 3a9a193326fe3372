//! Downloads a provider's key set.

use std::time::Duration;

use anyhow::{Context, ensure};
use http::header::{ACCEPT_ENCODING, HeaderMap, HeaderValue};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Certificate, Client, Proxy, StatusCode};
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use tokio::sync::OnceCell;
use url::{Position, Url};

use super::keys::Key;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_SIZE: usize = 1 << 20;

pub(super) struct KeySource {
    pub(super) url: Url,
    extra_roots: Vec<CertificateDer<'static>>,
    proxy: Option<Proxy>,
    /// Made on first use, since that reads the system's certificates.
    client: OnceCell<Client>,
}

impl KeySource {
    pub(super) fn new(
        url: &str,
        extra_roots: Vec<CertificateDer<'static>>,
        proxy: Option<Proxy>,
    ) -> Result<Self, &'static str> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("must be a URL that starts with http:// or https://")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("must not hold a user name or password");
        }
        Ok(Self { url, extra_roots, proxy, client: OnceCell::new() })
    }

    /// The address without its query, which may hold a secret.
    pub(super) fn address(&self) -> &str {
        &self.url[..Position::AfterPath]
    }

    /// The usable keys, of which there is at least one.
    pub(super) async fn fetch(&self) -> anyhow::Result<Vec<Key>> {
        #[derive(Deserialize)]
        struct Document {
            keys: Vec<serde_json::Value>,
        }
        let mut response = self.request().await.map_err(reqwest::Error::without_url)?;
        ensure!(response.status().is_success(), "the server answered HTTP {}", response.status().as_u16());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend_from_slice(&chunk);
            ensure!(body.len() <= MAX_SIZE, "the key set is over {MAX_SIZE} bytes");
        }
        let document: Document = serde_json::from_slice(&body).context("the answer is not a key set")?;
        let keys: Vec<Key> = document.keys.into_iter().filter_map(Key::from_jwk).collect();
        ensure!(!keys.is_empty(), "the set has no RSA, EC or EdDSA signing key");
        Ok(keys)
    }

    async fn request(&self) -> reqwest::Result<reqwest::Response> {
        let client = self.client.get_or_try_init(async || self.build_client()).await?;
        let response = client.get(self.url.clone()).send().await?;
        match self.url.path().strip_suffix('/') {
            Some(path) if response.status() == StatusCode::NOT_FOUND => {
                let mut without_slash = self.url.clone();
                without_slash.set_path(path);
                client.get(without_slash).send().await
            }
            _ => Ok(response),
        }
    }

    fn build_client(&self) -> reqwest::Result<Client> {
        let builder = Client::builder()
            .user_agent(concat!("agui-gateway/", env!("CARGO_PKG_VERSION")))
            .default_headers(HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static("identity"))]))
            .redirect(Policy::custom(follow_only_a_slash))
            .no_proxy()
            .timeout(TIMEOUT)
            // Fetches are minutes apart, and come from any worker.
            .pool_max_idle_per_host(0);
        let builder = self.proxy.iter().cloned().fold(builder, |builder, proxy| builder.proxy(proxy));
        if self.url.scheme() == "http" {
            // Plain HTTP has to work on a system that has no certificates.
            return builder.tls_certs_only([]).build();
        }
        let roots: reqwest::Result<Vec<_>> = self.extra_roots.iter().map(|root| Certificate::from_der(root)).collect();
        builder.tls_certs_merge(roots?).build()
    }
}

/// Keys are trusted for where they come from, so a redirect may do no more than add or drop a trailing slash.
fn follow_only_a_slash(attempt: Attempt<'_>) -> Action {
    let place = |url: &Url| url[..Position::AfterPath].trim_end_matches('/').to_owned();
    match attempt.previous() {
        [configured] if place(configured) == place(attempt.url()) => attempt.follow(),
        _ => attempt.stop(),
    }
}
