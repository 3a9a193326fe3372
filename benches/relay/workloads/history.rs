//! How long a page of the run history takes when there are a million runs.

use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::operated::Operated;
use super::{Bench, Entry};
use crate::report::{Requirement, Row};

/// Each finds something. The rare values are the hard ones, as a page of them is spread over all the runs.
const FILTERS: [&str; 9] = [
    "",
    "outcome=error",
    "agentId=agent-3&outcome=cancelled",
    "caller=jwt:user-7",
    "caller=jwt:busy&outcome=error",
    "threadId=thread-7",
    "to=2026-01-01T00:00:30Z",
    "slowerThan=30s",
    "rating=down",
];

pub(super) async fn page(bench: &Bench) -> Result<Vec<Row>> {
    let runs = bench.sized(1_000_000).max(20_000);
    let slowest = async |store: &Operated| {
        let mut slowest = 0.0;
        for filter in FILTERS {
            let sent = Instant::now();
            let page = store.get(&format!("/v1/admin/runs?{filter}")).await?;
            let milliseconds = sent.elapsed().as_secs_f64() * 1e3;
            eprintln!("{milliseconds:8.1} ms on {}: {filter}", store.name);
            ensure!(!page["runs"].as_array().context("no runs")?.is_empty(), "{filter} finds no run");
            slowest = milliseconds.max(slowest);
        }
        Ok(slowest)
    };
    let workload = format!("History: {runs} runs; time for a page, by the slowest of {} filters", FILTERS.len());
    let mut rows = Vec::new();
    for store in Operated::both(bench, &history(runs)).await? {
        let entries = [Entry(store.name.to_owned(), store, Requirement::AtMost(100.0))];
        rows.extend(bench.compare(workload.clone(), "ms", &entries, &slowest).await?);
    }
    Ok(rows)
}

/// Threads of ten runs, of four agents. One caller has a tenth of the threads, and 5,000 share the rest. A run in a
/// hundred has failed, one in a thousand is slow, and one in fifty is rated. Making the runs would take many minutes.
fn history(runs: usize) -> String {
    const START: i64 = 1_767_225_600_000;
    let record = r#"'{"id":"run-' || n || '","request_id":"r","uuid":"u","started_at":0,"phase":{"ended":"success"},"turn":{"number":1,"id":"t","receipt":"accepted","model":"model","used":{"runs":1,"input_tokens":900,"output_tokens":100}}}'"#;
    let numbers = |count| {
        format!(
            "WITH RECURSIVE numbers (n) AS (SELECT CAST(0 AS bigint) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {count})"
        )
    };
    let (each_thread, each_run) = (numbers(runs / 10), numbers(runs));
    format!(
        "{each_thread}
         INSERT INTO threads (number, id, uuid, owner, agent, preview, created_at, updated_at, version, standing, status)
         SELECT n + 1, 'thread-' || n, 'uuid-' || n, CASE WHEN n % 10 = 0 THEN 'jwt:busy' ELSE 'jwt:user-' || (n % 5000) END,
                'agent-' || (n % 4), '', {START} + n * 10000, {START} + n * 10000 + 9000, 1, '{{}}', 'idle' FROM numbers;
         {each_run}
         INSERT INTO runs (thread, id, record, agent, outcome, started_at, duration)
         SELECT n / 10 + 1, 'run-' || n, {record}, 'agent-' || (n / 10 % 4),
                CASE WHEN n % 101 = 0 THEN 'error' WHEN n % 499 = 0 THEN 'cancelled' ELSE 'success' END,
                {START} + n * 1000, CASE WHEN n % 997 = 0 THEN 45000 ELSE 500 + n % 3000 END FROM numbers;
         INSERT INTO feedback SELECT thread, id, id, NULL, CASE WHEN thread % 2 = 0 THEN 'up' ELSE 'down' END,
                started_at, started_at, NULL, started_at FROM runs WHERE started_at % 50000 = 0"
    )
}
