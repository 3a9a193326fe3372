//! Makes HS256 tokens.

use std::time::Duration;

use jsonwebtoken::{EncodingKey, Header};
use serde_json::{Map, Value};

use crate::toml_reader::Secret;

pub struct Signer {
    pub secret: Secret,
    pub issuer: Option<String>,
    pub audience: Option<String>,
    pub audience_claim: String,
    pub subject_claim: String,
    /// Otherwise all permissions go in `permissions`.
    pub uses_scope: bool,
}

impl Signer {
    pub fn sign(&self, subject: &str, scopes: &[String], lifetime: Duration) -> jsonwebtoken::errors::Result<String> {
        let now = jsonwebtoken::get_current_timestamp();
        // In `scope`, the group `former admin` would read as two.
        let (spaced, plain): (Vec<&str>, Vec<&str>) =
            scopes.iter().map(String::as_str).partition(|name| !self.uses_scope || name.contains(char::is_whitespace));
        let claims = [
            ("sub", Some(subject.into())),
            (&self.subject_claim, Some(subject.into())),
            ("iat", Some(now.into())),
            ("exp", Some(now.saturating_add(lifetime.as_secs()).into())),
            ("iss", self.issuer.clone().map(Value::String)),
            (&self.audience_claim, self.audience.clone().map(Value::String)),
            ("scope", (!plain.is_empty()).then(|| plain.join(" ").into())),
            ("permissions", (!spaced.is_empty()).then(|| spaced.into())),
        ];
        let claims: Map<_, _> =
            claims.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
        jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(self.secret.expose().as_bytes())?)
    }
}
