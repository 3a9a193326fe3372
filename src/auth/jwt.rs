//! Verifies one provider's JSON Web Tokens.

use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, Validation};
use serde_json::{Map, Value};

use super::claims::ClaimRules;
use super::jwks::{Jwks, KeySet};
use super::key_source::KeySource;
use super::keys::Key;
use super::{Principal, Signer, bad_token};
use crate::refusal::{Cause, Refusal};
use crate::toml_reader::{Secret, Section};

pub(super) const INVALID: &str = "the token is not valid";
pub(super) const MISMATCH: &str = "the token's issuer or audience does not match";

/// In bytes, as RFC 7518 asks.
const SHORTEST_SECRET: usize = 32;

pub(super) struct Jwt {
    keys: Keys,
    /// Present where tokens are signed with a shared secret, which lets the `token` command make some.
    pub(super) signer: Option<Signer>,
    /// One for each family of algorithms, since a `Validation` takes only one.
    validations: Vec<Validation>,
    pub(super) issuers: Vec<String>,
    audience: Option<Vec<String>>,
    pub(super) claims: ClaimRules,
    /// A cookie that may hold the token.
    pub(super) cookie: Option<String>,
}

enum Keys {
    Fixed(Arc<KeySet>),
    Fetched(Arc<Jwks>),
}

impl Jwt {
    pub(super) fn read(section: &mut Section<'_>, claims: ClaimRules) -> Option<Self> {
        const SOURCES: [&str; 3] = ["secret", "public_key_file", "jwks_url"];
        if SOURCES.iter().filter(|key| section.has(key)).count() != 1 {
            section.problem("", "needs exactly one of secret_env, secret_file, public_key_file and jwks_url");
        }
        let issuers = section.texts("issuer").unwrap_or_default().into_iter();
        let issuers: Vec<String> = issuers.filter(|issuer| !issuer.is_empty()).collect();
        let audience = section.texts("audience").filter(|names| !names.is_empty());
        if section.has("jwks_url") && (issuers.is_empty() || audience.is_none()) {
            section.problem("jwks_url", "needs issuer and audience, or any token from that provider would pass");
        }
        let cookie = section.parsed("cookie", |name| {
            let is_plain =
                !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic() && !b"=;,\"".contains(&byte));
            is_plain.then(|| name.to_owned()).ok_or("must be the name of a cookie")
        });
        let leeway = section.duration_from("leeway", Duration::ZERO).unwrap_or(Duration::from_secs(5));
        let validations = [Algorithm::HS256, Algorithm::RS256, Algorithm::ES256, Algorithm::EdDSA].map(|algorithm| {
            let mut validation = Validation::new_for_family(algorithm.family());
            validation.leeway = leeway.as_secs();
            validation.validate_nbf = true;
            // The audience may be in any claim, so it is checked with the others.
            validation.validate_aud = false;
            if !issuers.is_empty() {
                validation.set_issuer(&issuers);
                // Naming an issuer does not by itself refuse a token that has none.
                validation.required_spec_claims.insert("iss".to_owned());
            }
            validation
        });
        let secret = section.secret("secret");
        if secret.as_ref().is_some_and(|secret| secret.expose().len() < SHORTEST_SECRET) {
            let advice = "make one with `openssl rand -hex 32`";
            section.problem(
                "",
                format_args!("has a secret of under {SHORTEST_SECRET} bytes, which can be guessed; {advice}"),
            );
        }
        let keys = read_keys(section, secret.as_ref())?;
        let signer = secret.map(|secret| Signer {
            secret,
            issuer: issuers.first().cloned(),
            audience: audience.iter().flatten().next().cloned(),
            audience_claim: claims.audience.clone(),
            subject_claim: claims.subject.clone(),
            uses_scope: claims.takes_scopes(),
        });
        Some(Self { keys, signer, validations: validations.into(), issuers, audience, claims, cookie })
    }

    pub(super) fn inherit(&self, earlier: &Self) {
        if let (Keys::Fetched(new), Keys::Fetched(old)) = (&self.keys, &earlier.keys)
            && new.source.url == old.source.url
        {
            new.cached.store(old.cached.load_full());
        }
    }

    /// For `check --probe`. `None` if there is nothing to reach.
    pub(super) async fn probe(&self) -> Option<Result<String, String>> {
        let Keys::Fetched(jwks) = &self.keys else { return None };
        Some(
            jwks.fetch()
                .await
                .map(|count| format!("{count} signing keys"))
                .map_err(|error| format!("{error}; check `jwks_url`")),
        )
    }

    pub(super) async fn verify(&self, token: &str) -> Result<Principal, Refusal> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| bad_token(INVALID))?;
        let set = match &self.keys {
            Keys::Fixed(set) => Arc::clone(set),
            Keys::Fetched(jwks) => jwks.keys_for(&header).await,
        };
        if set.keys.is_empty() {
            return Err(Cause::KeysUnavailable.because("the identity provider's signing keys cannot be fetched"));
        }
        let validation = self.validations.iter().find(|validation| validation.algorithms.contains(&header.alg));
        let mut problem = INVALID;
        for (key, validation) in
            set.keys.iter().filter(|key| key.fits(&header)).filter_map(|key| Some(key).zip(validation))
        {
            match jsonwebtoken::decode::<Map<String, Value>>(token, &key.material, validation) {
                Ok(verified) => return self.principal(&verified.claims, token),
                Err(error) => problem = explain(error.kind()).unwrap_or(problem),
            }
        }
        Err(bad_token(problem))
    }

    fn principal(&self, claims: &Map<String, Value>, token: &str) -> Result<Principal, Refusal> {
        match &self.audience {
            Some(audience) if !self.claims.is_meant_for(claims, audience) => return Err(bad_token(MISMATCH)),
            None if self.claims.names_an_audience(claims) => {
                return Err(bad_token("the token is for an audience, and auth.jwt.audience is not set"));
            }
            _ => {}
        }
        let principal = Principal::new(self.claims.caller(claims)?, self.claims.permissions(claims));
        Ok(Principal { token: Some(Secret::new(token)), ..principal })
    }
}

