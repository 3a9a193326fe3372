//! What an adapter makes requests with. Every read is bounded.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::TryStreamExt;
use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use reqwest::{Client, Request, RequestBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::{Body, Endpoint, Response, Transport, UpstreamError};
use crate::agui::{Reason, json};

/// One run's way to one address of an upstream. Every request carries the credential and the configured headers.
#[derive(Clone)]
pub struct Link {
    pub(super) transport: Arc<Transport>,
    pub(super) client: Client,
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) headers: HeaderMap,
    /// Set once a request may have left. Shared with clones.
    pub(super) sent: Arc<AtomicBool>,
}

impl Link {
    /// A link for the request that carries a turn's input. One that is not `repeatable` must arrive at most once.
    pub fn for_input(&self, _repeatable: bool) -> Self {
        Self { sent: Arc::default(), ..self.clone() }
    }

    /// Whether a request on this link may have reached the upstream.
    pub fn may_have_sent(&self) -> bool {
        self.sent.load(Ordering::Relaxed)
    }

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
        self.sent.store(true, Ordering::Relaxed);
        let mut response = self.transport.execute(self, request).await?;
        if let Some(respelled) = spare.and_then(|request| with_other_slash(request, &response)) {
            response = Box::pin(self.transport.execute(self, respelled)).await?;
        }
        if response.status().is_success() {
            return Ok(response);
        }
        let body = read_up_to(response.body_mut(), ERROR_BODY_LIMIT).await.unwrap_or_default();
        Err(UpstreamError::refusal(response.status(), response.headers(), String::from_utf8_lossy(&body).into_owned()))
    }

    /// The whole body of the answer to `request`, which may be as large as a frame.
    pub async fn fetch(&self, request: RequestBuilder) -> Result<Vec<u8>, UpstreamError> {
        let body = read_up_to(self.send(request).await?.body_mut(), self.transport.frame_limit).await?;
        if body.len() > self.transport.frame_limit {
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
async fn read_up_to(body: &mut Body, limit: usize) -> Result<Vec<u8>, UpstreamError> {
    let mut bytes = Vec::new();
    while bytes.len() <= limit
        && let Some(chunk) = body.try_next().await?
    {
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}
