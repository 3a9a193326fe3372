//! What the mock should answer. A script travels in the user's message, so it passes through any server unchanged.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use serde::Deserialize;

pub const TOKEN_BYTES: usize = 4;
/// Tokens count upwards and then start again, so a lost, repeated or swapped one shows.
pub const CYCLE_TOKENS: usize = 1000;
const MARKER: &str = "script:";

pub static CYCLE: LazyLock<String> = LazyLock::new(|| (0..CYCLE_TOKENS).map(token).collect());

pub fn token(index: usize) -> String {
    format!(" {:03}", index % CYCLE_TOKENS)
}

pub fn answer(tokens: usize) -> String {
    CYCLE.chars().cycle().take(tokens * TOKEN_BYTES).collect()
}

/// What the mock does after the script's tokens.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum Then {
    Finish,
    /// Goes on at the same pace while the mock is told to hold, then finishes.
    Hold,
    Die,
    Hang,
    Garbage,
    EndlessFrame,
    EndlessTokens,
}

#[derive(Clone, Copy, Debug)]
pub struct Script {
    pub tokens: usize,
    pub pace_ms: u64,
    /// Whether unpaced tokens may share a write to the socket.
    pub batched: bool,
    /// Whether streams start at one moment. Otherwise they are spread over the time between two tokens.
    pub starts_together: bool,
    pub then: Then,
}

impl Script {
    pub const fn unpaced(tokens: usize) -> Self {
        Self::paced(tokens, 0)
    }

    pub const fn paced(tokens: usize, pace_ms: u64) -> Self {
        Self { tokens, pace_ms, batched: true, starts_together: false, then: Then::Finish }
    }

    pub const fn then(self, then: Then) -> Self {
        Self { then, ..self }
    }

    pub fn pace(self) -> Duration {
        Duration::from_millis(self.pace_ms)
    }

    /// The last script in a request body, found without parsing the body.
    pub fn find(body: &[u8]) -> Option<Self> {
        let rest = body.get(memchr::memmem::rfind(body, MARKER.as_bytes())? + MARKER.len()..)?;
        let mut fields = rest.split(|&byte| byte == b':').map(String::from_utf8_lossy);
        Some(Self {
            tokens: fields.next()?.parse().ok()?,
            pace_ms: fields.next()?.parse().ok()?,
            batched: fields.next()?.parse().ok()?,
            starts_together: false,
            then: serde_json::from_value(fields.next()?.into()).ok()?,
        })
    }
}

impl fmt::Display for Script {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{MARKER}{}:{}:{}:{:?}:", self.tokens, self.pace_ms, self.batched, self.then)
    }
}
