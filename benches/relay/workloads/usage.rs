//! How long the report on a busy month takes.

use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::operated::Operated;
use super::{Bench, Entry};
use crate::report::{Requirement, Row};

pub(super) async fn report(bench: &Bench) -> Result<Vec<Row>> {
    let (runs, callers) = (bench.sized(1_000_000), bench.sized(5000));
    let measure = async |store: &Operated| {
        let sent = Instant::now();
        let report = store.get("/v1/admin/usage?by=caller&from=2026-01-01&to=2026-01-31").await?;
        let milliseconds = sent.elapsed().as_secs_f64() * 1e3;
        let counted: u64 =
            report["rows"].as_array().context("no rows")?.iter().filter_map(|row| row["runs"].as_u64()).sum();
        ensure!(counted == runs as u64, "the report has {counted} of {runs} runs");
        Ok(milliseconds)
    };
    let workload = format!("Usage: a month of {runs} runs by {callers} callers; time to report");
    let mut rows = Vec::new();
    for store in Operated::both(bench, &ledger(runs, callers)).await? {
        let entries = [Entry(store.name.to_owned(), store, Requirement::AtMost(1000.0))];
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
