//! Gateways that want a JWT, and tokens for them.

use jsonwebtoken::{EncodingKey, Header, get_current_timestamp};
use serde_json::{Value, json};

use super::{Client, Gateway, Launch, with};

pub const SECRET: &str = "a secret that only these tests have";

/// `config` with `[auth.jwt]` after it, so that keys which follow belong to that table.
pub fn launch(config: &str, jwt_keys: &str) -> Launch {
    Launch::new(&format!("{config}\n[auth.jwt]\nsecret_env = 'JWT_SECRET'\n{jwt_keys}")).env("JWT_SECRET", SECRET)
}

pub async fn guarded(config: &str) -> Gateway {
    launch(config, "").start().await
}

/// Alice's claims, good for an hour, with `changes`.
pub fn claims(changes: Value) -> Value {
    with(json!({"sub": "alice", "exp": get_current_timestamp() + 3600, "scope": "graph:stream"}), changes)
}

pub fn signed(changes: Value) -> String {
    jsonwebtoken::encode(&Header::default(), &claims(changes), &EncodingKey::from_secret(SECRET.as_bytes()).unwrap())
        .unwrap()
}

impl Client {
    pub fn as_user(&self, subject: &str) -> Self {
        self.with_token(&signed(json!({"sub": subject})))
    }
}
