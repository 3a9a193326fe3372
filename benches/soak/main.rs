//! Waves of thousands of open streams, among them clients that stall or leave and upstreams that misbehave.
//! Every stream that is read to its end must be valid, and afterwards the gateway must hold nothing. Linux only.
//!
//!     cargo bench --bench soak
//!     cargo bench --bench soak -- --streams 500 --waves 2

mod resources;
#[path = "../support/mod.rs"]
pub mod support;
mod wave;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;

use resources::Resources;
use support::client::Client;
use support::gateway::{Binary, CHAT, SQLITE, Settings};
use support::load::Load;
use support::mock::Mock;
use support::script::Script;

/// Short enough that a hanging upstream is given up within a wave.
const AGENT_KEYS: &str = r#"idle_timeout = "20s""#;
const SPARE_FILES: u64 = 500;
/// An allocator keeps freed pages for reuse, so a leak shows as growth from wave to wave.
const MEMORY_GROWTH_LIMIT: f64 = 1.25;

#[derive(Parser)]
struct Options {
    /// Streams in each wave, or as many as the file limit allows
    #[arg(long, default_value_t = 8000)]
    streams: u64,
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(2..))]
    waves: u8,
    /// How long each wave stays fully open
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    hold: Duration,
    /// The gateway's store
    #[arg(long, default_value = SQLITE)]
    store: String,
    #[command(flatten)]
    binary: Binary,
}

fn main() -> Result<()> {
    support::block_on(async {
        let Options { streams, waves, hold, store, binary } = Options::parse();
        // A stream takes two sockets in the gateway, and two here.
        let streams = streams.min(rlimit::Resource::NOFILE.get_soft()?.saturating_sub(SPARE_FILES) / 2).try_into()?;
        let mock = Mock::start()?;
        let gateway = binary.start(&mock, Settings { store: &store, toml: AGENT_KEYS, env: &[] }).await?;
        Load { streams: 8, rounds: 8, script: Script::unpaced(5) }
            .drive(&Client::new()?, &[gateway.endpoint(CHAT)])
            .await?;
        let baseline = Resources::once(&gateway, Resources::no_runs).await?;
        println!("baseline      {baseline}");

        let mut memory = Vec::new();
        for number in 1..=waves {
            let (peak, tally) = wave::run(&gateway, &mock, streams, hold).await?;
            let after = Resources::once(&gateway, Resources::no_runs).await?;
            println!("wave {number}, open  {peak}\nwave {number}, over  {after}\n              {tally:?}");
            memory.push(after.resident_mib);
        }

        println!("waiting for idle connections to close");
        let end = Resources::once(&gateway, |now| now.tasks <= baseline.tasks && now.files <= baseline.files).await?;
        println!("end           {end}");
        let threads = resources::threads_without_lease(&gateway).await?;
        let allowed = memory[..memory.len() / 2].iter().fold(0.0, |most, &mib| mib.max(most)) * MEMORY_GROWTH_LIMIT;
        ensure!(end.resident_mib <= allowed, "memory grew from wave to wave: {memory:.0?} MiB");
        println!("soak: clean; {waves} waves of {streams} streams, {threads} threads, none busy");
        Ok(())
    })
}
