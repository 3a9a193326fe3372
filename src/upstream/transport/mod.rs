//! The HTTP client for upstreams. It follows no redirect and knows no ambient proxy.
//!
//! It is no pooling client, for three reasons. An HTTP/1.1 connection is read by the run that uses it, so a token crosses
//! no task and a silent stream holds no buffer. A request can insist on a fresh connection. And an HTTP/2 connection
//! that is full gets a second one beside it, where a pooling client would queue.

mod body;
mod connector;
mod http1;
mod http2;
mod pool;
mod proxy;
mod request;
mod socket;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::HeaderMap;
use rustls::pki_types::CertificateDer;

pub use self::body::{Body, Response};
use self::connector::Connector;
pub(super) use self::pool::Pools;
use self::pool::{Connection, Pool};
pub use self::proxy::Proxy;
pub use self::request::Request;
use self::request::Target;
use super::{Endpoint, Link, UpstreamError};

/// How one agent's connections are made.
pub struct Transport {
    settings: Settings,
    /// Made on first use, since that reads the system's certificates.
    connector: OnceLock<Arc<Connector>>,
}

pub struct Settings {
    pub connect_timeout: Duration,
    /// Whether any address is `https://`.
    pub uses_tls: bool,
    /// Trusted besides the system's.
    pub extra_roots: Vec<CertificateDer<'static>>,
    pub proxy: Option<Proxy>,
    pub frame_limit: usize,
}

impl Transport {
    pub fn new(settings: Settings) -> Self {
        Self { settings, connector: OnceLock::new() }
    }

    pub fn link(&self, endpoint: Arc<Endpoint>, headers: HeaderMap) -> Result<Link, UpstreamError> {
        let client = Client {
            connector: self.connector()?,
            endpoint,
            repeatable: true,
            resends: true,
            has_sent: Arc::default(),
        };
        Ok(Link {
            client,
            headers: Arc::new(headers),
            credentials: None,
            frame_limit: self.settings.frame_limit,
            memory: Default::default(),
            observer: None,
            traffic: None,
        })
    }

    fn connector(&self) -> Result<Arc<Connector>, UpstreamError> {
        if let Some(connector) = self.connector.get() {
            return Ok(Arc::clone(connector));
        }
        let connector =
            Connector::new(&self.settings).map_err(|error| UpstreamError::unreachable(&error).not_sent())?;
        Ok(Arc::clone(self.connector.get_or_init(|| Arc::new(connector))))
    }
}

/// Sends requests to one address. Clones share what [`Client::has_sent`] says.
#[derive(Clone)]
pub(super) struct Client {
    connector: Arc<Connector>,
    pub(super) endpoint: Arc<Endpoint>,
    /// Whether it is harmless if the upstream gets a request twice.
    repeatable: bool,
    /// Whether a request is sent again if a kept connection fails under it.
    resends: bool,
    has_sent: Arc<AtomicBool>,
}

impl Client {
    /// A client for the same address that has sent nothing yet.
    pub(super) fn fork(&self, repeatable: bool) -> Self {
        Self { repeatable, has_sent: Arc::default(), ..self.clone() }
    }

    pub(super) fn never_resending(self) -> Self {
        Self { resends: false, ..self }
    }

    /// Whether a connection has been handed a request.
    pub(super) fn has_sent(&self) -> bool {
        self.has_sent.load(Ordering::Relaxed)
    }

    /// Returns once the response's head has arrived, whatever its status.
    ///
    /// An upstream may close a kept connection at any time, and nothing tells whether it read the request first.
    /// So only a repeatable request takes that risk.
    pub(super) async fn execute(&self, request: &Request) -> Result<Response, UpstreamError> {
        let pool = self.endpoint.pools.local();
        if self.repeatable
            && let Some(kept) = pool.take()
        {
            let sent = self.send(kept, request, &pool).await;
            let is_unanswered = sent.as_ref().is_err_and(|error| !error.is_not_http);
            if !is_unanswered || !self.resends {
                return sent;
            }
        }
        let fresh = Box::pin(self.connector.connect(&self.endpoint.url, &pool)).await?;
        self.send(fresh, request, &pool).await
    }

    async fn send(
        &self,
        connection: Connection,
        request: &Request,
        pool: &Arc<Pool>,
    ) -> Result<Response, UpstreamError> {
        let target = match (&connection, self.connector.forwarding_proxy(&request.url)) {
            (Connection::Http2(_), _) => Target::Http2,
            (Connection::Http1(_), Some(proxy)) => Target::Proxy(proxy),
            (Connection::Http1(_), None) => Target::Http1,
        };
        let request = request.to_wire(target)?;
        self.has_sent.store(true, Ordering::Relaxed);
        let response = match connection {
            Connection::Http1(socket) => http1::send(socket, request, Arc::clone(pool)).await,
            Connection::Http2(stream) => Box::pin(stream.send(request)).await,
        };
        response.map(body::decoded)
    }
}
