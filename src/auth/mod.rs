//! Who is calling, and what they may do.

mod caller;
mod claims;
mod jwks;
mod jwt;
mod key_source;
mod keys;
mod providers;
mod signer;

use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

pub use self::caller::Caller;
pub use self::providers::Providers;
pub use self::signer::Signer;
use crate::refusal::{Cause, Refusal};
use crate::toml_reader::{Secret, Section};

pub struct Auth {
    pub allow_anonymous: bool,
    pub permission: Option<String>,
    /// Without one, there are no operator routes.
    pub operator_permission: Option<String>,
    pub providers: Providers,
    api_keys: Vec<ApiKey>,
}

struct ApiKey {
    /// Digests are compared, so that the time taken does not tell a key's length either.
    digest: [u8; 32],
    subject: String,
    scopes: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Principal {
    pub caller: Caller,
    pub scopes: Vec<String>,
    /// The JWT that the caller showed. An API key is the gateway's own, so it is never kept or passed on.
    pub token: Option<Secret>,
}

impl Principal {
    pub fn anonymous() -> Self {
        Self { caller: Caller::anonymous(), scopes: Vec::new(), token: None }
    }

    pub fn has(&self, permission: Option<&str>) -> bool {
        permission.is_none_or(|permission| self.scopes.iter().any(|scope| scope == permission))
    }

    pub fn require(&self, permission: Option<&str>) -> Result<(), Refusal> {
        match permission.filter(|_| !self.has(permission)) {
            Some(permission) => Err(Cause::Forbidden.because(format!("the {permission} permission is required"))),
            None => Ok(()),
        }
    }
}

impl Auth {
    pub fn read(section: &mut Section<'_>) -> Self {
        let allow_anonymous = section.get("allow_anonymous").unwrap_or(false);
        if !allow_anonymous && section.is_blank("jwt") && section.is_blank("api_keys") {
            section.problem("", "lets nobody in; add [auth.jwt] or [[auth.api_keys]], or set allow_anonymous = true");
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
        Self { allow_anonymous, permission, operator_permission, providers: Providers::read(section), api_keys }
    }

    /// A bad credential is refused even where none is needed, so that a caller never becomes anonymous unawares.
    pub async fn authenticate(&self, headers: &HeaderMap) -> Result<Principal, Refusal> {
        match shown_credential(headers)? {
            None if self.allow_anonymous && self.permission.is_none() => Ok(Principal::anonymous()),
            None => Err(challenge("send a token in an Authorization: Bearer header", "Bearer")),
            Some(credential) if let Some(holder) = self.key_holder(credential) => Ok(holder),
            Some(_) if self.providers.is_empty() => Err(bad_token("the API key is not valid")),
            Some(token) => self.providers.verify(token).await,
        }
    }

    fn key_holder(&self, credential: &str) -> Option<Principal> {
        self.api_keys.first()?;
        let digest = Sha256::digest(credential);
        let key = self
            .api_keys
            .iter()
            .fold(None, |found, key| if key.digest.ct_eq(&digest).into() { Some(key) } else { found })?;
        Some(Principal {
            caller: Caller { owner: format!("key:{}", key.subject) },
            scopes: key.scopes.clone(),
            token: None,
        })
    }
}

fn shown_credential(headers: &HeaderMap) -> Result<Option<&str>, Refusal> {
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

fn bad_token(message: &'static str) -> Refusal {
    challenge(message, "Bearer error=\"invalid_token\"")
}

fn challenge(message: &'static str, header: &'static str) -> Refusal {
    Cause::Unauthenticated.because(message).with_header(WWW_AUTHENTICATE, HeaderValue::from_static(header))
}
