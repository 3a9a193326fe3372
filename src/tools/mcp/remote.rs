//! A server with a `url`, and one HTTP request to it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE, LOCATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use url::Url;

use super::fault::Fault;
use super::message::MAX_MESSAGE;
use super::{Behalf, OAuth, Settings};
use crate::credentials::Credentials;
use crate::toml_reader::{Secret, Section, without_secrets};
use crate::upstream::{self, CallerHeaders, Endpoint, Proxy, Response, Transport, read_headers};

pub(super) struct Remote {
    pub(super) url: Url,
    pub(super) per_caller: CallerHeaders,
    pub(super) oauth: Option<Arc<OAuth>>,
    endpoint: Arc<Endpoint>,
    transport: Transport,
    headers: HeaderMap,
    credentials: Option<Credentials>,
    secrets: Vec<Secret>,
    /// The server redirects to add or take away a trailing slash.
    wants_other_slash: AtomicBool,
}

pub(super) struct HttpRequest {
    pub(super) method: Method,
    /// On the server's own origin. `None` is the configured address.
    pub(super) url: Option<Url>,
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
    pub(super) is_call: bool,
}

impl Remote {
    pub(super) fn read(
        section: &mut Section<'_>,
        name: &str,
        connect_timeout: Duration,
        settings: &Settings<'_>,
    ) -> Option<Self> {
        let (url, endpoint) = section.parsed("url", |text| match Url::parse(text) {
            Ok(mut url) if matches!(url.scheme(), "http" | "https") => {
                url.set_fragment(None);
                Ok((url, Arc::new(Endpoint::parse(text, &[])?)))
            }
            _ => Err("must be an http:// or https:// URL, such as http://127.0.0.1:9000/mcp".to_owned()),
        })?;
        let (headers, secrets) = read_headers(section, AUTHORIZATION);
        let transport = Transport::new(upstream::Settings {
            // A server that cannot be reached is then told from one that is silent.
            connect_timeout: connect_timeout.mul_f64(0.9),
            uses_tls: endpoint.uses_tls(),
            extra_roots: section.certificates("ca_file"),
            proxy: section.parsed("proxy", Proxy::parse),
            frame_limit: MAX_MESSAGE,
        });
        let per_caller = CallerHeaders::read(section, &headers);
        let oauth = OAuth::read(section, name, &url, &headers, settings).map(Arc::new);
        if oauth.is_some() && per_caller.uses(&AUTHORIZATION) {
            section.problem("oauth", "needs the Authorization header, which `identity` or `forward_headers` has");
        }
        Some(Self {
            per_caller,
            oauth,
            credentials: Credentials::read(section, &headers),
            wants_other_slash: AtomicBool::new(false),
            url,
            endpoint,
            transport,
            headers,
            secrets,
        })
    }

    pub(super) fn names_callers(&self) -> bool {
        self.per_caller.has_identity() || self.per_caller.forwards_any() || self.oauth.is_some()
    }

    /// Returns the response, whatever its status, unless that calls for an account.
    pub(super) async fn send(&self, behalf: &Behalf, request: &HttpRequest) -> Result<Response, Fault> {
        if self.oauth.is_none() {
            return self.send_with(None, behalf, request).await;
        }
        let token = behalf.account.access(behalf, None).await?.map(|access| access.token);
        let mut response = self.send_with(token.as_ref(), behalf, request).await?;
        // A 401 means that nothing was done, and a token can be revoked before it expires.
        if response.status() == StatusCode::UNAUTHORIZED
            && token.is_some()
            && let Some(renewed) = behalf.account.access(behalf, token.as_ref()).await?
        {
            response = self.send_with(Some(&renewed.token), behalf, request).await?;
        }
        let challenges = response.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let challenge = challenges.collect::<Vec<_>>().join(", ");
        match response.status() {
            StatusCode::UNAUTHORIZED => Err(Fault::NeedsAccount(challenge)),
            StatusCode::FORBIDDEN if challenge.contains("insufficient_scope") => Err(Fault::NeedsAccount(challenge)),
            _ => Ok(response),
        }
    }

    /// The operator's own headers beat those of the caller.
    async fn send_with(
        &self,
        token: Option<&Secret>,
        behalf: &Behalf,
        request: &HttpRequest,
    ) -> Result<Response, Fault> {
        let mut headers = behalf.headers();
        if let Some(mut value) = token.and_then(|it| HeaderValue::try_from(format!("Bearer {}", it.expose())).ok()) {
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        headers.extend(self.headers.clone());
        headers.extend(request.headers.clone());
        let link = self.transport.link(Arc::clone(&self.endpoint), headers)?.signed_in_with(self.credentials.clone());
        let link = if request.is_call { link.never_resending() } else { link };
        let send_to = async |url: Url| {
            let mut outgoing = link.request(request.method.clone(), url);
            if !request.body.is_empty() {
                outgoing = outgoing.json_bytes(request.body.clone());
            }
            link.send_for_any_status(outgoing).await
        };

        let had_other_slash = self.wants_other_slash.load(Relaxed);
        let url = request.url.clone().unwrap_or_else(|| self.address(had_other_slash));
        let response = send_to(url.clone()).await?;
        // Any other address must not get the credentials.
        let other = || self.address(!had_other_slash);
        if request.url.is_none() && redirect_of(&url, &response).is_some_and(|to| to.path() == other().path()) {
            self.wants_other_slash.store(!had_other_slash, Relaxed);
            return Ok(send_to(other()).await?);
        }
        Ok(response)
    }

    fn address(&self, with_other_slash: bool) -> Url {
        let (mut url, path) = (self.url.clone(), self.url.path());
        if with_other_slash {
            url.set_path(&path.strip_suffix('/').map_or_else(|| format!("{path}/"), str::to_owned));
        }
        url
    }

    /// An error may quote the address and the credentials.
    pub(super) fn without_secrets(&self, mut text: String, per_caller: &HeaderMap) -> String {
        if let Some(credentials) = &self.credentials {
            text = credentials.without_secrets(text);
        }
        without_secrets(text, self.secrets.iter().map(Secret::expose).chain(self.url.query()), per_caller)
    }
}

fn redirect_of(url: &Url, response: &Response) -> Option<Url> {
    let keeps_method = matches!(response.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
    url.join(response.headers().get(LOCATION).filter(|_| keeps_method)?.to_str().ok()?).ok()
}

pub(super) fn is_event_stream(response: &Response) -> bool {
    let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    content_type.is_some_and(|text| text.to_ascii_lowercase().contains("text/event-stream"))
}
