use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use url::Url;

use super::{Source, tls};
use crate::toml_reader::Section;

pub struct Server {
    pub listen: SocketAddr,
    pub admin_listen: Option<SocketAddr>,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    /// Starts with a slash and does not end with one; empty for the root.
    pub base_path: String,
    /// Where browsers reach the gateway.
    pub public_url: Option<Url>,
    pub default_agent: Option<String>,
    pub keep_alive: Duration,
    pub drain: Duration,
    /// As browsers send them, or `*`.
    pub cors_origins: Vec<String>,
    pub trusted_proxies: Vec<IpNet>,
    pub workers: usize,
    pub playground: bool,
}

impl Server {
    pub(super) fn read(section: &mut Section<'_>, source: &Source) -> Self {
        let listen =
            source.listen.or(section.parsed("listen", parse_address)).unwrap_or((Ipv4Addr::LOCALHOST, 8080).into());
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            listen,
            admin_listen: source.admin_listen.or(section.parsed("admin_listen", parse_address)),
            tls: section.table("tls").and_then(|mut section| tls::read(&mut section)),
            base_path: section.parsed("base_path", parse_path).unwrap_or_else(|| "/ag-ui".to_owned()),
            public_url: section.parsed("public_url", parse_public_url),
            default_agent: section.text("default_agent"),
            keep_alive: section.duration("keep_alive").unwrap_or(Duration::from_secs(15)),
            drain: section.duration_from("drain", Duration::ZERO).unwrap_or(Duration::from_secs(25)),
            cors_origins: section.list("cors_origins", parse_origin).unwrap_or_default(),
            trusted_proxies: section.list("trusted_proxies", parse_network).unwrap_or_default(),
            workers: section.number("workers", 1..=256).unwrap_or_else(cores),
            playground: section.get("playground").unwrap_or(listen.ip().to_canonical().is_loopback()),
        }
    }

    pub fn is_loopback(&self) -> bool {
        self.listen.ip().to_canonical().is_loopback()
    }
}

pub(super) fn parse_address(text: &str) -> Result<SocketAddr, String> {
    // `localhost` may have an IPv6 address as well, but the IPv4 one is what every client tries.
    let resolved = text.trim().to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    resolved.ok_or_else(|| "must be an address and a port, such as 127.0.0.1:8080".to_owned())
}

pub(super) fn parse_path(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "/-._~".contains(c);
    let path = text.split('/').filter(|segment| !segment.is_empty()).map(|segment| format!("/{segment}")).collect();
    text.chars().all(allowed).then_some(path).ok_or("must be a plain path, such as /ag-ui")
}

fn parse_public_url(text: &str) -> Result<Url, &'static str> {
    let is_plain = |url: &Url| url.query().is_none() && url.fragment().is_none() && !url.authority().contains('@');
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(url));
    url.ok_or("must be the gateway's address, such as https://agents.example.com")
}

fn parse_origin(text: &str) -> Result<String, String> {
    let is_origin = |url: &Url| url.has_host() && matches!(url.path(), "" | "/") && !text.contains('*');
    match Url::parse(text).ok().filter(is_origin) {
        Some(url) => Ok(url[..url::Position::AfterPort].to_owned()),
        None if text == "*" => Ok(text.to_owned()),
        None => Err(format!("{text:?} is not an origin such as https://app.example.com")),
    }
}

fn parse_network(text: &str) -> Result<IpNet, String> {
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.map_err(|_| format!("{text:?} is not an address or a network such as 10.0.0.0/8"))
}
