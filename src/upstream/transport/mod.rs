//! Carries a request to an upstream: no redirects, no ambient proxy, no decompression.
//!
//! reqwest does TLS, HTTP/2 and proxies. Plain HTTP/1.1, the usual way to an agent next door, is read straight off
//! the socket by the run's own task: a client library's task, channel and buffers for each connection would cost more
//! than all the translating.

mod chunks;
mod direct;
mod general;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use http::HeaderMap;
use reqwest::{Certificate, Client, Proxy, Request};
use thread_local::ThreadLocal;

pub(super) use self::direct::Pools;
use super::{Endpoint, Link, UpstreamError};

const USER_AGENT: &str = concat!("agui-gateway/", env!("CARGO_PKG_VERSION"));

/// Under the 5 s after which uvicorn and Node close an idle connection, so that a request never races that.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_IDLE: usize = 256;

/// Each item is all that had arrived. It may be polled again after its end.
pub type Body = BoxStream<'static, Result<Bytes, UpstreamError>>;
pub type Response = http::Response<Body>;

/// How one agent's connections are made.
pub struct Transport {
    connect_timeout: Duration,
    uses_tls: bool,
    extra_roots: Vec<Certificate>,
    proxy: Option<Proxy>,
    pub(super) frame_limit: usize,
    /// One for each worker, so that a connection is driven by the thread that reads its tokens.
    clients: ThreadLocal<Client>,
}

impl Transport {
    pub fn new(
        connect_timeout: Duration,
        uses_tls: bool,
        extra_roots: Vec<Certificate>,
        proxy: Option<Proxy>,
        frame_limit: usize,
    ) -> Arc<Self> {
        Arc::new(Self { connect_timeout, uses_tls, extra_roots, proxy, frame_limit, clients: ThreadLocal::new() })
    }

    pub fn link(self: &Arc<Self>, endpoint: Arc<Endpoint>, headers: HeaderMap) -> Result<Link, UpstreamError> {
        let client = self.clients.get_or_try(|| general::client(self))?.clone();
        Ok(Link { transport: Arc::clone(self), client, endpoint, headers, sent: Arc::default() })
    }

    /// Returns once the response's head has arrived, whatever its status.
    pub(super) async fn execute(&self, link: &Link, request: Request) -> Result<Response, UpstreamError> {
        if link.endpoint.uses_tls() || self.proxy.is_some() {
            Box::pin(general::execute(&link.client, request)).await
        } else {
            direct::execute(&link.endpoint.pools, self.connect_timeout, &request).await
        }
    }
}
