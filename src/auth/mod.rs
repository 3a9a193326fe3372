//! Who is calling, and what they may do.

mod caller;
mod claims;
mod jwks;
mod jwt;
mod key_source;
mod keys;
mod own_tokens;
mod principal;
mod providers;
mod proxy;
mod signer;

use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

pub use self::caller::Caller;
pub use self::own_tokens::{OperatorToken, VisitorToken};
pub use self::principal::Principal;
pub use self::providers::Providers;
use self::proxy::Proxy;
pub use self::signer::Signer;
use crate::refusal::{Cause, Refusal};
use crate::toml_reader::Section;

pub struct Auth {
    pub allow_anonymous: bool,
    pub permission: Option<String>,
    /// Without one, there are no operator routes.
    pub operator_permission: Option<String>,
    pub providers: Providers,
    api_keys: Vec<ApiKey>,
    proxy: Option<Proxy>,
}

struct ApiKey {
    /// Digests are compared, so that the time taken does not tell a key's length either.
    digest: [u8; 32],
    subject: String,
    scopes: Vec<String>,
}

impl Auth {
    pub fn read(section: &mut Section<'_>) -> Self {
        let allow_anonymous = section.get("allow_anonymous").unwrap_or(false);
        if !allow_anonymous && ["jwt", "api_keys", "proxy"].into_iter().all(|key| section.is_blank(key)) {
            let advice = "add [auth.jwt], [[auth.api_keys]] or [auth.proxy], or set allow_anonymous = true";
            section.problem("", format_args!("lets nobody in; {advice}"));
        }
        let mut api_keys: Vec<ApiKey> = Vec::new();
        for mut entry in section.tables("api_keys") {
            let subject = entry.required_text("subject", "the name of the key's holder");
            let scopes = entry.texts("scopes").unwrap_or_default();
            let Some(digest) = entry.required_secret("key").map(|key| Sha256::digest(key.expose()).into()) else {
                continue;
            };
            if api_keys.iter().any(|other| other.digest == digest) {
                entry.problem("", "has the same key as an earlier entry");
            }
            api_keys.push(ApiKey { digest, subject, scopes });
        }
        let (permission, operator_permission) = (section.text("permission"), section.text("operator_permission"));
        if operator_permission.is_some() && operator_permission == permission {
            section.problem("operator_permission", "is the permission that every caller has");
        }
        let providers = Providers::read(section, permission.as_deref(), operator_permission.as_deref());
        let proxy = section.table("proxy").and_then(|mut section| Proxy::read(&mut section));
        Self { allow_anonymous, permission, operator_permission, providers, api_keys, proxy }
    }

    pub fn admits_anonymous(&self) -> bool {
        self.allow_anonymous && self.permission.is_none()
    }

    pub fn trusts_a_proxy(&self) -> bool {
        self.proxy.is_some()
    }

    /// The holder of an API key or a JWT.
    pub async fn verify(&self, credential: &str) -> Result<Principal, Refusal> {
        match self.key_holder(credential) {
            Some(holder) => Ok(holder),
            None if self.providers.is_empty() => Err(bad_token("the API key is not valid")),
            None => self.providers.verify(credential).await,
        }
    }

    /// The user whom the proxy in front has signed in. `headers` have come from a trusted one.
    pub fn vouched_for(&self, headers: &HeaderMap) -> Result<Option<Principal>, Refusal> {
        self.proxy.as_ref().map_or(Ok(None), |proxy| proxy.principal(headers))
    }

    fn key_holder(&self, credential: &str) -> Option<Principal> {
        self.api_keys.first()?;
        let digest = Sha256::digest(credential);
        let key = self
            .api_keys
            .iter()
            .fold(None, |found, key| if key.digest.ct_eq(&digest).into() { Some(key) } else { found })?;
        Some(Principal::new(Caller::new(format!("key:{}", key.subject)), key.scopes.clone()))
    }
}

pub fn shown_credential(headers: &HeaderMap) -> Result<Option<&str>, Refusal> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default().trim());
    let bearer = text(AUTHORIZATION.as_str()).map(|value| match value.split_once(' ') {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token.trim_start()),
        _ => Err(bad_token("the Authorization header must be Bearer, a space and the token")),
    });
    match (bearer, text("x-api-key")) {
        (Some(Err(_)) | None, Some(key)) => Ok(Some(key)),
        (bearer, _) => bearer.transpose(),
    }
}

pub fn no_credential() -> Refusal {
    challenge("send a token in an Authorization: Bearer header", "Bearer")
}

pub fn bad_token(message: &'static str) -> Refusal {
    challenge(message, "Bearer error=\"invalid_token\"")
}

fn challenge(message: &'static str, header: &'static str) -> Refusal {
    Cause::Unauthenticated.because(message).with_header(WWW_AUTHENTICATE, HeaderValue::from_static(header))
}
