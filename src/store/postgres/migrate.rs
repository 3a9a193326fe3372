//! Makes the schema, or brings it up to date.
//!
//! A release refuses a database whose `schema_version` is above its own. A version that only adds what earlier
//! releases can ignore is recorded in `schema_additions` instead, so that they still start during a rollout.

use deadpool_postgres::Client;

use crate::store::{Result, SCHEMA_VERSION, StoreError};

/// Each brings the schema from its index to the next version, and names the table that records it.
const MIGRATIONS: [(&str, &str); SCHEMA_VERSION as usize] =
    [(include_str!("schema_1.sql"), "schema_version"), (include_str!("schema_2.sql"), "schema_additions")];

/// The lock makes replicas that start together take turns.
pub(super) async fn migrate(client: &mut Client) -> Result<()> {
    let transaction = client.transaction().await?;
    transaction
        .batch_execute(
            "SET LOCAL statement_timeout = 0; SET LOCAL client_min_messages = warning;
             SELECT pg_advisory_xact_lock(hashtextextended('agui-gateway schema', 0));
             CREATE TABLE IF NOT EXISTS schema_version (version bigint NOT NULL);
             CREATE TABLE IF NOT EXISTS schema_additions (version bigint NOT NULL)",
        )
        .await?;
    let sql = "SELECT coalesce((SELECT max(version) FROM schema_version), 0),
                      coalesce((SELECT max(version) FROM schema_additions), 0)";
    let versions = transaction.query_one(sql, &[]).await?;
    let required: i64 = versions.try_get(0)?;
    if required > SCHEMA_VERSION {
        return Err(StoreError::newer_schema(required));
    }
    let found = required.max(versions.try_get(1)?);
    for ((migration, table), version) in MIGRATIONS.iter().zip(1..).filter(|(_, version)| *version > found) {
        transaction.batch_execute(&format!("{migration} INSERT INTO {table} VALUES ({version})")).await?;
    }
    Ok(transaction.commit().await?)
}
