//! What a tool's round trip adds to a run.

use std::slice;

use anyhow::Result;

use super::{Bench, Entry};
use crate::report::{Requirement, Row, median};
use crate::support::client::Client;
use crate::support::gateway::{CHAT, MEMORY, Settings};
use crate::support::load::Load;
use crate::support::script::Script;

/// The first token follows the tool's result. The time includes the mock's own, so it is an upper bound.
pub(super) async fn round_trip(bench: &Bench) -> Result<Vec<Row>> {
    let load = Load { streams: 1, rounds: bench.sized(500), script: Script::unpaced(5) };
    let with_tool = format!("mcp = ['mock']\n[mcp.mock]\nurl = 'http://{}/mcp'", bench.mock.address);
    let entries = [
        Entry("no tools".to_owned(), String::new(), Requirement::None),
        Entry("one MCP call, memory".to_owned(), with_tool, Requirement::Excess(2.0)),
    ];
    let measure = async |toml: &String| {
        let gateway = bench.binary.start(bench.mock.address, Settings { store: MEMORY, toml, env: &[] }).await?;
        let times = load.drive(&Client::new()?, slice::from_ref(&gateway.endpoint(CHAT))).await?;
        Ok(median(times.iter().map(|time| time.as_secs_f64() * 1e3).collect()))
    };
    bench.compare("Tool round trip; time to first token".to_owned(), "ms", &entries, measure).await
}
