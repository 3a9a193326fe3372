//! HTTP to an upstream: no redirects, no ambient proxy, and bounded reads.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use reqwest::{Certificate, Client, Proxy, Request, RequestBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use thread_local::ThreadLocal;
use url::Url;

use super::{Body, Endpoint, UpstreamError};
use crate::agui::{Reason, json};

/// How one agent's connections are made.
pub struct Transport {
    connect_timeout: Duration,
    uses_tls: bool,
    extra_roots: Vec<Certificate>,
    proxy: Option<Proxy>,
    frame_limit: usize,
    /// A pool for each worker, so that a connection is driven by the thread that reads its tokens.
    clients: ThreadLocal<Client>,
}

impl Transport {
    pub fn new(
        connect_timeout: Duration,
        uses_tls: bool,
        extra_roots: Vec<Certificate>,
        proxy: Option<Proxy>,
        frame_limit: usize,
    ) -> Self {
        Self { connect_timeout, uses_tls, extra_roots, proxy, frame_limit, clients: ThreadLocal::new() }
    }

    pub fn link(&self, endpoint: Arc<Endpoint>, headers: HeaderMap) -> Result<Link, UpstreamError> {
        Ok(Link { client: self.client()?.clone(), endpoint, headers, frame_limit: self.frame_limit })
    }

    pub fn client(&self) -> reqwest::Result<&Client> {
        self.clients.get_or_try(|| {
            let builder = Client::builder()
                .user_agent(concat!("agui-gateway/", env!("CARGO_PKG_VERSION")))
                .redirect(reqwest::redirect::Policy::none())
                .no_proxy()
                .no_gzip()
                .no_brotli()
                .no_zstd()
                .no_deflate()
                .connect_timeout(self.connect_timeout)
                // Under the 5 s after which uvicorn and Node close an idle connection, so a request never races that.
                .pool_idle_timeout(Duration::from_secs(4))
                .pool_max_idle_per_host(256)
                // Stalled streams must not use up the window of the connection that they share.
                .http2_initial_stream_window_size(256 << 10)
                .http2_initial_connection_window_size(1 << 30);
            let builder = self.proxy.iter().cloned().fold(builder, reqwest::ClientBuilder::proxy);
            match self.uses_tls {
                true => builder.tls_certs_merge(self.extra_roots.clone()).build(),
                false => builder.tls_certs_only([]).build(),
            }
        })
    }
}

/// One run's way to one address of an upstream. Every request carries the credential and the configured headers.
#[derive(Clone)]
pub struct Link {
    client: Client,
    endpoint: Arc<Endpoint>,
    headers: HeaderMap,
    frame_limit: usize,
}

impl Link {
    /// The configured URL with `path` appended, each segment escaped. Its query is kept.
    pub fn url(&self, path: &[&str]) -> Url {
        let mut url = self.endpoint.url.clone();
        if let Ok(mut segments) = url.path_segments_mut()
            && !path.is_empty()
        {
            segments.pop_if_empty().extend(path);
        }
        url
    }

    /// `url` must come from [`Link::url`], with at most its path or query changed: it is given the credential.
    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.client.request(method, url)
    }

    pub fn get(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::GET, self.url(path))
    }

    pub fn delete(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::DELETE, self.url(path))
    }

    pub fn post(&self, path: &[&str], body: &impl Serialize) -> RequestBuilder {
        let request = self.request(Method::POST, self.url(path));
        request.header(CONTENT_TYPE, HeaderValue::from_static("application/json")).body(json::to_vec(body))
    }

    /// Sends `request`; the operator's headers beat the adapter's. Any status but 2xx is an error that holds the body.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, UpstreamError> {
        const ERROR_BODY_LIMIT: usize = 16 << 10;
        let request = request.headers(self.headers.clone()).build()?;
        let spare = (*request.url() == self.endpoint.url).then(|| request.try_clone()).flatten();
        let mut response = self.client.execute(request).await?;
        if let Some(respelled) = spare.and_then(|request| with_other_slash(request, &response)) {
            response = self.client.execute(respelled).await?;
        }
        if response.status().is_success() {
            return Ok(response);
        }
        let body = read_up_to(&mut response, ERROR_BODY_LIMIT).await.unwrap_or_default();
        Err(UpstreamError::refusal(response.status(), response.headers(), String::from_utf8_lossy(&body).into_owned()))
    }

    /// The whole body of the answer to `request`, which may be as large as a frame.
    pub async fn fetch(&self, request: RequestBuilder) -> Result<Vec<u8>, UpstreamError> {
        let body = read_up_to(&mut self.send(request).await?, self.frame_limit).await?;
        if body.len() > self.frame_limit {
            return Err(UpstreamError::new(Reason::FrameTooLarge, "an answer is over limits.upstream_frame_size"));
        }
        Ok(json::mend_surrogates(&body).into_owned())
    }

    pub async fn fetch_json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, UpstreamError> {
        Ok(serde_json::from_slice(&self.fetch(request).await?)?)
    }
}

/// Where the configured URL is itself the endpoint, the server may want it with or without a trailing slash.
fn with_other_slash(mut request: Request, response: &Response) -> Option<Request> {
    let path = request.url().path();
    let other = path.strip_suffix('/').map_or_else(|| format!("{path}/"), str::to_owned);
    let wanted = match response.status() {
        StatusCode::NOT_FOUND => path.ends_with('/') && !other.is_empty(),
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => {
            request.url().join(response.headers().get(LOCATION)?.to_str().ok()?).ok()?.path() == other
        }
        _ => false,
    };
    request.url_mut().set_path(&other);
    wanted.then_some(request)
}

/// Stops reading once it has more than `limit` bytes.
async fn read_up_to(response: &mut Response, limit: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() <= limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

pub(super) fn body_of(response: Response) -> Body {
    response.bytes_stream().map_err(UpstreamError::from).boxed()
}
