//! What the turns of a conversation cost, which carry their history, tools and state each time.

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::time::sleep;

use super::servers::{Running, Server};
use super::{Bench, Entry, NGINX, microseconds_each};
use crate::report::Requirement::Ratio;
use crate::report::{Row, Series};
use crate::support::check::Wire;
use crate::support::client::Thread;
use crate::support::gateway::SQLITE;
use crate::support::mock::tools;
use crate::support::script::Script;

/// The gateway and nginx serve theirs at the same time, since one takes two minutes.
pub(super) async fn whole(bench: &Bench) -> Result<Vec<Row>> {
    const TOOLS: u8 = 30;
    let (conversations, turns, script) = (32, bench.sized(30), Script::paced(400, 10));
    let measure = async |server: Server<'_>| {
        let running = server.start(bench).await?;
        let mut threads = threads(conversations, server, TOOLS);
        let time = running.cpu_time(take_turns(&running, &mut threads, turns, script)).await?;
        anyhow::Ok(microseconds_each(time, conversations) / 1e3)
    };
    let [mut baseline, mut subject] =
        [NGINX, "gateway, SQLite"].map(|name| Series { name: name.to_owned(), values: Vec::new() });
    for _ in 0..bench.runs {
        let (of_nginx, of_gateway) =
            tokio::try_join!(measure(Server::NginxToTls), measure(Server::InProduction(TOOLS)))?;
        baseline.values.push(of_nginx);
        subject.values.push(of_gateway);
    }
    let workload = format!("Conversation: {turns} turns of 400 tokens, {TOOLS} tools, JWT, TLS upstream; CPU for each");
    Ok(vec![Row { workload, unit: "ms", subject, baseline: Some(baseline), requirement: Ratio(1.25) }])
}

/// What a measured turn carries.
#[derive(Clone, Copy, Default)]
struct Cargo {
    messages: usize,
    tools: u8,
    state_kilobytes: usize,
}

pub(super) async fn turn_on_messages(bench: &Bench) -> Result<Vec<Row>> {
    let cargo = Cargo { messages: 100, ..Cargo::default() };
    turn(bench, "on 100 messages of 1 KB", cargo, Server::gateway(SQLITE).requiring(Ratio(5.0))).await
}

pub(super) async fn turn_with_tools(bench: &Bench) -> Result<Vec<Row>> {
    let cargo = Cargo { tools: 100, ..Cargo::default() };
    turn(bench, "with 100 tools", cargo, Server::WithTools { is_kept: true }.requiring(Ratio(4.0))).await
}

pub(super) async fn turn_with_state(bench: &Bench) -> Result<Vec<Row>> {
    let cargo = Cargo { state_kilobytes: 100, ..Cargo::default() };
    turn(bench, "with 100 KB of state", cargo, Server::gateway(SQLITE).requiring(Ratio(6.0))).await
}

/// The answer is short and comes in one write, so what is measured is the turn and not its tokens.
async fn turn(bench: &Bench, name: &str, cargo: Cargo, gateway: Entry<Server<'_>>) -> Result<Vec<Row>> {
    const STREAMS: usize = 32;
    const TURNS: usize = 10;
    let item = |index| json!({ "id": format!("{index:06}"), "title": "x".repeat(61), "done": false });
    let state = json!({ "items": (0..cargo.state_kilobytes * 10).map(item).collect::<Vec<_>>() }).to_string();
    let measure = async |&server: &Server<'_>| {
        let running = server.start(bench).await?;
        let (mut spent, rounds) = (0.0, bench.sized(3));
        for _ in 0..rounds {
            let mut threads = threads(STREAMS, server, cargo.tools);
            for thread in &mut threads {
                if cargo.state_kilobytes > 0 {
                    thread.state.clone_from(&state);
                }
                if cargo.messages > 0 {
                    thread.question_length = 1000;
                }
            }
            take_turns(&running, &mut threads, (cargo.messages / 2).max(1), Script::unpaced(250)).await?;
            threads.iter_mut().for_each(|thread| thread.question_length = 200);
            let time = running.cpu_time(take_turns(&running, &mut threads, TURNS, Script::unpaced(5))).await?;
            spent += microseconds_each(time, STREAMS * TURNS * rounds);
        }
        Ok(spent)
    };
    let entries = [Server::Nginx(Wire::Chat).entry(), gateway];
    bench.compare(format!("A turn {name}; CPU per turn"), "us", &entries, measure).await
}

/// The gateway adds the tools itself. nginx has to be sent them, to relay the same bytes.
fn threads(count: usize, server: Server<'_>, tools: u8) -> Vec<Thread> {
    let is_nginx = matches!(server, Server::Nginx(_) | Server::NginxToTls);
    let tools = tools::list(if is_nginx { tools } else { 0 });
    let thread = |_| {
        let mut thread = Thread::default();
        thread.tools.clone_from(&tools);
        thread
    };
    (0..count).map(thread).collect()
}

async fn take_turns(running: &Running, threads: &mut [Thread], turns: usize, script: Script) -> Result<()> {
    let count = threads.len();
    let conversations = threads.iter_mut().zip(running.endpoints.iter().cycle()).enumerate();
    let conversations = conversations.map(async |(index, (thread, endpoint))| {
        // Spread over an answer's time, as people do not ask at one moment.
        sleep(script.pace().mul_f64((script.tokens * index) as f64 / count as f64 + index as f64 / count as f64)).await;
        for _ in 0..turns {
            running.client.turn(endpoint, thread, script).await?;
        }
        anyhow::Ok(())
    });
    try_join_all(conversations).await.map(drop)
}
