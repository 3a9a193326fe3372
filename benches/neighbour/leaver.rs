//! A caller with a long audit trail, whom the noisy one exports and erases as an operator.

use anyhow::Result;
use tokio_postgres::NoTls;

pub const PATH: &str = "/v1/admin/callers/key:leaver";

const EVENTS: &str = "
    WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 500000)
    INSERT INTO audit_events SELECT 4000000000000 + n, 'e' || n, 'guard', 'key:leaver', NULL, 'chat', 't', 'r', '{}'
    FROM numbers";

/// Writes straight to the store at `url`, since so many runs would take hours.
pub async fn add_events(url: &str) -> Result<()> {
    if let Some(file) = url.strip_prefix("sqlite://") {
        return Ok(rusqlite::Connection::open(file)?.execute_batch(EVENTS)?);
    }
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client.batch_execute(&format!("SET search_path = agui_gateway; {EVENTS}")).await?)
}
