//! What an adapter makes requests with. Every read is bounded.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderMap, Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use url::Url;

use super::transport::Client;
use super::{Body, Request, Response, Traffic, UpstreamError, agentcore};
use crate::agui::Reason;
use crate::agui::json::{self, Shape};
use crate::credentials::Credentials;
use crate::memory::Reservation;

/// One run's way to one address of an upstream. Every request carries the credential and the configured headers.
///
/// A request may be sent twice if a kept connection fails under it, unless [`Link::for_input`] has forbidden that.
#[derive(Clone)]
pub struct Link {
    pub(super) client: Client,
    pub(super) headers: Arc<HeaderMap>,
    pub(super) credentials: Option<Credentials>,
    pub(super) frame_limit: usize,
    pub(super) memory: Reservation,
    pub(super) observer: Option<Observer>,
    pub(super) traffic: Option<Traffic>,
}

/// Is told of each request and response, with a label.
type Observer = Arc<dyn Fn(&str, &str) + Send + Sync>;

impl Link {
    /// A link for the request that carries a turn's input. One that is not `repeatable` must arrive at most once.
    pub fn for_input(&self, repeatable: bool) -> Self {
        Self {
            client: self.client.fork(repeatable),
            headers: Arc::clone(&self.headers),
            credentials: self.credentials.clone(),
            frame_limit: self.frame_limit,
            memory: self.memory.clone(),
            observer: self.observer.clone(),
            traffic: None,
        }
    }

    /// For a request that must arrive at most once, and is too frequent to have a fresh connection each time.
    pub fn never_resending(self) -> Self {
        Self { client: self.client.never_resending(), ..self }
    }

    pub fn signed_in_with(self, credentials: Option<Credentials>) -> Self {
        Self { credentials, ..self }
    }

    /// For a host that keeps a session for each thread. `uuid` is the stored thread's, which no request can choose.
    pub fn on_thread(mut self, uuid: &str) -> Self {
        if agentcore::is_runtime(&self.client.endpoint.url) {
            agentcore::set_session(Arc::make_mut(&mut self.headers), uuid);
        }
        self
    }

    /// Has room reserved for the answers that are fetched whole.
    pub fn charged_to(self, memory: Reservation) -> Self {
        Self { memory, ..self }
    }

    pub fn counted_in(self, traffic: Traffic) -> Self {
        Self { traffic: Some(traffic), ..self }
    }

    pub fn observed_by(self, observer: impl Fn(&str, &str) + Send + Sync + 'static) -> Self {
        Self { observer: Some(Arc::new(observer)), ..self }
    }

    /// Lets a frame or a whole answer be `bytes` larger.
    pub fn make_room(&mut self, bytes: usize) {
        self.frame_limit = self.frame_limit.saturating_add(bytes);
    }

    pub fn frame_limit(&self) -> usize {
        self.frame_limit
    }

    /// Whether a connection has been handed a request of this link or its clones. Until then nothing has left.
    pub fn may_have_sent(&self) -> bool {
        self.client.has_sent()
    }

    /// The configured URL with `path` appended, each segment escaped. Its query is kept.
    pub fn url(&self, path: &[&str]) -> Url {
        let mut url = self.client.endpoint.url.clone();
        if let Ok(mut segments) = url.path_segments_mut()
            && !path.is_empty()
        {
            segments.pop_if_empty().extend(path);
        }
        url
    }

    /// `url` must come from [`Link::url`], with at most its path or query changed: it is given the credential.
    pub fn request(&self, method: Method, url: Url) -> Request {
        Request::new(method, url)
    }

    pub fn get(&self, path: &[&str]) -> Request {
        self.request(Method::GET, self.url(path))
    }

    pub fn delete(&self, path: &[&str]) -> Request {
        self.request(Method::DELETE, self.url(path))
    }

    pub fn post(&self, path: &[&str], body: &impl Serialize) -> Request {
        self.request(Method::POST, self.url(path)).json(body)
    }

    /// Sends `request`; the operator's headers beat the adapter's. Any status but 2xx is an error that holds the body.
    pub async fn send(&self, request: Request) -> Result<Response, UpstreamError> {
        // Counted beforehand, since a request that is given up on has been read all the same.
        let traffic = self.traffic.as_ref().filter(|_| !request.body.is_empty());
        if let Some(traffic) = traffic {
            traffic.add(&request.body, request.ending.len());
        }
        self.exchange(request).await.inspect_err(|_| traffic.into_iter().for_each(Traffic::take_back_last))
    }

