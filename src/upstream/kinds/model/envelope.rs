//! AG-UI has one opaque `encryptedValue` on a message or call. Ours reads `issuer:kind:payload`, the payload being
//! JSON, so that a value only goes back to the API and model that made it, and in the field that it came from.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The kind of the value that marks a call which the provider ran.
pub(super) const PROVIDER_CALL: &str = "provider-call";

/// A model behind one API.
#[derive(Clone)]
pub struct Issuer {
    model: Arc<str>,
    tag: Arc<str>,
}

impl Issuer {
    pub fn new(api: &str, model: &str) -> Self {
        Self { model: model.into(), tag: format!("{api}.{}", hex::encode(&Sha256::digest(model)[..4])).into() }
    }

    pub(super) fn model(&self) -> &str {
        &self.model
    }

    pub(super) fn tag(&self) -> &str {
        &self.tag
    }

    pub(super) fn seal(&self, kind: &str, payload: &impl Serialize) -> String {
        format!("{}:{kind}:{}", self.tag, serde_json::to_string(payload).unwrap_or_default())
    }

    /// The payload of a value of this issuer and `kind`.
    pub fn open<'v, T: Deserialize<'v>>(&self, kind: &str, value: &'v Option<String>) -> Option<T> {
        let (_, _, payload) = split(value).filter(|&(tag, found, _)| *tag == *self.tag && found == kind)?;
        serde_json::from_str(payload).ok()
    }
}

/// Whether some provider, not necessarily the present one, ran the call that has this value.
pub(super) fn marks_provider_call(value: &Option<String>) -> bool {
    split(value).is_some_and(|(_, kind, _)| kind == PROVIDER_CALL)
}

fn split(value: &Option<String>) -> Option<(&str, &str, &str)> {
    let (tag, rest) = value.as_deref()?.split_once(':')?;
    let (kind, payload) = rest.split_once(':')?;
    Some((tag, kind, payload))
}
