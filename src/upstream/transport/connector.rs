//! Opens a connection: TCP, a proxy's tunnel, TLS, and the HTTP version that TLS has agreed on.

use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::{Connection as _, HttpConnector};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::Verifier;
use tokio::time::timeout;
use tower::{BoxError, ServiceExt};
use url::{Position, Url};

use super::pool::{Connection, Pool};
use super::socket::{Io, Socket};
use super::{Proxy, Settings, http2};
use crate::agui::Reason;
use crate::upstream::UpstreamError;

/// Keeps a NAT or a firewall from forgetting a connection while a model thinks.
const TCP_KEEPALIVE: Duration = Duration::from_secs(15);

pub(super) struct Connector {
    tcp: HttpConnector,
    /// Offers HTTP/2 and HTTP/1.1.
    upstream_tls: Arc<ClientConfig>,
    /// Offers nothing, since a proxy is spoken to in HTTP/1.1.
    proxy_tls: Arc<ClientConfig>,
    proxy: Option<Proxy>,
    timeout: Duration,
}

impl Connector {
    pub(super) fn new(settings: &Settings) -> Result<Self, rustls::Error> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        // Each address of a host name gets its share of this, and IPv6 and IPv4 are raced.
        tcp.set_connect_timeout(Some(settings.connect_timeout));

        let proxy_tls = tls_config(settings)?;
        let mut upstream_tls = proxy_tls.clone();
        upstream_tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self {
            tcp,
            upstream_tls: Arc::new(upstream_tls),
            proxy_tls: Arc::new(proxy_tls),
            proxy: settings.proxy.clone(),
            timeout: settings.connect_timeout,
        })
    }

    /// The proxy, if it is to read requests for `url`. Those for `https://` pass through it in a tunnel.
    pub(super) fn forwarding_proxy(&self, url: &Url) -> Option<&Proxy> {
        if url.scheme() == "http" { self.proxy.as_ref() } else { None }
    }

    pub(super) async fn connect(&self, url: &Url, pool: &Arc<Pool>) -> Result<Connection, UpstreamError> {
        match timeout(self.timeout, self.handshake(url, pool)).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(error)) => Err(UpstreamError::unreachable(&*error).not_sent()),
            Err(_) => Err(UpstreamError::new(Reason::Unreachable, "no connection within connect_timeout").not_sent()),
        }
    }

    async fn handshake(&self, url: &Url, pool: &Arc<Pool>) -> Result<Connection, BoxError> {
        let (io, is_http2) = self.dial(url).await?;
        if is_http2 {
            Ok(Connection::Http2(pool.share(http2::Connection::open(io).await?)))
        } else {
            Ok(Connection::Http1(Socket::new(io)))
        }
    }

    /// Also says whether the other end chose HTTP/2.
    async fn dial(&self, url: &Url) -> Result<(Box<dyn Io>, bool), BoxError> {
        let origin: Uri = url[..Position::AfterPort].parse()?;
        let Some(proxy) = &self.proxy else {
            let direct = HttpsConnector::from((self.tcp.clone(), Arc::clone(&self.upstream_tls)));
            return Ok(boxed(direct.oneshot(origin).await?));
        };
        let to_proxy = HttpsConnector::from((self.tcp.clone(), Arc::clone(&self.proxy_tls)));
        if self.forwarding_proxy(url).is_some() {
            return Ok(boxed(to_proxy.oneshot(proxy.uri()).await?));
        }
        let tunnelled = HttpsConnector::from((proxy.tunnel(to_proxy), Arc::clone(&self.upstream_tls)));
        Ok(boxed(tunnelled.oneshot(origin).await?))
    }
}

/// Takes the stream out of its enum, which is as large as a TLS session even for a plain socket.
fn boxed<T>(stream: MaybeHttpsStream<T>) -> (Box<dyn Io>, bool)
where
    T: Io + hyper_util::client::legacy::connect::Connection + 'static,
{
    match stream {
        MaybeHttpsStream::Http(plain) => (Box::new(plain), false),
        secured => {
            let is_http2 = secured.connected().is_negotiated_h2();
            (Box::new(secured), is_http2)
        }
    }
}

fn tls_config(settings: &Settings) -> Result<ClientConfig, rustls::Error> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(Arc::clone(&provider)).with_safe_default_protocol_versions()?;
    // Plain HTTP has to work on a system that has no certificates.
    if !settings.uses_tls && !settings.proxy.as_ref().is_some_and(Proxy::uses_tls) {
        return Ok(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth());
    }
    let verifier = Verifier::new_with_extra_roots(settings.extra_roots.clone(), provider)?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}
