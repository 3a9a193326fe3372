//! What the gateway costs beside nginx.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::servers::{Server, Setup, store_name};
use super::{Bench, Entry, microseconds_each};
use crate::report::Requirement::{AtMost, Excess, Ratio};
use crate::report::{Requirement, Row, median};
use crate::support::check::Wire;
use crate::support::client::Thread;
use crate::support::gateway::{CHAT, GRAPH, MAPPED, MEMORY, SQLITE};
use crate::support::load::{Load, join};
use crate::support::script::{Script, Then};

/// The peers take 30 to 200 times as long over an unpaced load, so they get fewer rounds of it.
const PEER_ROUNDS_DIVISOR: usize = 16;
/// The OpenAI SDK for Python opens no more connections than this.
const PEER_STREAMS: usize = 1000;

pub(super) async fn paced(bench: &Bench) -> Result<Vec<Row>> {
    let entries = with_peers(bench, [Server::gateway(SQLITE).requiring(Ratio(1.3))]);
    paced_both_ways(bench, "Paced", &entries).await
}

pub(super) async fn paced_tls(bench: &Bench) -> Result<Vec<Row>> {
    let entries = [Server::NginxToTls.entry(), Server::GatewayToTls.requiring(Ratio(1.1))];
    paced_both_ways(bench, "Paced, TLS upstream", &entries).await
}

