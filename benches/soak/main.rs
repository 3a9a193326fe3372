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

/// A hanging upstream is given up within a wave, and the one caller stands for thousands.
const SETTINGS: &str = "idle_timeout = '20s'\n[limits]\nmemory = '16GiB'\ncaller_memory = '12GiB'";
const IDLE_CONNECTIONS_CLOSE: Duration = Duration::from_secs(10);
const SPARE_FILES: u64 = 500;
/// An allocator keeps freed pages for reuse, so a leak shows as growth from wave to wave.
const MEMORY_GROWTH_LIMIT: f64 = 1.25;

#[derive(Parser)]
struct Options {
    /// Streams in each wave, or as many as the file limit allows
    #[arg(long, default_value_t = 8000)]
    streams: u64,
    #[arg(long, default_value_t = 3)]
    waves: usize,
    /// How long each wave stays fully open
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    hold: Duration,
    /// The pause after each wave; the gateway keeps a finished run for a minute, for readers that reattach
    #[arg(long, default_value = "75s", value_parser = humantime::parse_duration)]
    rest: Duration,
    #[command(flatten)]
    binary: Binary,
}

fn main() -> Result<()> {
    support::block_on(async {
        let Options { streams, waves, hold, rest, binary } = Options::parse();
        // A stream takes two sockets in the gateway, and two here.
        let streams = streams.min(rlimit::Resource::NOFILE.get_soft()?.saturating_sub(SPARE_FILES) / 2).try_into()?;
        let mock = Mock::start()?;
        let gateway = binary.start(mock.address, Settings { store: SQLITE, toml: SETTINGS, env: &[] }).await?;
        Load { streams: 8, rounds: 8, script: Script::unpaced(5) }
            .drive(&Client::new()?, &[gateway.endpoint(CHAT)])
            .await?;
        tokio::time::sleep(IDLE_CONNECTIONS_CLOSE).await;
        let baseline = Resources::read(&gateway).await?;
        println!("baseline      {baseline}");

        let mut first_wave_mib = None;
        for number in 1..=waves {
            let (peak, tally) = wave::run(&gateway, &mock, streams, hold).await?;
            println!("wave {number}        {tally:?}\n  open        {peak}");
            tokio::time::sleep(rest).await;
            let after = Resources::back_at(&baseline, &gateway).await?;
            println!("  at rest     {after}");
            let allowed = *first_wave_mib.get_or_insert(after.resident_mib) * MEMORY_GROWTH_LIMIT;
            ensure!(after.resident_mib <= allowed, "memory grows from wave to wave");
        }
        let threads = resources::threads_without_lease(&gateway).await?;
        println!("soak: clean; {waves} waves of {streams} streams, {threads} threads, none busy");
        Ok(())
    })
}
