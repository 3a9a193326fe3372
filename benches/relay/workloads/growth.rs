//! How the gateway's cost grows with the size of the job.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::servers::Server;
use super::{Bench, Entry, microseconds_each};
use crate::report::{Requirement, Row, median};
use crate::support::client::{Client, Thread};
use crate::support::gateway::{CHAT, GRAPH, Gateway, SQLITE, Settings};
use crate::support::load::Load;
use crate::support::script::Script;

/// Ten times the size may cost about ten times as much.
const LINEAR: Requirement = Requirement::Ratio(12.0);
/// A hundred times the threads should take about as long.
const FLAT: Requirement = Requirement::Ratio(1.5);

const TURNS: usize = 10;
const PAGE: usize = 20;

pub(super) async fn thread(bench: &Bench, agent: &'static str) -> Result<Vec<Row>> {
    let script = Script::unpaced(125);
    let measure = async |&messages: &usize| {
        // A turn adds two messages, so the thread has its nominal size halfway through the measured turns.
        let earlier_turns = (messages / 2).saturating_sub(TURNS / 2);
        cpu_per_turn(bench, agent, Thread::default(), script, earlier_turns).await
    };
    let name = if agent == GRAPH { "LangGraph thread" } else { "Thread" };
    let entries = tenfold(bench.sized(100), "messages");
    bench.compare(format!("{name} length; CPU per turn"), "us", &entries, measure).await
}

/// The client sends the state with each turn; the graph changes one key and reports all of it.
pub(super) async fn state(bench: &Bench) -> Result<Vec<Row>> {
    let measure = async |&kilobytes: &usize| {
        let item = |index| json!({ "id": format!("{index:06}"), "title": "x".repeat(61), "done": false });
        let mut thread = Thread::default();
        thread.state = json!({ "items": (0..kilobytes * 10).map(item).collect::<Vec<_>>() }).to_string();
        cpu_per_turn(bench, GRAPH, thread, Script::unpaced(5), 1).await
    };
    bench.compare("State size; CPU per turn".to_owned(), "us", &tenfold(bench.sized(100), "KB"), measure).await
}

pub(super) async fn answer(bench: &Bench) -> Result<Vec<Row>> {
    let measure = async |&tokens: &usize| {
        let load = Load { streams: 1, rounds: 5, script: Script::unpaced(tokens) };
        let running = Server::gateway(SQLITE).start(bench).await?;
        Ok(microseconds_each(running.cpu_time(running.drive(load)).await?, load.runs()))
    };
    bench.compare("Answer length; CPU per run".to_owned(), "us", &tenfold(bench.sized(10_000), "tokens"), measure).await
}

/// All threads have one owner, which is the hard case for a listing.
pub(super) async fn stored(bench: &Bench) -> Result<Vec<Row>> {
    const KEY: &str = "a-key-that-only-this-benchmark-uses";
    let client = Client::with_token(KEY)?;
    let (toml, env) = ("[[auth.api_keys]]\nsubject = 'owner'\nkey_env = 'KEY'", &[("KEY", KEY)]);
    let one_run = Load { streams: 1, rounds: 1, script: Script::unpaced(5) };
    let few = bench.sized(1000).max(PAGE);
    let mut entries = Vec::new();
    for (threads, requirement) in [(few, Requirement::None), (few * 100, FLAT)] {
        let gateway = bench.binary.start(bench.mock.address, Settings { store: SQLITE, toml, env }).await?;
        let streams = threads.min(200);
        Load { streams, rounds: threads.div_ceil(streams), ..one_run }
            .drive(&client, &[gateway.endpoint(CHAT)])
            .await?;
        entries.push(Entry(format!("{threads} threads"), gateway, requirement));
    }

    let list = async |gateway: &Gateway| {
        let mut times = Vec::new();
        for _ in 0..200 {
            let sent = Instant::now();
            let page = client.get_json(&format!("http://{}/v1/threads?limit={PAGE}", gateway.address)).await?;
            times.push(microseconds_each(sent.elapsed(), 1));
            ensure!(page["threads"].as_array().is_some_and(|threads| threads.len() == PAGE), "not a full page: {page}");
        }
        Ok(median(times))
    };
    let start = async |gateway: &Gateway| {
        let times = Load { rounds: 50, ..one_run }.drive(&client, &[gateway.endpoint(CHAT)]).await?;
        Ok(median(times.into_iter().map(|time| microseconds_each(time, 1)).collect()))
    };
    let mut rows = bench.compare(format!("Stored threads; time to list {PAGE}"), "us", &entries, list).await?;
    rows.extend(bench.compare("Stored threads; time to first token".to_owned(), "us", &entries, start).await?);
    Ok(rows)
}

fn tenfold(size: usize, unit: &str) -> [Entry<usize>; 2] {
    [(size, Requirement::None), (size * 10, LINEAR)].map(|(size, limit)| Entry(format!("{size} {unit}"), size, limit))
}

async fn cpu_per_turn(
    bench: &Bench,
    agent: &'static str,
    mut thread: Thread,
    script: Script,
    earlier_turns: usize,
) -> Result<f64> {
    let running = Server::Gateway { store: SQLITE, agent }.start(bench).await?;
    let endpoint = running.endpoints.first().context("no endpoint")?;
    let mut take = async |turns| {
        for _ in 0..turns {
            running.client.turn(endpoint, &mut thread, script).await?;
        }
        Ok(())
    };
    take(earlier_turns).await?;
    Ok(microseconds_each(running.cpu_time(take(TURNS)).await?, TURNS))
}
