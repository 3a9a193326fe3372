//! How long the report on a busy month takes.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio_postgres::NoTls;

use super::{Bench, Entry};
use crate::report::{Requirement, Row};
use crate::support::gateway::{Gateway, Settings};
use crate::support::postgres::Postgres;
use crate::support::process;

const KEY: &str = "a key that only this benchmark uses";
const OPERATOR: &str = r#"
    [auth]
    operator_permission = "operate"
    api_keys = [{ subject = "operator", key_env = "KEY", scopes = ["operate"] }]
"#;

pub(super) async fn report(bench: &Bench) -> Result<Vec<Row>> {
    let (runs, callers) = (bench.sized(1_000_000), bench.sized(5000));
    let start = async |store: &str| {
        bench.binary.start(bench.mock.address, Settings { store, toml: OPERATOR, env: &[("KEY", KEY)] }).await
    };
    let folder = process::folder()?;
    let file = folder.path().join("usage.db");
    let on_sqlite = start(&format!("sqlite://{}", file.display())).await?;
    rusqlite::Connection::open(&file)?.execute_batch(&ledger(runs, callers))?;

    let database = Postgres::start()?;
    let on_postgres = start(&database.url).await?;
    let (client, connection) = tokio_postgres::connect(&database.url, NoTls).await?;
    tokio::spawn(connection);
    client.batch_execute("SET search_path = agui_gateway").await?;
    client.batch_execute(&(ledger(runs, callers) + "; ANALYZE usage")).await?;

    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let measure = async |gateway: &Gateway| {
        let url = format!("http://{}/v1/admin/usage?by=caller&from=2026-01-01&to=2026-01-31", gateway.address);
        let sent = Instant::now();
        let body = http.get(url).bearer_auth(KEY).send().await?.error_for_status()?.bytes().await?;
        let milliseconds = sent.elapsed().as_secs_f64() * 1e3;
        let report: Value = serde_json::from_slice(&body)?;
        let counted: u64 =
            report["rows"].as_array().context("no rows")?.iter().filter_map(|row| row["runs"].as_u64()).sum();
        ensure!(counted == runs as u64, "the report has {counted} of {runs} runs");
        Ok(milliseconds)
    };
    let workload = format!("Usage: a month of {runs} runs by {callers} callers; time to report");
    let mut rows = Vec::new();
    for (name, gateway) in [("gateway, SQLite", on_sqlite), ("gateway, PostgreSQL", on_postgres)] {
        let entries = [Entry(name.to_owned(), gateway, Requirement::AtMost(1000.0))];
        rows.extend(bench.compare(workload.clone(), "ms", &entries, &measure).await?);
    }
    Ok(rows)
}

/// The rows that the runs would leave if every caller used four agents on each day of January 2026. Few runs then share
/// a row, which is the hard case. Making the runs themselves would take several minutes.
fn ledger(runs: usize, callers: usize) -> String {
    format!(
        "WITH RECURSIVE run (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM run WHERE n + 1 < {runs})
         INSERT INTO usage
         SELECT 20454 + n / {callers} % 31, 'jwt:user-' || (n % {callers}), 'agent-' || (n / {callers} / 31 % 4), 'staff',
                'model', count(*), 900 * count(*), 100 * count(*), 0, 0, 0, 0.003 * count(*)
         FROM run GROUP BY 1, 2, 3 ORDER BY 1"
    )
}
