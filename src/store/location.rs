//! Which store to open.

use std::path::PathBuf;
use std::sync::Arc;

use super::postgres::{Postgres, PostgresSettings};
use super::sqlite::Sqlite;
use super::{HidesTool, Result, Store};
use crate::telemetry::Latency;

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Memory,
    Sqlite(PathBuf),
    Postgres(Box<PostgresSettings>),
}

impl Location {
    /// The error never quotes `url`, which may hold a password.
    pub fn parse(url: &str) -> std::result::Result<Self, String> {
        let (scheme, rest) = url.trim().split_once(':').unwrap_or((url.trim(), ""));
        match (scheme.to_ascii_lowercase().as_str(), rest.strip_prefix("//").unwrap_or(rest)) {
            ("memory", "") | ("sqlite", ":memory:") => Ok(Self::Memory),
            ("sqlite", path) if !path.is_empty() => Ok(Self::Sqlite(path.into())),
            ("postgres" | "postgresql", rest) => Ok(Self::Postgres(Box::new(PostgresSettings::parse(rest)?))),
            _ => Err("must be \"memory\", sqlite://PATH or postgres://...".to_owned()),
        }
    }

    /// Opens the store, making or migrating its schema as needed.
    pub async fn open(&self, latency: Latency, hides: &HidesTool<'_>) -> Result<Arc<dyn Store>> {
        Ok(match self {
            Self::Memory => Arc::new(Sqlite::open(None, latency, hides)?),
            Self::Sqlite(path) => Arc::new(Sqlite::open(Some(path), latency, hides)?),
            Self::Postgres(settings) => Arc::new(Postgres::connect(settings, latency, hides).await?),
        })
    }
}
