//! A gateway on a store that has been filled by SQL, as its operator reads it.

use anyhow::Result;
use serde_json::Value;
use tempfile::TempDir;
use tokio_postgres::NoTls;

use super::Bench;
use crate::support::client::Client;
use crate::support::gateway::{Gateway, Settings};
use crate::support::postgres::Postgres;
use crate::support::process;

const KEY: &str = "a-key-that-only-this-benchmark-uses";
const OPERATOR: &str = r#"
    [auth]
    operator_permission = "operate"
    api_keys = [{ subject = "operator", key_env = "KEY", scopes = ["operate"] }]
"#;

pub(super) struct Operated {
    pub(super) name: &'static str,
    client: Client,
    gateway: Gateway,
    _store: (Option<TempDir>, Option<Postgres>),
}

impl Operated {
    /// On SQLite and on PostgreSQL.
    pub(super) async fn both(bench: &Bench, filling: &str) -> Result<[Self; 2]> {
        let start = async |store: &str| {
            bench.binary.start(bench.mock.address, Settings { store, toml: OPERATOR, env: &[("KEY", KEY)] }).await
        };
        let folder = process::folder()?;
        let file = folder.path().join("filled.db");
        let on_sqlite = start(&format!("sqlite://{}", file.display())).await?;
        rusqlite::Connection::open(&file)?.execute_batch(filling)?;

        let database = Postgres::start()?;
        let on_postgres = start(&database.url).await?;
        let (sql, connection) = tokio_postgres::connect(&database.url, NoTls).await?;
        tokio::spawn(connection);
        sql.batch_execute(&format!("SET search_path = agui_gateway; {filling}; ANALYZE")).await?;

        let client = Client::with_token(KEY)?;
        Ok([
            Self { name: "gateway, SQLite", client: client.clone(), gateway: on_sqlite, _store: (Some(folder), None) },
            Self { name: "gateway, PostgreSQL", client, gateway: on_postgres, _store: (None, Some(database)) },
        ])
    }

    pub(super) async fn get(&self, path: &str) -> Result<Value> {
        self.client.get_json(&format!("http://{}{path}", self.gateway.address)).await
    }
}