/// Streams that tick together share wake-ups, which leaves more of the cost to the server's own code.
async fn paced_both_ways(bench: &Bench, name: &str, entries: &[Entry<Server<'_>>]) -> Result<Vec<Row>> {
    let staggered = paced_load(bench);
    let together = Load { script: Script { starts_together: true, ..staggered.script }, ..staggered };
    let mut rows = cpu_per_token(bench, &format!("{name}, staggered"), staggered, entries).await?;
    rows.extend(cpu_per_token(bench, &format!("{name}, all at once"), together, &entries[..2]).await?);
    Ok(rows)
}

pub(super) async fn burst(bench: &Bench) -> Result<Vec<Row>> {
    let entries = with_peers(bench, [Server::gateway(SQLITE).requiring(Ratio(1.3))]);
    let batched = burst_load(bench);
    let one_by_one = Load { script: Script { batched: false, ..batched.script }, ..batched };
    let mut rows = cpu_per_token(bench, "Burst", one_by_one, &entries).await?;
    // With few system calls left, this shows the price of parsing and encoding.
    let entries = [Server::Nginx(Wire::Chat).entry(), Server::gateway(SQLITE).entry()];
    rows.extend(cpu_per_token(bench, "Burst in batched writes", batched, &entries).await?);
    Ok(rows)
}

pub(super) async fn short(bench: &Bench) -> Result<Vec<Row>> {
    let gateways = [Server::gateway(MEMORY).requiring(Ratio(3.0)), Server::gateway(SQLITE).requiring(Ratio(6.0))];
    cpu_per_run(bench, "Short", short_load(bench), &with_peers(bench, gateways)).await
}

pub(super) async fn builds(bench: &Bench) -> Result<Vec<Row>> {
    if bench.beside.is_empty() {
        return Ok(Vec::new());
    }
    let others = bench.beside.iter().map(|other| Server::OtherBuild(other).entry());
    let entries: Vec<_> = others.chain([Server::gateway(SQLITE).requiring(Ratio(1.0))]).collect();
    let mut rows = cpu_per_token(bench, "Builds, paced", paced_load(bench), &entries).await?;
    let load = short_load(bench);
    let workload = format!("Builds, short: {}; CPU per run", describe(load));
    let measure_all = async || cpu_per_run_by_turns(bench, load, &entries).await;
    rows.extend(bench.compare_together(workload, "us", &entries, measure_all).await?);
    Ok(rows)
}

/// The machine's speed drifts within seconds, by more than two builds differ. So they take turns at parts of the load.
async fn cpu_per_run_by_turns(bench: &Bench, load: Load, entries: &[Entry<Server<'_>>]) -> Result<Vec<f64>> {
    const PARTS: usize = 8;
    let part = Load { rounds: load.rounds.div_ceil(PARTS), ..load };
    let mut servers = Vec::new();
    for Entry(_, server, _) in entries {
        servers.push((server.start(bench).await?, Duration::ZERO));
    }
    for _ in 0..PARTS {
        for (running, spent) in &mut servers {
            *spent += running.cpu_time(running.drive(part)).await?;
        }
        servers.reverse();
    }
    Ok(servers.iter().map(|(_, spent)| microseconds_each(*spent, part.runs() * PARTS)).collect())
}

pub(super) async fn auth(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for store in [MEMORY, SQLITE] {
        let entries =
            [Server::gateway(store).entry(), Server::SignedIn { store, setup: Setup::Limits }.requiring(Ratio(1.25))];
        rows.extend(cpu_per_run(bench, &format!("Auth on {}", store_name(store)), short_load(bench), &entries).await?);
    }
    Ok(rows)
}

pub(super) async fn tiers(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for store in [MEMORY, SQLITE] {
        let server = |setup| Server::SignedIn { store, setup };
        let entries = [server(Setup::Limits).entry(), server(Setup::Tiers).requiring(Ratio(1.15))];
        rows.extend(cpu_per_run(bench, &format!("Tiers on {}", store_name(store)), short_load(bench), &entries).await?);
    }
    Ok(rows)
}

pub(super) async fn patterns(bench: &Bench) -> Result<Vec<Row>> {
    let entries = [Server::gateway(SQLITE).entry(), Server::WithPatterns.requiring(Ratio(1.2))];
    cpu_per_token(bench, "Guard", paced_load(bench), &entries).await
}

pub(super) async fn dead_hook(bench: &Bench) -> Result<Vec<Row>> {
    let entries = [Server::gateway(SQLITE).entry(), Server::WithDeadHook.requiring(Ratio(1.15))];
    cpu_per_run(bench, "Web hook", short_load(bench), &entries).await
}

pub(super) async fn many_tools(bench: &Bench) -> Result<Vec<Row>> {
    let (kept, listed) = (Server::WithTools { is_kept: true }, Server::WithTools { is_kept: false });
    let entries = [Server::gateway(SQLITE).entry(), kept.requiring(Excess(20.0)), listed.requiring(Excess(20.0))];
    let mut rows = memory_per_stream(bench, "100 tools", &entries).await?;
    // A list that may not be kept costs a request of its own, which is the server's choice.
    let entries = [Server::gateway(SQLITE).entry(), kept.requiring(Ratio(1.5)), listed.entry()];
    rows.extend(cpu_per_run(bench, "100 tools", short_load(bench), &entries).await?);
    Ok(rows)
}

pub(super) async fn graph(bench: &Bench) -> Result<Vec<Row>> {
    let entries = [Server::Nginx(Wire::Graph).entry(), Server::Gateway { store: SQLITE, agent: GRAPH }.entry()];
    let paced = Load { script: Script::paced(bench.sized(100), 20), ..paced_load(bench) };
    let burst = Load { rounds: bench.sized(4), ..burst_load(bench) };
    let mut rows = cpu_per_token(bench, "LangGraph paced", paced, &entries).await?;
    rows.extend(cpu_per_token(bench, "LangGraph burst", burst, &entries).await?);
    Ok(rows)
}

pub(super) async fn mapped(bench: &Bench) -> Result<Vec<Row>> {
    let entry =
        |name: &str, agent, requirement| Entry(name.to_owned(), Server::Gateway { store: SQLITE, agent }, requirement);
    let entries = [entry("openai-chat", CHAT, Requirement::None), entry("http", MAPPED, Ratio(1.3))];
    let mut rows = cpu_per_token(bench, "Mapped paced", paced_load(bench), &entries).await?;
    // With few system calls left, the mapper's own price shows most.
    rows.extend(cpu_per_token(bench, "Mapped burst in batched writes", burst_load(bench), &entries).await?);
    Ok(rows)
}

pub(super) async fn replicas(bench: &Bench) -> Result<Vec<Row>> {
    let (nginx, replicas) = (Server::Nginx(Wire::Chat), |count_database| Server::Replicas { count_database }.entry());
    let entries = [nginx.entry(), replicas(false), replicas(true)];
    let paced = Load { script: Script::paced(bench.sized(100), 20), ..paced_load(bench) };
    let short = Load { rounds: bench.sized(32), ..short_load(bench) };
    let mut rows = cpu_per_token(bench, "Replicas paced", paced, &entries).await?;
    rows.extend(cpu_per_run(bench, "Replicas short", short, &entries).await?);
    Ok(rows)
}

pub(super) async fn held(bench: &Bench) -> Result<Vec<Row>> {
    memory_per_stream(bench, "Held", &with_peers(bench, [Server::gateway(SQLITE).requiring(Ratio(2.0))])).await
}

pub(super) async fn held_tls(bench: &Bench) -> Result<Vec<Row>> {
    let entries = [Server::NginxToTls.entry(), Server::GatewayToTls.requiring(Ratio(1.25))];
    memory_per_stream(bench, "Held, TLS upstream", &entries).await
}

async fn memory_per_stream(bench: &Bench, name: &str, entries: &[Entry<Server<'_>>]) -> Result<Vec<Row>> {
    let streams = bench.sized(2000);
    let measure = async |&server: &Server<'_>| {
        let streams = if matches!(server, Server::Peer(_)) { streams.min(PEER_STREAMS) } else { streams };
        kib_per_held_stream(bench, server, streams).await
    };
    bench.compare(format!("{name}: {streams} slow streams; memory per stream"), "KiB", entries, measure).await
}

pub(super) async fn idle(bench: &Bench) -> Result<Vec<Row>> {
    let measure = async |server: &Server<'_>| Ok(server.start(bench).await?.resident_kib()? / 1024.0);
    let entries = [Server::gateway(SQLITE).requiring(AtMost(30.0))];
    bench.compare("Idle after a few runs; resident memory".to_owned(), "MiB", &entries, measure).await
}

pub(super) async fn first_token(bench: &Bench) -> Result<Vec<Row>> {
    let load = Load { streams: 20, rounds: bench.sized(10), script: Script::paced(10, 20) };
    let entries = [
        Server::Nginx(Wire::Chat).entry(),
        Server::gateway(MEMORY).requiring(Excess(1.0)),
        Server::gateway(SQLITE).entry(),
    ];
    let measure = async |server: &Server<'_>| {
        let times = server.start(bench).await?.drive(load).await?;
        Ok(median(times.iter().map(|time| time.as_secs_f64() * 1e3).collect()))
    };
    bench.compare(format!("{} paced streams; time to first token", load.streams), "ms", &entries, measure).await
}

fn paced_load(bench: &Bench) -> Load {
    Load { streams: bench.sized(200), rounds: 1, script: Script::paced(bench.sized(200), 20) }
}

fn burst_load(bench: &Bench) -> Load {
    Load { streams: 32, rounds: bench.sized(10), script: Script::unpaced(1000) }
}

fn short_load(bench: &Bench) -> Load {
    Load { streams: 32, rounds: bench.sized(160), script: Script::unpaced(5) }
}

fn with_peers<'a>(bench: &'a Bench, gateways: impl IntoIterator<Item = Entry<Server<'a>>>) -> Vec<Entry<Server<'a>>> {
    let peers = bench.peers.iter().map(|peer| Server::Peer(peer).entry());
    [Server::Nginx(Wire::Chat).entry()].into_iter().chain(gateways).chain(peers).collect()
}

async fn cpu_per_token(bench: &Bench, name: &str, load: Load, entries: &[Entry<Server<'_>>]) -> Result<Vec<Row>> {
    let measure = async |&server: &Server<'_>| cpu_per(Load::tokens, bench, server, load).await;
    bench.compare(format!("{name}: {}; CPU per token", describe(load)), "us", entries, measure).await
}

async fn cpu_per_run(bench: &Bench, name: &str, load: Load, entries: &[Entry<Server<'_>>]) -> Result<Vec<Row>> {
    let measure = async |&server: &Server<'_>| cpu_per(Load::runs, bench, server, load).await;
    bench.compare(format!("{name}: {}; CPU per run", describe(load)), "us", entries, measure).await
}

async fn cpu_per(count: fn(Load) -> usize, bench: &Bench, server: Server<'_>, mut load: Load) -> Result<f64> {
    if let Server::Peer(_) = server {
        load.rounds = load.rounds.div_ceil(PEER_ROUNDS_DIVISOR);
    }
    let running = server.start(bench).await?;
    Ok(microseconds_each(running.cpu_time(running.drive(load)).await?, count(load)))
}

fn describe(Load { streams, script: Script { tokens, pace_ms, .. }, .. }: Load) -> String {
    let pace = if pace_ms > 0 { format!(", {pace_ms} ms apart") } else { String::new() };
    format!("{streams} streams of {tokens} tokens{pace}")
}

async fn kib_per_held_stream(bench: &Bench, server: Server<'_>, streams: usize) -> Result<f64> {
    let running = server.start(bench).await?;
    let before = running.resident_kib()?;
    let script = Script::paced(1, 1000).then(Then::Hold);
    let (flowing, mut all_flowing) = mpsc::channel::<()>(1);
    let mut tasks = JoinSet::new();
    bench.mock.hold(true);
    for (index, endpoint) in running.endpoints.iter().cycle().take(streams).cloned().enumerate() {
        let (client, flowing) = (running.client.clone(), flowing.clone());
        tasks.spawn(async move {
            tokio::time::sleep(script.pace().mul_f64(index as f64 / streams as f64)).await;
            let mut stream = client.open(&endpoint, &mut Thread::default(), script).await?;
            stream.first_token().await?;
            drop(flowing);
            stream.succeeds().await
        });
    }
    // The channel closes when the last stream has its first token.
    drop(flowing);
    all_flowing.recv().await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    let during = running.resident_kib()?;
    bench.mock.hold(false);
    join(tasks).await?;
    Ok((during - before) / streams as f64)
}
