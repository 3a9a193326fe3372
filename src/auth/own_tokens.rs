//! The tokens that the gateway hands out itself.

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use uuid::Uuid;

use super::{Caller, Principal, bad_token};
use crate::refusal::Refusal;

fn random_digits() -> String {
    format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

/// A visitor's name is a digest of its token, so every replica knows it with no key and no record. Whoever makes a token
/// of their own gets only what minting gives anybody.
#[derive(Clone, Copy)]
pub struct VisitorToken<'a>(&'a str);

impl<'a> VisitorToken<'a> {
    const PREFIX: &'static str = "visitor_";

    pub fn mint() -> String {
        let secret = random_digits();
        format!("{}{secret}_{}", Self::PREFIX, name_and_check(&secret).1)
    }

    pub fn among(credential: &'a str) -> Option<Self> {
        credential.strip_prefix(Self::PREFIX).map(Self)
    }

    /// Its check digits keep a damaged token from passing for a new visitor's.
    pub fn caller(self) -> Option<Caller> {
        let (secret, shown) = self.0.split_once('_')?;
        let (name, check) = name_and_check(secret);
        (secret.len() == 64 && shown == check).then(|| Caller::new(format!("visitor:{name}")))
    }
}

fn name_and_check(secret: &str) -> (String, String) {
    let digest = Sha256::digest(secret);
    (hex::encode(&digest[..16]), hex::encode(&digest[16..20]))
}

/// What makes its holder the operator of a gateway that has no `[auth]`. It lasts as long as the process.
pub struct OperatorToken(String);

impl OperatorToken {
    const PREFIX: &str = "operator_";

    pub fn mint() -> Self {
        Self(format!("{}{}", Self::PREFIX, random_digits()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Any other credential is meant for the upstream, and leaves its caller anonymous.
    pub fn authenticate(&self, credential: Option<&str>) -> Result<Principal, Refusal> {
        match credential.filter(|credential| credential.starts_with(Self::PREFIX)) {
            None => Ok(Principal::anonymous()),
            Some(shown) if shown.as_bytes().ct_eq(self.0.as_bytes()).into() => {
                Ok(Principal { is_local_operator: true, ..Principal::anonymous() })
            }
            Some(_) => Err(bad_token("the token is not the one that the gateway printed when it last started")),
        }
    }
}
