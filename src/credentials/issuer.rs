//! Requests to the services that issue tokens, and their answers.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, anyhow, ensure};
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE};
use http::{Method, StatusCode};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Proxy, RequestBuilder};
use rustls::pki_types::CertificateDer;
use serde_json::Value;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use url::{Position, Url};

use super::{Grant, Proof};
use crate::toml_reader::{Secret, Section};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Off the cloud, nothing answers at a metadata address.
const LOCAL_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_SIZE: usize = 1 << 20;

/// How issuers are reached. No redirect is followed, and no ambient proxy is used.
pub(super) struct Issuers {
    extra_roots: Vec<CertificateDer<'static>>,
    proxy: Option<Proxy>,
}

/// Only the status and the error's code: an issuer's own words may quote what it was sent.
#[derive(Debug, thiserror::Error)]
#[error("{address} answered HTTP {}{code}", status.as_u16())]
pub(super) struct Refused {
    address: String,
    pub(super) status: StatusCode,
    code: String,
}

impl Issuers {
    pub(super) fn read(section: &mut Section<'_>) -> Self {
        let proxy = section.parsed("proxy", |url| Proxy::all(url).map_err(|_| "must be the URL of an HTTP proxy"));
        Self { extra_roots: section.certificates("ca_file"), proxy }
    }

    pub(super) fn post(&self, url: &str) -> anyhow::Result<RequestBuilder> {
        let builder = self.proxy.iter().cloned().fold(Client::builder().no_proxy(), |builder, to| builder.proxy(to));
        self.request(builder, Method::POST, url)
    }

    pub(super) fn post_form(&self, url: &str, pairs: &[(&str, &str)]) -> anyhow::Result<RequestBuilder> {
        let pairs = pairs.iter().filter(|(_, value)| !value.is_empty());
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        Ok(self.post(url)?.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(body))
    }

    /// A request to the platform's own service on this machine or its link, which no proxy could reach.
    pub(super) fn local(&self, method: Method, url: &str) -> anyhow::Result<RequestBuilder> {
        self.request(Client::builder().no_proxy().connect_timeout(LOCAL_CONNECT_TIMEOUT), method, url)
    }

    /// Each request has a client of its own, since they are many minutes apart.
    fn request(&self, builder: reqwest::ClientBuilder, method: Method, url: &str) -> anyhow::Result<RequestBuilder> {
        let url = parse_url(url).map_err(|problem| anyhow!("the issuer's address {problem}"))?;
        let builder = builder.user_agent(concat!("agui-gateway/", env!("CARGO_PKG_VERSION")));
        let roots = self.extra_roots.iter().map(|root| Certificate::from_der(root)).collect::<Result<Vec<_>, _>>()?;
        // Plain HTTP has to work on a system that has no certificates.
        let builder =
            if url.scheme() == "http" { builder.tls_certs_only(roots) } else { builder.tls_certs_merge(roots) };
        let client = builder.redirect(Policy::none()).timeout(TIMEOUT).build()?;
        Ok(client.request(method, url).header(ACCEPT_ENCODING, "identity"))
    }
}

pub(super) fn parse_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("must be a URL that starts with http:// or https://")?;
    if url.username().is_empty() && url.password().is_none() {
        Ok(url)
    } else {
        Err("must not hold a user name or password")
    }
}

/// The body of a successful answer.
pub(super) async fn fetch_text(request: RequestBuilder) -> anyhow::Result<String> {
    let (client, request) = request.build_split();
    let request = request.map_err(reqwest::Error::without_url)?;
    let address = request.url()[..Position::AfterPath].to_owned();
    let silent = |error: reqwest::Error| anyhow!(error.without_url()).context(format!("no answer from {address}"));
    let mut response = client.execute(request).await.map_err(silent)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(silent)? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= MAX_SIZE, "the answer of {address} is over {MAX_SIZE} bytes");
    }
    let text = String::from_utf8_lossy(&body).trim_start_matches('\u{feff}').trim().to_owned();
    let code = || error_code(&text).map(|code| format!(" ({code})")).unwrap_or_default();
    ensure!(response.status().is_success(), Refused { address, status: response.status(), code: code() });
    Ok(text)
}

pub(super) async fn fetch_json(request: RequestBuilder) -> anyhow::Result<Value> {
    let text = fetch_text(request.header(ACCEPT, "application/json")).await?;
    serde_json::from_str(&text).ok().context("the issuer's answer is not JSON")
}

/// Reads OAuth's answer, which Entra, Google and their metadata services all give.
pub(super) async fn fetch_token(request: RequestBuilder) -> anyhow::Result<Token> {
    let answer = fetch_json(request).await?;
    let expires_in = seconds(&answer["expires_in"]).map(|lifetime| SystemTime::now() + lifetime);
    let expires_on = seconds(&answer["expires_on"]).map(|moment| UNIX_EPOCH + moment);
    Ok(Token { text: Secret::new(member(&answer, "access_token")?), expires_at: expires_in.or(expires_on) })
}

pub(super) struct Token {
    pub(super) text: Secret,
    pub(super) expires_at: Option<SystemTime>,
}

impl Token {
    pub(super) fn into_grant(self, quota_project: Option<String>) -> Grant {
        Grant::new(Proof::Bearer { token: self.text, quota_project }, self.expires_at)
    }
}

pub(super) fn member<'v>(object: &'v Value, key: &str) -> anyhow::Result<&'v str> {
    object[key].as_str().map(str::trim).filter(|text| !text.is_empty()).with_context(|| format!("`{key}` is missing"))
}

/// A number, which Azure writes as a string.
pub(super) fn seconds(value: &Value) -> Option<Duration> {
    const MOST: f64 = 1e11;
    let seconds = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    Duration::try_from_secs_f64(seconds.min(MOST)).ok().filter(|duration| !duration.is_zero())
}

pub(super) fn moment(rfc3339: &str) -> Option<SystemTime> {
    OffsetDateTime::parse(rfc3339, &Rfc3339).ok().map(SystemTime::from)
}

/// The text of the first element of this name.
pub(super) fn xml_text(xml: &str, name: &str) -> Option<String> {
    let (text, _) = xml.split_once(&format!("<{name}>"))?.1.split_once('<')?;
    Some(quick_xml::escape::unescape(text.trim()).ok()?.into_owned())
}

/// OAuth's `error` with Entra's number, Google's `error.status`, or AWS's `Code`.
fn error_code(body: &str) -> Option<String> {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let code = json["error"].as_str().or(json["error"]["status"].as_str()).map(str::to_owned);
    let is_a_name = |code: &String| code.len() <= 40 && code.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    let code = code.or_else(|| xml_text(body, "Code")).filter(is_a_name)?;
    Some(json["error_codes"][0].as_u64().map_or_else(|| code.clone(), |number| format!("{code}, AADSTS{number}")))
}
