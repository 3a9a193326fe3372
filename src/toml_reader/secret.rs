use std::fmt;

use http::HeaderMap;

const BLANK: &str = "[secret]";

/// Text that must not reach a log: it has no `Display`, and its `Debug` shows nothing.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(BLANK)
    }
}

/// Blanks `secrets` in text that may quote them, and the credentials in the `headers` that went out for a caller.
pub fn without_secrets<'s>(mut text: String, secrets: impl Iterator<Item = &'s str>, headers: &'s HeaderMap) -> String {
    /// A shorter value of a caller's header is no credential, and may well be a word of the text.
    const SHORTEST_TOKEN: usize = 8;
    let without_scheme = |value: &'s str| value.rsplit(' ').next().unwrap_or(value);
    let tokens = headers.values().filter_map(|value| value.to_str().ok()).map(without_scheme);
    let secrets = secrets.flat_map(|secret| [secret, without_scheme(secret)]).filter(|secret| !secret.is_empty());
    for secret in secrets.chain(tokens.filter(|token| token.len() >= SHORTEST_TOKEN)) {
        // Not yet with the blank itself, in which a later secret could be found.
        text = text.replace(secret, "\0");
    }
    text.replace('\0', BLANK)
}
