//! Verification keys. The key decides which algorithms a token may use, never the token.

use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Header};

pub(super) struct Key {
    pub(super) id: Option<String>,
    pub(super) material: DecodingKey,
    algorithms: Vec<Algorithm>,
}

impl Key {
    fn new(material: DecodingKey) -> Self {
        Self { id: None, algorithms: material.family().algorithms().to_vec(), material }
    }

    pub(super) fn from_secret(secret: &str) -> Option<Self> {
        DecodingKey::from_secret(secret.as_bytes()).ok().map(Self::new)
    }

    pub(super) fn from_pem(pem: &str) -> Option<Self> {
        let readers = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
        readers
            .iter()
            .find_map(|read| read(pem.as_bytes()).ok())
            .filter(|_| !pem.contains("PRIVATE KEY"))
            .map(Self::new)
    }

    /// `None` for a key that is not a public signing key of a kind that we know. A set may hold such keys too.
    pub(super) fn from_jwk(jwk: serde_json::Value) -> Option<Self> {
        let algorithm =
            jwk.get("alg").map(|name| serde_json::from_value::<Algorithm>(name.clone())).transpose().ok()?;
        let jwk: Jwk = serde_json::from_value(jwk).ok()?;
        let mut key = Self::new(DecodingKey::from_jwk(&jwk).ok()?);
        key.algorithms.retain(|known| algorithm.is_none_or(|stated| stated == *known));
        let signs = matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
        (signs && key.material.family() != AlgorithmFamily::Hmac).then_some(Self { id: jwk.common.key_id, ..key })
    }

    /// Whether this key could have signed a token with `header`.
    pub(super) fn fits(&self, header: &Header) -> bool {
        self.algorithms.contains(&header.alg) && (self.id.is_none() || header.kid.is_none() || self.id == header.kid)
    }
}