    /// Sends `request` to the very address that it names, and leaves the status to the caller.
    pub async fn send_for_any_status(&self, request: Request) -> Result<Response, UpstreamError> {
        self.execute(&mut request.headers(HeaderMap::clone(&self.headers))).await
    }

    async fn exchange(&self, request: Request) -> Result<Response, UpstreamError> {
        let mut request = request.headers(HeaderMap::clone(&self.headers));
        if let Some(observer) = &self.observer {
            observer("request", &request.describe());
        }
        let mut response = self.execute(&mut request).await?;
        if request.url == self.client.endpoint.url
            && let Some(path) = path_with_other_slash(&request.url, &response)
        {
            request.url.set_path(&path);
            response = Box::pin(self.execute(&mut request)).await?;
        }
        if let Some(observer) = &self.observer {
            let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
            observer("response", &format!("{} {}", response.status(), content_type.unwrap_or_default()));
        }
        if response.status().is_success() { Ok(response) } else { Err(Box::pin(refusal(response)).await) }
    }

    async fn execute(&self, request: &mut Request) -> Result<Response, UpstreamError> {
        match &self.credentials {
            Some(credentials) => Box::pin(self.execute_with(credentials, request)).await,
            None => self.client.execute(request).await,
        }
    }

    /// A 401 means that nothing was done, so a token that has been revoked is replaced and the request sent again.
    async fn execute_with(&self, credentials: &Credentials, request: &mut Request) -> Result<Response, UpstreamError> {
        request.join_body();
        credentials.authorize(&request.method, &request.url, &mut request.headers, &request.body).await?;
        let response = self.client.execute(request).await?;
        if response.status() != StatusCode::UNAUTHORIZED || !credentials.renew_after_refusal(&request.headers).await {
            return Ok(response);
        }
        credentials.authorize(&request.method, &request.url, &mut request.headers, &request.body).await?;
        self.client.execute(request).await
    }

    /// The whole body of the answer to `request`, which may be as large as a frame.
    pub async fn fetch(&self, request: Request) -> Result<Vec<u8>, UpstreamError> {
        let mut body = Vec::new();
        read_up_to(self.send(request).await?.body_mut(), self.frame_limit, &mut body, &self.memory).await?;
        if body.len() > self.frame_limit {
            return Err(UpstreamError::new(Reason::FrameTooLarge, "an answer is over limits.upstream_frame_size"));
        }
        self.memory.grow(Shape::of(&body).tree_size).await?;
        Ok(json::mend_surrogates(&body).into_owned())
    }

    pub async fn fetch_json<T: DeserializeOwned>(&self, request: Request) -> Result<T, UpstreamError> {
        Ok(serde_json::from_slice(&self.fetch(request).await?)?)
    }
}

/// Where the configured URL is itself the endpoint, the server may want it with or without a trailing slash.
fn path_with_other_slash(url: &Url, response: &Response) -> Option<String> {
    let other = || url.path().strip_suffix('/').map_or_else(|| format!("{}/", url.path()), str::to_owned);
    match response.status() {
        StatusCode::NOT_FOUND if url.path().ends_with('/') && url.path() != "/" => Some(other()),
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => {
            let location = url.join(response.headers().get(LOCATION)?.to_str().ok()?).ok()?;
            Some(other()).filter(|other| other == location.path())
        }
        _ => None,
    }
}

/// The status is the verdict and the body only explains it, so a body that stalls or breaks off is taken as it is.
async fn refusal(mut response: Response) -> UpstreamError {
    const BODY_LIMIT: usize = 16 << 10;
    const BODY_TIMEOUT: Duration = Duration::from_secs(2);
    let mut body = Vec::new();
    timeout(BODY_TIMEOUT, read_up_to(response.body_mut(), BODY_LIMIT, &mut body, &Reservation::default())).await.ok();
    UpstreamError::refusal(response.status(), response.headers(), String::from_utf8_lossy(&body).into_owned())
}

/// Stops reading once `bytes` has more than `limit`.
async fn read_up_to(
    body: &mut Body,
    limit: usize,
    bytes: &mut Vec<u8>,
    memory: &Reservation,
) -> Result<(), UpstreamError> {
    while bytes.len() <= limit
        && let Some(chunk) = body.try_next().await?
    {
        // Once as it is, and once parsed.
        memory.grow(2 * chunk.len()).await?;
        bytes.extend_from_slice(&chunk);
    }
    Ok(())
}
