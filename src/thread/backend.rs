//! Which backend a thread last ran on, so that a move to another is noticed.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backend {
    kind: String,
    /// Short digests, since an address may hold a secret.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    addresses: Vec<String>,
}

impl Backend {
    /// `addresses` are only for a kind that cannot be asked whether it has a thread.
    pub fn new<'a>(kind: &str, addresses: impl Iterator<Item = &'a str>) -> Self {
        let digest = |address: &str| hex::encode(&Sha256::digest(address.trim_end_matches('/'))[..6]);
        Self { kind: kind.to_owned(), addresses: addresses.map(digest).collect() }
    }

    pub(super) fn is_of_the_kind_of(&self, other: &Self) -> bool {
        self.kind == other.kind
    }

    /// Replicas come and go, so one address in common is enough.
    pub(super) fn is_the_same_as(&self, other: &Self) -> bool {
        let is_told_by_kind = self.addresses.is_empty() || other.addresses.is_empty();
        self.is_of_the_kind_of(other)
            && (is_told_by_kind || self.addresses.iter().any(|address| other.addresses.contains(address)))
    }
}
