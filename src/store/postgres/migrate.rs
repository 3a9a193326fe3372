//! Finds the store's place in the database, and makes its tables or brings them up to date.

use std::time::Duration;

use tokio::time::sleep;

use super::client::{Client, Transaction, query};
use super::contents::write_calls;
use super::sql::escape;
use crate::store::format_2::OldThread;
use crate::store::{HidesTool, Result, SCHEMA_VERSION, StoreError};

/// Each brings the schema from its index to the next version.
const MIGRATIONS: [&str; SCHEMA_VERSION as usize] =
    [include_str!("schema_1.sql"), include_str!("schema_2.sql"), include_str!("schema_3.sql")];

/// An expression for the quoted name of the store's schema. Format 1 has its tables wherever the search path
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

/// Two formats never share a database, so this waits for the runs of an earlier release to let go of their threads.
pub(super) async fn migrate(client: &mut Client, schema: &str, hides: &HidesTool<'_>) -> Result<()> {
    const TRIES_BETWEEN_WARNINGS: u32 = 60;
    let mut tries = 0;
    while !try_to_migrate(client, schema, hides).await? {
        if tries % TRIES_BETWEEN_WARNINGS == 0 {
            tracing::warn!("the store is migrated once no run of an earlier release holds a lease; stop its replicas");
        }
        tries += 1;
        sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

/// The advisory lock makes replicas that start together take turns.
async fn try_to_migrate(client: &mut Client, schema: &str, hides: &HidesTool<'_>) -> Result<bool> {
    let db = client.transaction().await?;
    let script = async |sql: &str| db.connection().batch_execute(sql).await;
    script(
        "SET LOCAL statement_timeout = 0; SET LOCAL client_min_messages = warning;
         SELECT pg_advisory_xact_lock(hashtextextended('agui-gateway schema', 0))",
    )
    .await?;
    if query(&db, "SELECT FROM pg_namespace WHERE quote_ident(nspname) = $1", &[&schema]).await?.is_empty() {
        create_closed_schema(&db, schema).await?;
    }
    script("CREATE TABLE IF NOT EXISTS schema_version (version bigint NOT NULL)").await?;
    let found = stored_version(&db).await?;
    if found > SCHEMA_VERSION {
        return Err(StoreError::newer_schema(found));
    }
    if found == 0 && schema == "public" {
        tracing::warn!(
            "this role may not create a schema, so the store is made in public, where others may have access"
        );
    }
    if found < SCHEMA_VERSION {
        if found > 0 && !lock_out_runs(&db).await? {
            return Ok(false);
        }
        for migration in MIGRATIONS.iter().skip(found as usize) {
            script(migration).await?;
        }
        make_records(&db, hides).await?;
        script(&format!("INSERT INTO schema_version VALUES ({SCHEMA_VERSION})")).await?;
    }
    db.commit().await.map(|()| true)
}

/// Format 2 left 1 in `schema_version`, and has the table `replicas` to show for itself.
async fn stored_version(db: &Transaction<'_>) -> Result<i64> {
    let sql = "SELECT CASE WHEN max(version) = 1 AND to_regclass('replicas') IS NOT NULL THEN 2
                           ELSE coalesce(max(version), 0) END FROM schema_version";
    query(db, sql, &[]).await?.first().map_or(Ok(0), |row| Ok(row.try_get(0)?))
}

/// False while a run holds a lease. The first look takes no lock, so that waiting holds up nobody.
async fn lock_out_runs(db: &Transaction<'_>) -> Result<bool> {
    let sql = "SELECT FROM leases WHERE expires_at > clock_timestamp() LIMIT 1";
    if !query(db, sql, &[]).await?.is_empty() {
        return Ok(false);
    }
    db.connection().batch_execute("LOCK threads, leases").await?;
    Ok(query(db, sql, &[]).await?.is_empty())
}

async fn make_records(db: &Transaction<'_>, hides: &HidesTool<'_>) -> Result<()> {
    db.connection().batch_execute("UPDATE threads SET status = 'failed' WHERE status IS NULL").await?;
    let mut after = i64::MIN;
    loop {
        let sql = "SELECT number, agent, updated_at, standing FROM threads WHERE number > $1 ORDER BY number LIMIT 200";
        let page = query(db, sql, &[&after]).await?;
        let Some(last) = page.last() else { return Ok(()) };
        after = last.try_get(0)?;

        let (mut numbers, mut upgraded) = (Vec::new(), Vec::new());
        for row in &page {
            let (number, agent): (i64, &str) = (row.try_get(0)?, row.try_get(1)?);
            let Some(old) = OldThread::read(row.try_get(3)?) else { continue };
            let sql = "SELECT body FROM messages WHERE thread = $1 ORDER BY place";
            let rows = if old.has_calls() { query(db, sql, &[&number]).await? } else { Vec::new() };
            let bodies: Vec<String> = rows.iter().filter_map(|row| row.try_get(0).ok()).collect();
            let new = old.upgrade(row.try_get(2)?, &bodies, |tool| hides(agent, tool));
            write_calls(db, number, &new.calls).await?;
            numbers.push(number);
            upgraded.push(new);
        }
        let sql = "WITH new AS (
                       SELECT * FROM unnest($1::bigint[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::bigint[])
                       AS new (thread, machine, status, run, record, outcome, duration)
                   ), last_runs AS (
                       INSERT INTO runs SELECT thread, run, record, NULL, agent, outcome, updated_at, duration
                       FROM new JOIN threads ON number = thread WHERE run IS NOT NULL
                       ON CONFLICT (thread, id) DO UPDATE SET record = excluded.record, agent = excluded.agent,
                       outcome = excluded.outcome, started_at = excluded.started_at, duration = excluded.duration
                   )
                   UPDATE threads SET standing = machine, status = new.status, last_run = run
                   FROM new WHERE number = thread";
        let (machines, statuses): (Vec<_>, Vec<_>) =
            upgraded.iter().map(|new| (&new.machine, new.status.name())).unzip();
        let runs = upgraded.iter().map(|new| new.run.as_ref().map(|run| (escape(&run.id), &run.record)).unzip());
        let (runs, records): (Vec<_>, Vec<_>) = runs.unzip();
        let ends =
            upgraded.iter().map(|new| new.run.as_ref().map_or((None, None), |run| (Some(run.outcome), run.duration)));
        let (outcomes, durations): (Vec<_>, Vec<_>) = ends.unzip();
        query(db, sql, &[&numbers, &machines, &statuses, &runs, &records, &outcomes, &durations]).await?;
    }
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