/// What is wrong with a token whose signature is good.
fn explain(error: &ErrorKind) -> Option<&'static str> {
    match error {
        ErrorKind::ExpiredSignature => Some("the token has expired"),
        ErrorKind::ImmatureSignature => Some("the token is not valid yet"),
        ErrorKind::InvalidIssuer => Some(MISMATCH),
        ErrorKind::MissingRequiredClaim(_) => Some("the token lacks a required claim: exp or iss"),
        _ => None,
    }
}

fn read_keys(section: &mut Section<'_>, secret: Option<&Secret>) -> Option<Keys> {
    let public = section.file("public_key_file").and_then(|pem| {
        let key = Key::from_pem(&pem);
        key.is_none()
            .then(|| section.problem("public_key_file", "is not an RSA, EC or Ed25519 public key in PEM form"));
        key
    });
    let max_age = section.duration("jwks_max_age").unwrap_or(Duration::from_mins(10));
    let min_interval = section.duration("jwks_min_interval").unwrap_or(Duration::from_secs(5));
    let roots = section.certificates("ca_file");
    let proxy = section.parsed("proxy", |url| reqwest::Proxy::all(url).map_err(|_| "must be the URL of an HTTP proxy"));
    let fetched = section.parsed("jwks_url", |url| KeySource::new(url, roots, proxy));
    let fixed = secret.and_then(|secret| Key::from_secret(secret.expose())).or(public);
    let fixed = fixed.map(|key| Keys::Fixed(Arc::new(KeySet { keys: vec![key], fetched_at: None })));
    fixed.or(fetched.map(|source| Keys::Fetched(Arc::new(Jwks::new(source, max_age, min_interval)))))
}
