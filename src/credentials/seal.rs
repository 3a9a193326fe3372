//! Encrypts secrets that are stored, or that travel through a browser, with `store.secret_env`.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::{hmac, rand};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::agui::json;
use crate::toml_reader::Section;

const SHORTEST_SECRET: usize = 32;

#[derive(Clone)]
pub struct Seal(hmac::Key);

impl Seal {
    pub fn read(store: &mut Section<'_>) -> Option<Self> {
        let secret = store.secret("secret")?;
        if secret.expose().len() < SHORTEST_SECRET {
            store.problem("", "its secret must have at least 32 bytes, such as those of `openssl rand -hex 32`");
        }
        Some(Self(hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes())))
    }

    /// It opens only for the same `purpose`, so that one row cannot be put in another's place.
    pub fn close(&self, purpose: &[&str], value: &impl Serialize) -> Option<Vec<u8>> {
        let (mut nonce, mut sealed) = ([0; NONCE_LEN], json::to_vec(value));
        rand::fill(&mut nonce).ok()?;
        self.key(purpose)?
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed)
            .ok()?;
        Some([&nonce[..], &sealed].concat())
    }

    pub fn open<T: DeserializeOwned>(&self, purpose: &[&str], sealed: &[u8]) -> Option<T> {
        let (nonce, rest) = sealed.split_first_chunk::<NONCE_LEN>()?;
        let mut rest = rest.to_vec();
        let plain = self.key(purpose)?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut rest);
        serde_json::from_slice(plain.ok()?).ok()
    }

    fn key(&self, purpose: &[&str]) -> Option<LessSafeKey> {
        let key = hmac::sign(&self.0, &json::to_vec(purpose));
        UnboundKey::new(&AES_256_GCM, key.as_ref()).ok().map(LessSafeKey::new)
    }
}
