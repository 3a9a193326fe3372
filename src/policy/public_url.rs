//! An upstream fetches a part's URL from inside the operator's network, so the URL must point outside it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use url::{Host, Url};

const fn network(first: [u8; 4], prefix: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(first[0], first[1], first[2], first[3])), prefix)
}

const NOT_PUBLIC: [IpNet; 11] = [
    network([0, 0, 0, 0], 8),
    network([10, 0, 0, 0], 8),
    network([100, 64, 0, 0], 10),
    network([127, 0, 0, 0], 8),
    network([169, 254, 0, 0], 16),
    network([172, 16, 0, 0], 12),
    network([192, 0, 0, 0], 24),
    network([192, 168, 0, 0], 16),
    network([198, 18, 0, 0], 15),
    network([224, 0, 0, 0], 3),
    // 6to4 can wrap any of those.
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(0x2002, 0, 0, 0, 0, 0, 0, 0)), 16),
];
const GLOBAL_IPV6: IpNet = IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(0x2000, 0, 0, 0, 0, 0, 0, 0)), 3);

/// Last labels that the public DNS does not have.
const LOCAL_ZONES: [&str; 11] =
    ["localhost", "localdomain", "local", "internal", "intranet", "lan", "home", "corp", "private", "arpa", "svc"];

/// Goes by the text alone. What a public name resolves to is for the upstream's own network rules.
pub fn is_public_https(text: &str) -> bool {
    // Parsers disagree on where the host is in a URL with a backslash, or with a user name.
    let is_plain = |url: &Url| url.scheme() == "https" && !text.contains('\\') && !url.authority().contains('@');
    let is_public = |address: IpAddr| !NOT_PUBLIC.iter().any(|network| network.contains(&address));
    match Url::parse(text).ok().filter(is_plain).as_ref().and_then(Url::host) {
        Some(Host::Ipv4(address)) => is_public(address.into()),
        Some(Host::Ipv6(address)) => GLOBAL_IPV6.contains(&IpAddr::V6(address)) && is_public(address.into()),
        Some(Host::Domain(name)) => {
            name.trim_end_matches('.').rsplit_once('.').is_some_and(|(_, zone)| !LOCAL_ZONES.contains(&zone))
        }
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::is_public_https;

    #[test]
    fn only_public_hosts_pass_however_they_are_spelled() {
        for host in ["example.com", "EXAMPLE.com.:8443", "8.8.8.8", "[2606:4700::1]", "local.example.com"] {
            assert!(is_public_https(&format!("https://{host}/a@b.png")), "{host}");
        }
        let inside = "127.1 0x7f000001 2130706433 0 10.1.2.3 172.31.0.1 192.168.0.1 169.254.1.1 100.64.0.1 [::1] [fd00::1] \
                      [fe80::1] [::ffff:10.0.0.1] [2002:a00:1::] LocalHost localhost. a.localhost db printer.local \
                      api.shop.svc api.shop.svc.cluster.local db.internal example.com@10.0.0.1 example.com\\@10.0.0.1";
        for host in inside.split_whitespace() {
            assert!(!is_public_https(&format!("https://{host}/a.png")), "{host}");
        }
        assert!(!is_public_https("http://example.com/a.png"));
    }
}
