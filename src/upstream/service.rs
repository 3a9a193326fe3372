//! One agent's upstream as configured: its adapter, addresses, headers and timeouts, and the order of attempts.

use std::sync::Arc;
use std::time::Duration;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};

use super::kinds::Kind;
use super::transport::{Proxy, Settings, Transport};
use super::{Abilities, Adapter, CallerHeaders, Delivery, Endpoint, Link, ThinkTags, UpstreamError};
use crate::agui::Reason;
use crate::credentials::Credentials;
use crate::toml_reader::{Secret, Section, without_secrets};

pub struct Service {
    pub kind: &'static str,
    pub adapter: Box<dyn Adapter>,
    pub abilities: Abilities,
    pub per_caller: CallerHeaders,
    pub think_tags: ThinkTags,
    pub first_byte_timeout: Duration,
    pub idle_timeout: Duration,
    /// Never empty.
    endpoints: Vec<Arc<Endpoint>>,
    transport: Transport,
    headers: HeaderMap,
    credentials: Option<Credentials>,
    retries: u32,
    max_retry_wait: Duration,
    /// What to blank out of the upstream's error text, which may quote its credentials.
    secrets: Vec<Secret>,
}

impl Service {
    /// `None` if the kind is unknown, which has been reported.
    pub fn read(section: &mut Section<'_>, frame_limit: usize) -> Option<Self> {
        let kind = match section.has("kind") {
            true => section.parsed("kind", Kind::named)?,
            false => Kind::named(if section.has("preset") { "http" } else { "openai-chat" }).ok()?,
        };
        let adapter = (kind.build)(section);
        if kind.remote && section.is_blank("url") {
            section.problem("url", "is required: the upstream's base URL");
        }
        let mut endpoints =
            section.list("url", |url| Endpoint::parse(url, kind.pasted_paths).map(Arc::new)).unwrap_or_default();
        if endpoints.is_empty() {
            endpoints.push(Arc::new(Endpoint::parse("http://built-in.invalid", &[]).ok()?));
        }
        let (headers, mut secrets) = read_headers(section, adapter.api_key_header());
        secrets.extend(endpoints.iter().flat_map(|endpoint| endpoint.query_secrets()));
        let transport = Transport::new(Settings {
            connect_timeout: section.duration("connect_timeout").unwrap_or(Duration::from_secs(10)),
            uses_tls: endpoints.iter().any(|endpoint| endpoint.uses_tls()),
            extra_roots: section.certificates("ca_file"),
            proxy: section.parsed("proxy", Proxy::parse),
            frame_limit,
        });
        Some(Self {
            kind: kind.name,
            abilities: adapter.abilities(),
            adapter,
            per_caller: CallerHeaders::read(section, &headers),
            think_tags: ThinkTags::read(section),
            first_byte_timeout: section.duration("first_byte_timeout").unwrap_or(Duration::from_mins(5)),
            idle_timeout: section.duration("idle_timeout").unwrap_or(Duration::from_mins(5)),
            endpoints,
            transport,
            credentials: Credentials::read(section, &headers),
            headers,
            retries: section.number("retries", 0..=10).unwrap_or(2),
            max_retry_wait: section.duration("max_retry_wait").unwrap_or(Duration::from_secs(5)),
            secrets,
        })
    }

    pub fn endpoints(&self) -> &[Arc<Endpoint>] {
        &self.endpoints
    }

    /// `per_caller` holds forwarded and identity headers. The operator's own headers beat them.
    pub fn link(&self, endpoint: &Arc<Endpoint>, per_caller: &HeaderMap) -> Result<Link, UpstreamError> {
        let mut headers = per_caller.clone();
        headers.extend(self.headers.clone());
        Ok(self.transport.link(Arc::clone(endpoint), headers)?.signed_in_with(self.credentials.clone()))
    }

    /// Addresses in the configured order, ejected ones last: a lone or last address is always tried.
    pub fn attempts(&self) -> Attempts<'_> {
        let mut order: Vec<_> = self.endpoints.iter().collect();
        order.sort_by_cached_key(|endpoint| endpoint.is_ejected());
        Attempts { service: self, order, made: 0 }
    }

    /// Blanks the credentials in the upstream's error text, with those in the headers that went out for a caller.
    pub fn without_secrets(&self, mut text: String, per_caller: &HeaderMap) -> String {
        if let Some(credentials) = &self.credentials {
            text = credentials.without_secrets(text);
        }
        without_secrets(text, self.secrets.iter().map(Secret::expose), per_caller)
    }
}

