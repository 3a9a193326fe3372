//! Requests to the addresses that a server names for its sign-in. They may lead no further inside than the server is.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Proxy};
use rmcp::transport::OAuthAddressPolicy;
use rmcp::transport::auth::{OAuthHttpClient, OAuthHttpClientError, OAuthHttpClientFuture, OAuthHttpRequest};
use tokio::net::lookup_host;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use url::Url;

use crate::toml_reader::Section;

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_SIZE: usize = 64 << 10;

#[derive(Clone)]
struct Rule {
    server: Url,
    extra_roots: Vec<Certificate>,
    proxy: Option<Proxy>,
}

pub(super) struct Reach {
    rule: Rule,
    /// Made on first use, since that reads the system's certificates.
    client: OnceCell<Client>,
}

impl Reach {
    pub(super) fn read(section: &mut Section<'_>, server: &Url) -> Self {
        let extra_roots =
            section.certificates("ca_file").iter().filter_map(|it| Certificate::from_der(it).ok()).collect();
        let proxy = section.text("proxy").and_then(|url| Proxy::all(url).ok());
        Self { rule: Rule { server: server.clone(), extra_roots, proxy }, client: OnceCell::new() }
    }

    /// Plain HTTP will do only where the operator has chosen it for the server itself.
    pub(super) fn allows_scheme_of(&self, url: &Url) -> bool {
        url.scheme() == "https" || url.scheme() == self.rule.server.scheme()
    }

    pub(super) async fn send(
        &self,
        request: http::Request<Vec<u8>>,
    ) -> Result<http::Response<Vec<u8>>, OAuthHttpClientError> {
        let request = reqwest::Request::try_from(request)?;
        if !self.allows_scheme_of(request.url())
            || !OAuthAddressPolicy::new(&self.rule.server).allows_url(request.url())
        {
            return Err(format!("the server may not name {}", request.url().origin().ascii_serialization()).into());
        }
        let build = async || {
            let rule = self.rule.clone();
            Ok::<_, OAuthHttpClientError>(
                spawn_blocking(move || rule.client(true).or_else(|_| rule.client(false))).await??,
            )
        };
        let mut response = self.client.get_or_try_init(build).await?.execute(request).await?;
        let mut whole = http::Response::new(Vec::new());
        (*whole.status_mut(), *whole.headers_mut()) = (response.status(), response.headers().clone());
        // A probe of the server itself may get a stream, of which only the head matters.
        let is_stream = whole.headers().get("content-type").is_some_and(|it| it.as_bytes().starts_with(b"text/event-"));
        while !is_stream && let Some(chunk) = response.chunk().await? {
            whole.body_mut().extend_from_slice(&chunk);
            if whole.body().len() > MAX_SIZE {
                return Err("the answer is over 64 KiB".into());
            }
        }
        Ok(whole)
    }
}

impl OAuthHttpClient for Reach {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(self.send(request.request))
    }
}

impl Rule {
    /// Plain HTTP has to work on a system that has no certificates.
    fn client(&self, with_system_roots: bool) -> reqwest::Result<Client> {
        let builder = Client::builder()
            .user_agent(concat!("agui-gateway/", env!("CARGO_PKG_VERSION")))
            .no_proxy()
            .redirect(Policy::none())
            .retry(reqwest::retry::never())
            .timeout(TIMEOUT)
            // Requests are far apart, and come from any worker.
            .pool_max_idle_per_host(0);
        let builder = match self.proxy.clone() {
            Some(proxy) => builder.proxy(proxy),
            None => builder.dns_resolver(Arc::new(self.clone())),
        };
        let roots = self.extra_roots.clone();
        if with_system_roots { builder.tls_certs_merge(roots) } else { builder.tls_certs_only(roots) }.build()
    }
}

/// The connection is made to the very addresses that have been checked.
impl Resolve for Rule {
    fn resolve(&self, name: Name) -> Resolving {
        let server = self.server.clone();
        Box::pin(async move {
            let (mut policy, own_host) = (OAuthAddressPolicy::new(&server), server.host_str().unwrap_or_default());
            let mut found: Vec<SocketAddr> = lookup_host((name.as_str(), 0)).await?.collect();
            if name.as_str() != own_host && found.iter().any(|address| !policy.allows_resolved_ip(address.ip())) {
                // A server inside a company signs in at a provider inside it.
                let mut own = lookup_host((own_host, 0)).await.into_iter().flatten();
                if own.any(|address| !policy.allows_resolved_ip(address.ip())) {
                    policy = policy.allowing_private_addresses();
                }
                found.retain(|address| policy.allows_resolved_ip(address.ip()));
            }
            match found.is_empty() {
                true => Err(format!("the server may not name {}, which has no public address", name.as_str()).into()),
                false => Ok(Box::new(found.into_iter()) as Addrs),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::toml_reader::Document;

    #[tokio::test]
    async fn a_server_outside_cannot_name_an_address_inside() {
        let inside = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        inside.set_nonblocking(true).unwrap();
        // An address for documentation. Nothing is sent to the server itself here.
        let server = Url::parse("https://203.0.113.7/mcp").unwrap();
        let reach = Reach::read(&mut Document::new(None, "").root().unwrap(), &server);
        for start in ["https://127.0.0.1", "https://localhost", "https://2130706433", "http://127.0.0.1"] {
            let url = format!("{start}:{}/token", inside.local_addr().unwrap().port());
            assert!(reach.send(http::Request::get(&url).body(Vec::new()).unwrap()).await.is_err(), "{url}");
            assert!(inside.accept().is_err(), "{url} was reached");
        }
    }
}
