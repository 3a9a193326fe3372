//! The identity providers whose tokens are taken.

use http::HeaderMap;
use serde::Deserialize;

use super::claims::ClaimRules;
use super::jwt::{INVALID, Jwt, MISMATCH};
use super::{Principal, Signer, bad_token};
use crate::refusal::{Cause, Refusal};
use crate::toml_reader::Section;

#[derive(Default)]
pub struct Providers(Vec<Jwt>);

impl Providers {
    /// Reads `[auth.jwt]`, or each `[[auth.jwt]]`.
    pub(super) fn read(auth: &mut Section<'_>, permission: Option<&str>, operator_permission: Option<&str>) -> Self {
        let sections = if auth.is_table("jwt") { Vec::from_iter(auth.table("jwt")) } else { auth.tables("jwt") };
        let are_several = sections.len() > 1;
        let mut providers: Vec<Jwt> = Vec::new();
        for mut section in sections {
            if are_several && section.is_blank("issuer") {
                section.problem("issuer", "is required where there are several providers");
            }
            if !section.has("name") && providers.iter().any(|earlier| earlier.claims.provider.is_none()) {
                section.problem("name", "is required, to keep this provider's callers apart from the earlier one's");
            }
            let is_third_party = are_several && section.has("name");
            let claims = ClaimRules::read(&mut section, permission, operator_permission.filter(|_| is_third_party));
            providers.extend(Jwt::read(&mut section, claims));
        }
        Self(providers)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Of the first provider that has a shared secret.
    pub fn signer(&self) -> Option<&Signer> {
        self.0.iter().find_map(|provider| provider.signer.as_ref())
    }

    /// Takes over the keys that `earlier` has fetched, so that a reload during a provider's outage locks nobody out.
    pub fn inherit(&self, earlier: &Self) {
        for provider in &self.0 {
            earlier.0.iter().for_each(|earlier| provider.inherit(earlier));
        }
    }

    /// For `check --probe`: the key of each `jwks_url`, and what was found there.
    pub async fn probe(&self) -> Vec<(String, Result<String, String>)> {
        let mut findings = Vec::new();
        for (at, provider) in self.0.iter().enumerate() {
            let index = if self.0.len() > 1 { format!("[{at}]") } else { String::new() };
            findings.extend(provider.probe().await.map(|finding| (format!("auth.jwt{index}.jwks_url"), finding)));
        }
        findings
    }

    /// The holder of a session cookie. `None` if there is no such cookie.
    pub async fn verify_cookie(&self, headers: &HeaderMap) -> Result<Option<Principal>, Refusal> {
        let mut outcome = Ok(None);
        for provider in &self.0 {
            let Some(name) = &provider.cookie else { continue };
            let Some(token) = cookie(headers, name)? else { continue };
            outcome = provider.verify(token).await.map(Some);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// The token's own word only picks who is asked to verify it.
    pub(super) async fn verify(&self, token: &str) -> Result<Principal, Refusal> {
        #[derive(Deserialize)]
        struct Unverified {
            iss: String,
        }
        if let [only] = &self.0[..] {
            return only.verify(token).await;
        }
        let claimed = jsonwebtoken::dangerous::insecure_decode::<Unverified>(token).map_err(|_| bad_token(INVALID))?;
        let mut refusal = bad_token(MISMATCH);
        for provider in self.0.iter().filter(|provider| provider.issuers.contains(&claimed.claims.iss)) {
            match provider.verify(token).await {
                Ok(principal) => return Ok(principal),
                // The one that is down may be the token's own.
                Err(_) if refusal.0.cause == Cause::KeysUnavailable => {}
                Err(latest) => refusal = latest,
            }
        }
        Err(refusal)
    }
}

/// A neighbouring site can set a second cookie of the same name, to have the user work in its own account.
fn cookie<'h>(headers: &'h HeaderMap, name: &str) -> Result<Option<&'h str>, Refusal> {
    let pairs =
        headers.get_all(http::header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    let pairs = pairs.filter_map(|pair| str::from_utf8(pair).ok()?.split_once('='));
    let values = pairs.filter(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().trim_matches('"'));
    let mut values = values.filter(|value| !value.is_empty());
    match values.next() {
        Some(first) if values.any(|other| other != first) => Err(bad_token("there are two different session cookies")),
        first => Ok(first),
    }
}
