//! What it costs to have many approvals waiting, and many pages following their threads.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::servers::{JWT_SECRET, LIMITS, token};
use super::{Bench, Entry};
use crate::report::{Requirement, Row, Series, median};
use crate::support::client::{Client, Endpoint, Thread};
use crate::support::gateway::{CHAT, Gateway, SQLITE, Settings};
use crate::support::load::Load;
use crate::support::postgres::Postgres;
use crate::support::script::Script;

const AT_ONCE: usize = 20;
const SCRIPT: Script = Script::unpaced(5);
const SUPERVISED: &str = r#"
    mcp = ["mock"]
    tool_rules = [{ tools = ["look_up"], action = "ask", approver = "supervisor" }]
"#;

/// How long the store's queries are counted.
const AT_REST: Duration = Duration::from_secs(5);

fn stores(database: &Postgres) -> [(&'static str, &str); 2] {
    [("SQLite", SQLITE), ("PostgreSQL", &database.url)]
}

/// An approver who may answer none of them is the hard case, since all have to be passed over.
pub(super) async fn approvals(bench: &Bench) -> Result<Vec<Row>> {
    let load = Load { streams: AT_ONCE, rounds: bench.sized(10_000 / AT_ONCE), script: SCRIPT };
    let toml = &format!("{SUPERVISED}[mcp.mock]\nurl = 'http://{}/mcp'\n{LIMITS}", bench.mock.address);
    let (database, mut rows) = (Postgres::start()?, Vec::new());
    for (name, store) in stores(&database) {
        let settings = Settings { store, toml, env: &[("JWT_SECRET", JWT_SECRET)] };
        let gateway = bench.binary.start(bench.mock.address, settings).await?;
        let signed_in = |caller| Ok(Endpoint { token: Some(token(caller, "staff")?), ..gateway.endpoint(CHAT) });
        load.drive(&Client::new()?, &(0..AT_ONCE).map(signed_in).collect::<Result<Vec<_>>>()?).await?;

        for (whose, permission, expected) in [("all", "supervisor", load.runs()), ("none", "director", 0)] {
            let approver = Client::with_token(&token(AT_ONCE, permission)?)?;
            let entries = [Entry(format!("{name}, an approver of {whose}"), (), Requirement::AtMost(50.0))];
            let workload = format!("Approvals: {} that wait; time for a page of 50", load.runs());
            let measure = async |(): &()| time_for_a_page(&gateway, &approver, expected).await;
            rows.extend(bench.compare(workload, "ms", &entries, measure).await?);
        }
    }
    Ok(rows)
}

/// The median of all the pages.
async fn time_for_a_page(gateway: &Gateway, approver: &Client, expected: usize) -> Result<f64> {
    let (mut times, mut listed, mut query) = (Vec::new(), 0, Some(String::new()));
    while let Some(this) = query {
        let sent = Instant::now();
        let page = approver.get_json(&format!("http://{}/v1/approvals{this}", gateway.address)).await?;
        times.push(sent.elapsed().as_secs_f64() * 1e3);
        listed += page["approvals"].as_array().context("no approvals")?.len();
        query = page["nextCursor"].as_str().map(|cursor| format!("?cursor={cursor}"));
    }
    ensure!(listed == expected, "{listed} of {expected} approvals were listed");
    Ok(median(times))
}

pub(super) async fn followers(bench: &Bench) -> Result<Vec<Row>> {
    let (count, database, mut rows) = (bench.sized(5000), Postgres::start()?, Vec::new());
    for (name, store) in stores(&database) {
        let series = |name: &str| Series { name: name.to_owned(), values: Vec::new() };
        let (mut memory, mut queries, mut without) = (series(name), series(name), series("no followers"));
        for _ in 0..bench.runs {
            let gateway = bench.binary.start(bench.mock.address, Settings { store, ..Settings::default() }).await?;
            let client = Client::new()?;
            let threads = stream::iter(0..count).map(async |_| {
                let mut thread = Thread::default();
                client.turn(&gateway.endpoint(CHAT), &mut thread, SCRIPT).await.map(|_| thread.id)
            });
            let threads: Vec<_> = threads.buffered(AT_ONCE).try_collect().await?;
            without.values.push(queries_per_second(&gateway, &client).await?);

            let before = gateway.process.resident_kib()?;
            let url = |id| format!("http://{}/v1/threads/{id}/events?follow=true", gateway.address);
            let followers = stream::iter(threads).map(async |id| client.follow(&url(id)).await);
            let _followers: Vec<_> = followers.buffered(AT_ONCE).try_collect().await?;
            queries.values.push(queries_per_second(&gateway, &client).await?);
            memory.values.push((gateway.process.resident_kib()? - before) / count as f64);
            let open = total(&gateway, &client, "agui_open_streams").await?;
            ensure!(open == count as f64, "{open} of {count} followers are left");
        }
        let row = |what: &str, unit, subject, baseline, requirement| Row {
            workload: format!("Followers: {count} idle, each on a thread of its own; {what}"),
            unit,
            subject,
            baseline,
            requirement,
        };
        rows.push(row("memory for each", "KiB", memory, None, Requirement::AtMost(30.0)));
        rows.push(row("store queries", "a second", queries, Some(without), Requirement::Excess(10.0)));
    }
    Ok(rows)
}

async fn queries_per_second(gateway: &Gateway, client: &Client) -> Result<f64> {
    const QUERIES: &str = "agui_store_latency_seconds_count";
    // What has just been asked for may still be under way.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let before = total(gateway, client, QUERIES).await?;
    tokio::time::sleep(AT_REST).await;
    Ok((total(gateway, client, QUERIES).await? - before) / AT_REST.as_secs_f64())
}

/// Over all of the metric's labels.
async fn total(gateway: &Gateway, client: &Client, metric: &str) -> Result<f64> {
    let metrics = client.get(&format!("http://{}/metrics", gateway.admin_address)).await?;
    let values = metrics.lines().filter(|line| line.starts_with(metric)).filter_map(|line| line.rsplit(' ').next());
    Ok(values.map(str::parse::<f64>).sum::<Result<_, _>>()?)
}
