//! Learns from an agent's card how to speak to it. The card's addresses are never used: they are whatever its author
//! typed, and the credential is for the configured one.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use http::Method;
use parking_lot::Mutex;
use serde::Deserialize;
use url::Url;

use super::protocol::{Dialect, Protocol};
use crate::agui::Reason;
use crate::toml_reader::Section;
use crate::upstream::{Link, UpstreamError};

const CARD_LIFETIME: Duration = Duration::from_secs(60);

pub struct Cards {
    dialect: Option<Dialect>,
    streaming: Option<bool>,
    /// By address, since an agent's replicas may be upgraded one at a time.
    known: Mutex<HashMap<Url, (Protocol, Instant)>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Card {
    supported_interfaces: Option<Vec<Interface>>,
    capabilities: Option<Capabilities>,
    /// Version 0.3 describes its main interface at the top level.
    url: Option<String>,
    preferred_transport: Option<String>,
    protocol_version: Option<String>,
    additional_interfaces: Option<Vec<Interface>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Interface {
    url: Option<String>,
    protocol_binding: Option<String>,
    transport: Option<String>,
    protocol_version: Option<String>,
    tenant: Option<String>,
}

#[derive(Deserialize)]
struct Capabilities {
    streaming: Option<bool>,
}

impl Cards {
    pub fn read(section: &mut Section<'_>) -> Self {
        Self { dialect: section.choice("protocol"), streaming: section.get("streaming"), known: Mutex::default() }
    }

    pub async fn protocol(&self, link: &Link) -> Result<Protocol, UpstreamError> {
        let address = link.url(&[]);
        if let Some((protocol, _)) = self.known.lock().get(&address).filter(|(_, read)| read.elapsed() < CARD_LIFETIME)
        {
            return Ok(protocol.clone());
        }
        let (protocol, _) = self.discover(link).await?;
        self.known.lock().insert(address, (protocol.clone(), Instant::now()));
        Ok(protocol)
    }

    /// The protocol, and a clause that tells an operator how it was chosen.
    pub async fn discover(&self, link: &Link) -> Result<(Protocol, String), UpstreamError> {
        let assumed = |dialect| Protocol::new(dialect, self.streaming.unwrap_or(true));
        if let Some(dialect) = self.dialect {
            return Ok((assumed(dialect), "`protocol` is set, so no agent card was read".into()));
        }
        let Some(card) = fetch_card(link).await? else {
            return Ok((assumed(Dialect::Current), "no agent card was found".into()));
        };
        let (protocol, path) = card.choose(link.url(&[]).path()).ok_or_else(|| {
            UpstreamError::new(Reason::Rejected, "the agent card offers neither JSON-RPC nor HTTP+JSON of version 1")
        })?;
        let streaming = self.streaming.unwrap_or(protocol.streaming);
        Ok((Protocol { streaming, ..protocol }, format!("its card gives the endpoint's path as {path}")))
    }
}

impl Card {
    /// The interface at the configured path if there is one, and the best otherwise, with the path that it states.
    pub fn choose(self, configured_path: &str) -> Option<(Protocol, String)> {
        let streaming = self.capabilities.and_then(|capabilities| capabilities.streaming).unwrap_or(false);
        // A card for both versions says 0.3 at the top level.
        let interfaces = self.supported_interfaces.filter(|listed| !listed.is_empty()).unwrap_or_else(|| {
            let protocol_version = self.protocol_version.or(Some("0.3".into()));
            let main = Interface {
                url: self.url,
                protocol_binding: None,
                transport: self.preferred_transport,
                protocol_version,
                tenant: None,
            };
            std::iter::once(main).chain(self.additional_interfaces.unwrap_or_default()).collect()
        });
        let usable = interfaces.iter().filter_map(|interface| Some((interface.dialect()?, interface)));
        let elsewhere = |path: &str| path.trim_end_matches('/') != configured_path.trim_end_matches('/');
        let (dialect, interface) =
            usable.min_by_key(|(dialect, interface)| (elsewhere(&interface.path()), *dialect))?;
        let tenant = interface.tenant.as_deref().filter(|tenant| !tenant.is_empty()).map(Into::into);
        Some((Protocol { dialect, streaming, tenant }, interface.path()))
    }
}

impl Interface {
    fn dialect(&self) -> Option<Dialect> {
        let legacy =
            self.protocol_version.as_ref().map_or(self.transport.is_some(), |version| version.starts_with('0'));
        let binding = self.protocol_binding.as_ref().or(self.transport.as_ref()).map(|name| name.to_ascii_uppercase());
        match (binding.as_deref().unwrap_or("JSONRPC"), legacy) {
            ("JSONRPC", false) => Some(Dialect::Current),
            ("JSONRPC", true) => Some(Dialect::Legacy),
            ("HTTP+JSON", false) => Some(Dialect::Rest),
            _ => None,
        }
    }

    fn path(&self) -> String {
        let url = self.url.as_deref().and_then(|url| Url::parse(url).ok());
        url.map_or_else(|| "/".to_owned(), |url| url.path().to_owned())
    }
}

/// Looks below the endpoint and then below each of its parents, under the card's name and its older one.
async fn fetch_card(link: &Link) -> Result<Option<Card>, UpstreamError> {
    let mut url = link.url(&[]);
    let endpoint = url.path().trim_end_matches('/').to_owned();
    for base in std::iter::successors(Some(endpoint.as_str()), |path| Some(path.rsplit_once('/')?.0)) {
        for name in ["agent-card.json", "agent.json"] {
            url.set_path(&format!("{base}/.well-known/{name}"));
            match link.fetch_json(link.request(Method::GET, url.clone())).await {
                Err(error) if error.is_transient() => return Err(error),
                Err(_) => {}
                Ok(card) => return Ok(Some(card)),
            }
        }
    }
    Ok(None)
}
