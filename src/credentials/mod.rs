//! The gateway's own sign-in to another service: OAuth client credentials, AWS, Microsoft Entra or Google.
//!
//! [`Credentials::authorize`] is the one door. A source gives a [`Grant`], and a keeper holds on to it and renews it.
//! Sources read their variables and files anew each time, since a platform rotates them under a running process.

mod aws;
mod azure;
mod google;
mod issuer;
mod keeper;
mod oauth;
mod seal;
mod sigv4;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde::Deserialize;
use url::Url;

use self::issuer::Issuers;
use self::keeper::Keeper;
pub use self::seal::Seal;
use crate::toml_reader::{Secret, Section, without_secrets};

/// Clones share one token.
#[derive(Clone)]
pub struct Credentials(Arc<Keeper>);

/// Why there is no credential, in words for the operator. It holds no secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("`credentials` gave none: {0}")]
pub struct CredentialError(String);

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    OAuth,
    Aws,
    Azure,
    Google,
}

impl Credentials {
    /// Reads the key `credentials` of `parent`, whose own `headers` must leave `Authorization` free.
    /// Nothing is fetched before the first request.
    pub fn read(parent: &mut Section<'_>, headers: &HeaderMap) -> Option<Self> {
        let mut section = parent.table("credentials")?;
        if headers.contains_key(AUTHORIZATION) {
            section.problem("", "needs the Authorization header, which is already taken by the API key or `headers`");
        }
        if !section.has("kind") {
            section.problem("kind", "is required: oauth, aws, azure or google");
        }
        let Some(kind) = section.choice("kind") else {
            section.abandon();
            return None;
        };
        let issuers = Issuers::read(&mut section);
        let source: Box<dyn Source> = match kind {
            Kind::OAuth => Box::new(oauth::OAuth::read(&mut section)?),
            Kind::Aws => Box::new(aws::Aws::read(&mut section)),
            Kind::Azure => Box::new(azure::Azure::read(&mut section)),
            Kind::Google => Box::new(google::Google::read(&mut section)),
        };
        Some(Self(Arc::new(Keeper::new(source, issuers))))
    }

    /// Authorises one request by adding to its `headers`. Call it last, and again for each retry, since a signature
    /// covers the time, the URL and the body. It waits only while there is no valid token.
    pub async fn authorize(
        &self,
        method: &Method,
        url: &Url,
        headers: &mut HeaderMap,
        body: &[u8],
    ) -> Result<(), CredentialError> {
        match &self.0.current().await?.proof {
            Proof::Bearer { token, quota_project } => {
                set_secret(headers, AUTHORIZATION, &format!("Bearer {}", token.expose()))?;
                let name = HeaderName::from_static("x-goog-user-project");
                match quota_project {
                    Some(project) if !headers.contains_key(&name) => set_secret(headers, name, project),
                    _ => Ok(()),
                }
            }
            Proof::Signature(signer) => signer.sign(method, url, headers, body, SystemTime::now()),
        }
    }

    /// For a 401 to a request with these `sent` headers, since a token can be revoked before it expires.
    /// Says whether there is another token now, with which the request is worth sending once more.
    pub async fn renew_after_refusal(&self, sent: &HeaderMap) -> bool {
        let sent = sent.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let Some(sent) = sent else { return false };
        let is_another = |grant: &Grant| grant.secrets().all(|secret| secret != sent);
        self.0.held().is_some_and(|grant| is_another(&grant)) || self.0.renew().await.is_ok_and(|new| is_another(&new))
    }

    /// Blanks the present token in a service's error text. AWS quotes the whole request when it refuses a signature.
    pub fn without_secrets(&self, text: String) -> String {
        let grant = self.0.held();
        without_secrets(text, grant.iter().flat_map(|grant| grant.secrets()), &HeaderMap::new())
    }
}

#[async_trait]
trait Source: Send + Sync {
    async fn fetch(&self, issuers: &Issuers) -> anyhow::Result<Grant>;
}

struct Grant {
    proof: Proof,
    expires_at: SystemTime,
}

enum Proof {
    Bearer { token: Secret, quota_project: Option<String> },
    Signature(sigv4::Signer),
}

impl Grant {
    /// How long a grant is kept whose source names no end.
    const UNSTATED_LIFETIME: Duration = Duration::from_mins(10);

    fn new(proof: Proof, expires_at: Option<SystemTime>) -> Self {
        Self { proof, expires_at: expires_at.unwrap_or_else(|| SystemTime::now() + Self::UNSTATED_LIFETIME) }
    }

    fn secrets(&self) -> impl Iterator<Item = &str> {
        let secrets = match &self.proof {
            Proof::Bearer { token, .. } => [Some(token.expose()), None],
            Proof::Signature(signer) => [Some(signer.keys.secret_access_key()), signer.keys.session_token()],
        };
        secrets.into_iter().flatten()
    }
}

fn set_secret(headers: &mut HeaderMap, name: HeaderName, value: &str) -> Result<(), CredentialError> {
    let unusable = |_| CredentialError("the credential holds characters that a header cannot".to_owned());
    let mut value = HeaderValue::try_from(value).map_err(unusable)?;
    value.set_sensitive(true);
    headers.insert(name, value);
    Ok(())
}

/// An environment variable that is set and not blank.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn is_switched_on(name: &str) -> bool {
    variable(name).is_some_and(|text| text.eq_ignore_ascii_case("true"))
}

/// The file at `path`, which `named_by` names. The path stays out of the error, since people put the secret there.
fn read_file(path: &str, named_by: &str) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| anyhow::anyhow!("cannot read the file that {named_by} names: {error}"))?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}

/// A file in the user's home folder, if it exists.
fn file_at_home(name: &str) -> Option<String> {
    Some(format!("{}/{name}", variable("HOME")?)).filter(|path| std::path::Path::new(path).exists())
}
