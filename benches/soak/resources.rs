//! What the gateway holds at one moment.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::support::client::Client;
use crate::support::gateway::Gateway;

const SETTLING_LIMIT: Duration = Duration::from_secs(60);

pub struct Resources {
    streams: usize,
    runs: usize,
    tasks: usize,
    files: usize,
    pub resident_mib: f64,
}

impl Resources {
    pub async fn read(gateway: &Gateway) -> Result<Self> {
        let metrics = Client::new()?.get(&format!("http://{}/metrics", gateway.admin_address)).await?;
        let gauge = |name: &str| -> Result<usize> {
            let value = metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
            Ok(value.with_context(|| format!("/metrics has no {name}"))?.parse()?)
        };
        Ok(Self {
            streams: gauge("agui_open_streams")?,
            runs: gauge("agui_active_runs")?,
            tasks: gauge("agui_runtime_tasks")?,
            files: gateway.process.open_files()?,
            resident_mib: gateway.process.resident_kib()? / 1024.0,
        })
    }

    /// The first reading with no more streams, runs, tasks or files than `baseline`.
    pub async fn back_at(baseline: &Self, gateway: &Gateway) -> Result<Self> {
        let started = Instant::now();
        loop {
            let now = Self::read(gateway).await?;
            if now.counts().into_iter().zip(baseline.counts()).all(|(now, baseline)| now <= baseline) {
                return Ok(now);
            }
            ensure!(started.elapsed() < SETTLING_LIMIT, "the gateway still holds {now}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    fn counts(&self) -> [usize; 4] {
        [self.streams, self.runs, self.tasks, self.files]
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { streams, runs, tasks, files, resident_mib } = self;
        write!(out, "{streams:5} streams, {runs:5} runs, {tasks:5} tasks, {files:5} files, {resident_mib:4.0} MiB")
    }
}

/// Counts the stored threads, and fails if one is still leased.
pub async fn threads_without_lease(gateway: &Gateway) -> Result<usize> {
    let output = gateway.process.output()?;
    let token = output.split_once("#token=").and_then(|(_, rest)| rest.lines().next());
    let client = Client::with_token(token.context("the gateway printed no link")?)?;
    let first_page = format!("http://{}/v1/threads?limit=100", gateway.address);
    let (mut url, mut count) = (first_page.clone(), 0);
    loop {
        let page = client.get_json(&url).await?;
        for thread in page["threads"].as_array().context("no threads in the listing")? {
            ensure!(thread["status"] != "running", "a thread is still busy: {thread}");
            count += 1;
        }
        let Some(cursor) = page["nextCursor"].as_str() else { return Ok(count) };
        url = url::Url::parse_with_params(&first_page, [("cursor", cursor)])?.into();
    }
}
