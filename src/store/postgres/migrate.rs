//! Finds the store's place in the database, and makes its tables or brings them up to date.
//!
//! A release refuses a database whose `schema_version` is above its own. A version that only adds what earlier
//! releases can ignore is recorded in `schema_additions` instead, so that they still start during a rollout.

use super::client::{Client, Transaction, query};
use crate::store::{Result, SCHEMA_VERSION, StoreError};

/// Each brings the schema from its index to the next version, and names the table that records it.
const MIGRATIONS: [(&str, &str); SCHEMA_VERSION as usize] =
    [(include_str!("schema_1.sql"), "schema_version"), (include_str!("schema_2.sql"), "schema_additions")];

/// An expression for the quoted name of the store's schema. Release 0.1.0 made its tables wherever the search path
/// led, and they stay there. A new store gets a schema of its own, unless the operator has chosen one or the role may
/// not make one.
pub(super) const SCHEMA: &str = "quote_ident(CASE
    WHEN coalesce(current_schema(), 'public') = 'public' AND EXISTS (
        SELECT FROM pg_tables WHERE schemaname = 'agui_gateway' AND tablename = 'thread_files'
    ) THEN 'agui_gateway'
    WHEN to_regclass('thread_files') IS NOT NULL AND to_regclass('pieces') IS NOT NULL THEN (
        SELECT nspname FROM pg_namespace JOIN pg_class ON relnamespace = pg_namespace.oid
        WHERE pg_class.oid = to_regclass('thread_files')
    )
    WHEN current_schema() != 'public' THEN current_schema()
    WHEN has_database_privilege(current_database(), 'CREATE') OR to_regnamespace('agui_gateway') IS NOT NULL
        THEN 'agui_gateway'
    ELSE coalesce(current_schema(), 'agui_gateway')
END)";

/// The lock makes replicas that start together take turns.
pub(super) async fn migrate(client: &mut Client, schema: &str) -> Result<()> {
    let transaction = client.transaction().await?;
    let script = |sql| transaction.connection().batch_execute(sql);
    script(
        "SET LOCAL statement_timeout = 0; SET LOCAL client_min_messages = warning;
         SELECT pg_advisory_xact_lock(hashtextextended('agui-gateway schema', 0))",
    )
    .await?;
    if query(&transaction, "SELECT FROM pg_namespace WHERE quote_ident(nspname) = $1", &[&schema]).await?.is_empty() {
        create_closed_schema(&transaction, schema).await?;
    }
    script(
        "CREATE TABLE IF NOT EXISTS schema_version (version bigint NOT NULL);
         CREATE TABLE IF NOT EXISTS schema_additions (version bigint NOT NULL)",
    )
    .await?;
    let required = version_in(&transaction, "schema_version").await?;
    if required > SCHEMA_VERSION {
        return Err(StoreError::newer_schema(required));
    }
    let found = required.max(version_in(&transaction, "schema_additions").await?);
    if found == 0 && schema == "public" {
        tracing::warn!(
            "this role may not create a schema, so the store is made in public, where others may have access"
        );
    }
    for ((migration, table), version) in MIGRATIONS.iter().zip(1..).filter(|(_, version)| *version > found) {
        transaction.connection().batch_execute(&format!("{migration} INSERT INTO {table} VALUES ({version})")).await?;
    }
    transaction.commit().await
}

/// Default privileges may open every new schema and table to other roles. Without the schema, the tables are no use.
async fn create_closed_schema(db: &Transaction<'_>, schema: &str) -> Result<()> {
    db.connection()
        .batch_execute(&format!("CREATE SCHEMA {schema}; REVOKE ALL ON SCHEMA {schema} FROM PUBLIC"))
        .await?;
    let sql = "SELECT DISTINCT grantee::regrole::text FROM pg_namespace, aclexplode(nspacl)
               WHERE quote_ident(nspname) = $1 AND grantee != nspowner";
    for row in query(db, sql, &[&schema]).await? {
        let role: &str = row.try_get(0)?;
        db.connection().batch_execute(&format!("REVOKE ALL ON SCHEMA {schema} FROM {role}")).await?;
    }
    Ok(())
}

async fn version_in(db: &Transaction<'_>, table: &str) -> Result<i64> {
    let rows = query(db, &format!("SELECT version FROM {table} ORDER BY version DESC LIMIT 1"), &[]).await?;
    rows.first().map_or(Ok(0), |row| Ok(row.try_get(0)?))
}