pub struct Attempts<'s> {
    service: &'s Service,
    order: Vec<&'s Arc<Endpoint>>,
    made: usize,
}

impl<'s> Attempts<'s> {
    pub fn endpoint(&self) -> &'s Arc<Endpoint> {
        self.order[self.made % self.order.len()]
    }

    /// Records an attempt that failed before any output. Returns how long to wait before the next, if there is one.
    pub fn after(&mut self, error: &UpstreamError) -> Option<Duration> {
        // Waiting cures none of these, but another address may have its own account or deployment.
        let is_this_addresses =
            matches!(error.reason, Reason::QuotaExhausted | Reason::UpstreamAuth | Reason::UpstreamNotFound);
        let has_untried_address = self.made + 1 < self.order.len();
        if error.is_transient() || error.reason == Reason::QuotaExhausted {
            self.endpoint().record_failure();
        }
        if !(error.is_transient() || is_this_addresses && has_untried_address) {
            return None;
        }
        if self.service.abilities.side_effects && (error.delivery != Delivery::NotSent || !error.is_transient()) {
            return None;
        }
        self.made += 1;
        let Some(retry) = self.made.checked_sub(self.order.len()) else { return Some(Duration::ZERO) };
        // An address that has used up one of our timeouts is not given another. A 408 or 504 is a status like any other.
        let stayed_silent = error.reason == Reason::Timeout && error.status.is_none();
        if retry >= self.service.retries as usize || stayed_silent || error.is_final {
            return None;
        }
        let backoff =
            Duration::from_millis(200 << retry).min(self.service.max_retry_wait).mul_f64(0.5 + fastrand::f64() / 2.0);
        Some(error.retry_after.map_or(backoff, |asked| asked.max(backoff)))
            .filter(|wait| *wait <= self.service.max_retry_wait)
    }
}

pub fn header_name(name: &str) -> Result<HeaderName, String> {
    const OURS: [HeaderName; 6] = [
        header::HOST,
        header::CONTENT_LENGTH,
        header::TRANSFER_ENCODING,
        header::CONNECTION,
        header::UPGRADE,
        header::ACCEPT_ENCODING,
    ];
    match name.trim().parse() {
        Ok(name) if OURS.contains(&name) => Err(format!("{name} is the gateway's own header")),
        Ok(name) => Ok(name),
        Err(_) => Err(format!("{name:?} is not a header name")),
    }
}

/// The value of a header that carries a credential.
pub fn credential(name: &HeaderName, token: &str) -> Option<HeaderValue> {
    let needs_scheme = name == header::AUTHORIZATION && !token.contains(' ');
    let mut value =
        HeaderValue::try_from(if needs_scheme { format!("Bearer {token}") } else { token.to_owned() }).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// The operator's own headers with the API key, and the secrets among them.
pub fn read_headers(section: &mut Section<'_>, default_key_header: HeaderName) -> (HeaderMap, Vec<Secret>) {
    const UNUSABLE: &str = "holds characters that a header cannot";
    let (mut headers, mut secrets) = (HeaderMap::new(), Vec::new());
    let mut table = section.table_or_empty("headers");
    for (key, text, is_secret) in table.named_values() {
        secrets.extend(is_secret.then(|| Secret::new(&text)));
        match (header_name(&key), HeaderValue::try_from(text)) {
            (Ok(name), Ok(value)) => drop(headers.insert(name, value)),
            (Err(problem), _) => table.problem(&key, problem),
            (_, Err(_)) => table.problem(&key, UNUSABLE),
        }
    }
    let key_header = section.parsed("api_key_header", header_name).unwrap_or(default_key_header);
    if let Some(key) = section.secret("api_key") {
        match credential(&key_header, key.expose()) {
            Some(value) => drop(headers.insert(key_header, value)),
            None => section.problem("api_key", UNUSABLE),
        }
        secrets.push(key);
    }
    (headers, secrets)
}
