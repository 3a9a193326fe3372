//! Verifies and signs JSON Web Tokens.

use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, EncodingKey, Header, Validation};
use serde_json::{Map, Value};

use super::jwks::{Jwks, KeySet};
use super::key_source::KeySource;
use super::keys::Key;
use super::{Caller, Principal, bad_token};
use crate::refusal::{Cause, Refusal};
use crate::toml_reader::{Secret, Section};

const MAX_SUBJECT_BYTES: usize = 512;

pub struct Jwt {
    keys: Keys,
    /// Present where tokens are signed with a shared secret, which lets the `token` command make some.
    pub signer: Option<Signer>,
    /// One for each family of algorithms, since a `Validation` takes only one.
    validations: Vec<Validation>,
    subject_claim: String,
}

enum Keys {
    Fixed(Arc<KeySet>),
    Fetched(Arc<Jwks>),
}

impl Jwt {
    pub(super) fn read(section: &mut Section<'_>) -> Option<Self> {
        const SOURCES: [&str; 5] = ["secret", "secret_env", "secret_file", "public_key_file", "jwks_url"];
        if SOURCES.iter().filter(|key| section.has(key)).count() != 1 {
            section.problem("", "needs exactly one of secret_env, secret_file, public_key_file and jwks_url");
        }
        let (issuer, audience) = (section.text("issuer"), section.texts("audience").filter(|names| !names.is_empty()));
        if section.has("jwks_url") && (issuer.is_none() || audience.is_none()) {
            section.problem("jwks_url", "needs issuer and audience, or any token from that provider would pass");
        }
        let subject_claim = section.text("subject_claim").unwrap_or_else(|| "sub".to_owned());
        let leeway = section.duration_from("leeway", Duration::ZERO).unwrap_or(Duration::from_secs(5));
        let validations = [Algorithm::HS256, Algorithm::RS256, Algorithm::ES256, Algorithm::EdDSA].map(|algorithm| {
            let mut validation = Validation::new_for_family(algorithm.family());
            (validation.leeway, validation.validate_nbf, validation.validate_aud) =
                (leeway.as_secs(), true, audience.is_some());
            // Naming an issuer or audience does not by itself refuse a token that has none.
            if let Some(issuer) = &issuer {
                validation.set_issuer(&[issuer]);
                validation.required_spec_claims.insert("iss".to_owned());
            }
            if let Some(audience) = &audience {
                validation.set_audience(audience);
                validation.required_spec_claims.insert("aud".to_owned());
            }
            validation
        });
        let secret = section.secret("secret");
        let keys = read_keys(section, secret.as_ref())?;
        let audience = audience.and_then(|names| names.into_iter().next());
        let signer = secret.map(|secret| Signer { secret, issuer, audience, subject_claim: subject_claim.clone() });
        Some(Self { keys, signer, validations: validations.into(), subject_claim })
    }

    /// Takes over the keys that `earlier` has fetched, so that a reload during a provider's outage locks nobody out.
    pub fn inherit(&self, earlier: &Self) {
        if let (Keys::Fetched(new), Keys::Fetched(old)) = (&self.keys, &earlier.keys)
            && new.source.url == old.source.url
        {
            new.cached.store(old.cached.load_full());
        }
    }

    /// For `check --probe`. `None` if there is nothing to reach.
    pub async fn probe(&self) -> Option<Result<String, String>> {
        let Keys::Fetched(jwks) = &self.keys else { return None };
        Some(
            jwks.fetch()
                .await
                .map(|count| format!("{count} signing keys"))
                .map_err(|error| format!("{error}; check `jwks_url`")),
        )
    }

    pub(super) async fn verify(&self, token: &str) -> Result<Principal, Refusal> {
        const INVALID: &str = "the token is not valid";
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
        let subject = match claims.get(&self.subject_claim) {
            Some(Value::String(text)) if !text.trim().is_empty() && text.len() <= MAX_SUBJECT_BYTES => text.clone(),
            Some(Value::Number(number)) => number.to_string(),
            _ => return Err(bad_token("the token has no usable subject")),
        };
        let lists = ["scope", "scp", "permissions"].into_iter().filter_map(|name| claims.get(name));
        let scopes = lists.flat_map(|list| match list {
            Value::Array(items) => items.iter().filter_map(Value::as_str).collect(),
            other => other.as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>(),
        });
        let caller = Caller { owner: format!("jwt:{subject}") };
        Ok(Principal { caller, scopes: scopes.map(str::to_owned).collect(), token: Some(Secret::new(token)) })
    }
}

/// What is wrong with a token whose signature is good.
fn explain(error: &ErrorKind) -> Option<&'static str> {
    match error {
        ErrorKind::ExpiredSignature => Some("the token has expired"),
        ErrorKind::ImmatureSignature => Some("the token is not valid yet"),
        ErrorKind::InvalidIssuer | ErrorKind::InvalidAudience => Some("the token's issuer or audience does not match"),
        ErrorKind::MissingRequiredClaim(_) => Some("the token lacks a required claim: exp, iss or aud"),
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
    let fetched = section.parsed("jwks_url", |url| KeySource::new(url, roots));
    let fixed = secret.and_then(|secret| Key::from_secret(secret.expose())).or(public);
    let fixed = fixed.map(|key| Keys::Fixed(Arc::new(KeySet { keys: vec![key], fetched_at: None })));
    fixed.or(fetched.map(|source| Keys::Fetched(Arc::new(Jwks::new(source, max_age, min_interval)))))
}

/// Makes HS256 tokens.
pub struct Signer {
    pub secret: Secret,
    pub issuer: Option<String>,
    pub audience: Option<String>,
    pub subject_claim: String,
}

impl Signer {
    pub fn sign(&self, subject: &str, scopes: &[String], lifetime: Duration) -> jsonwebtoken::errors::Result<String> {
        let now = jsonwebtoken::get_current_timestamp();
        let claims = [
            ("sub", Some(subject.into())),
            (&self.subject_claim, Some(subject.into())),
            ("iat", Some(now.into())),
            ("exp", Some(now.saturating_add(lifetime.as_secs()).into())),
            ("iss", self.issuer.clone().map(Value::String)),
            ("aud", self.audience.clone().map(Value::String)),
            ("scope", (!scopes.is_empty()).then(|| scopes.join(" ").into())),
        ];
        let claims: Map<_, _> =
            claims.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
        jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(self.secret.expose().as_bytes())?)
    }
}
