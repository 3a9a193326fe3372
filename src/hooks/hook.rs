//! One receiver, and one signed request to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use super::EventType;
use crate::agui::Reason;
use crate::clock;
use crate::credentials::Credentials;
use crate::toml_reader::Section;
use crate::upstream::{Endpoint, Proxy, Settings, Transport, UpstreamError};

pub(super) const TIMEOUT: Duration = Duration::from_secs(15);

type Signer = Hmac<Sha256>;

pub struct Hook {
    /// Stands for the address in the store, since that may hold a key.
    pub key: String,
    /// As much of the address as a log may have.
    pub(super) origin: String,
    endpoint: Arc<Endpoint>,
    transport: Transport,
    credentials: Option<Credentials>,
    /// Several while a secret is being replaced.
    signers: Vec<Signer>,
    /// `None` for all.
    events: Option<Vec<EventType>>,
    /// It has answered 410, and gets nothing more until the configuration is loaded again.
    is_gone: AtomicBool,
}

impl Hook {
    pub(super) fn read(section: &mut Section<'_>) -> Option<Self> {
        let url = section.required_text("url", "the address that events are posted to");
        let endpoint = section.parsed("url", |url| Endpoint::parse(url, &[]));
        let signers = section.required_secret("secret").and_then(|secret| {
            let signers: Option<Vec<_>> = secret.expose().split_whitespace().map(signer).collect();
            if signers.is_none() {
                let advice = "make one with: echo whsec_$(openssl rand -base64 32)";
                section.problem("", format_args!("the secret must be whsec_ and 24 to 64 bytes in base64; {advice}"));
            }
            signers
        });
        let events = section.list("events", Section::word::<EventType>);
        if section.has("events") && section.is_blank("events") {
            section.problem("events", "is empty; leave it out for all events");
        }
        let transport = Transport::new(Settings {
            connect_timeout: TIMEOUT,
            uses_tls: endpoint.as_ref().is_some_and(Endpoint::uses_tls),
            extra_roots: section.certificates("ca_file"),
            proxy: section.parsed("proxy", Proxy::parse),
            frame_limit: 64 << 10,
        });
        let credentials = Credentials::read(section, &HeaderMap::new());
        Some(Self {
            key: hex::encode(&Sha256::digest(&url)[..8]),
            origin: url::Url::parse(&url).ok()?.origin().ascii_serialization(),
            endpoint: Arc::new(endpoint?),
            transport,
            credentials,
            signers: signers?,
            events,
            is_gone: AtomicBool::new(false),
        })
    }

    pub(super) fn wants(&self, kind: EventType) -> bool {
        !self.is_gone() && self.events.as_ref().is_none_or(|events| events.contains(&kind))
    }

    pub(super) fn is_gone(&self) -> bool {
        self.is_gone.load(Ordering::Relaxed)
    }

    /// Each try is signed afresh, since receivers refuse an old timestamp.
    pub(super) async fn send(&self, id: &str, body: &str) -> Result<(), UpstreamError> {
        let time = (clock::now() / 1000).to_string();
        let signatures: Vec<String> = self.signers.iter().map(|signer| signature(signer, id, &time, body)).collect();
        let mut headers = HeaderMap::new();
        for (name, value) in
            [("webhook-id", id), ("webhook-timestamp", &time), ("webhook-signature", &signatures.join(" "))]
        {
            headers.extend(HeaderValue::from_str(value).map(|value| (HeaderName::from_static(name), value)));
        }
        let link = self.transport.link(Arc::clone(&self.endpoint), headers)?.signed_in_with(self.credentials.clone());
        let request = link.post(&[], &serde_json::from_str::<&RawValue>(body)?);
        let sent = timeout(TIMEOUT, link.send(request)).await;
        let sent = sent.map_err(|_| UpstreamError::new(Reason::Timeout, "no answer in time"))?;
        if sent.as_ref().is_err_and(|error| error.status == Some(StatusCode::GONE)) {
            self.is_gone.store(true, Ordering::Relaxed);
        }
        sent.map(drop)
    }
}

fn signer(secret: &str) -> Option<Signer> {
    let key = STANDARD_NO_PAD.decode(secret.strip_prefix("whsec_").unwrap_or(secret).trim_end_matches('=')).ok()?;
    Signer::new_from_slice(&key).ok().filter(|_| (24..=64).contains(&key.len()))
}

fn signature(signer: &Signer, id: &str, time: &str, body: &str) -> String {
    let mac = signer.clone().chain_update(format!("{id}.{time}.{body}")).finalize();
    format!("v1,{}", STANDARD.encode(mac.into_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_is_the_one_that_openssl_makes() {
        let signer = signer("whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=").unwrap();
        let signed = signature(&signer, "evt_1", "1798761600", r#"{"type":"run.finished"}"#);
        assert_eq!(signed, "v1,2dX1NO+tbiWPbi2MdsRFdMFDbqbX6mcyZv9VzLVnXDQ=");
    }
}
