use http::header::PROXY_AUTHORIZATION;
use http::uri::Scheme;
use http::{Uri, request};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

/// An HTTP proxy, with the credentials that its URL holds.
#[derive(Clone)]
pub struct Proxy(Intercept);

impl Proxy {
    pub fn parse(url: &str) -> Result<Self, &'static str> {
        let any_upstream = Uri::from_static("http://upstream.invalid");
        match Matcher::builder().all(url).build().intercept(&any_upstream) {
            Some(proxy) if matches!(proxy.uri().scheme_str(), Some("http" | "https")) => Ok(Self(proxy)),
            _ => Err("must be the URL of an HTTP proxy"),
        }
    }

    pub(super) fn uri(&self) -> Uri {
        self.0.uri().clone()
    }

    pub(super) fn uses_tls(&self) -> bool {
        self.0.uri().scheme() == Some(&Scheme::HTTPS)
    }

    /// Reaches an upstream with `CONNECT`, and the proxy itself with `connector`.
    pub(super) fn tunnel<C>(&self, connector: C) -> Tunnel<C> {
        let tunnel = Tunnel::new(self.uri(), connector);
        match self.0.basic_auth() {
            Some(credentials) => tunnel.with_auth(credentials.clone()),
            None => tunnel,
        }
    }

    /// For a request that the proxy reads and forwards.
    pub(super) fn authorize(&self, request: request::Builder) -> request::Builder {
        match self.0.basic_auth() {
            Some(credentials) => request.header(PROXY_AUTHORIZATION, credentials),
            None => request,
        }
    }
}
