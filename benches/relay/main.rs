//! What the gateway costs, beside nginx relaying the same bytes untouched. Linux only; needs `nginx` and PostgreSQL.
//!
//!     cargo bench --bench relay                            every workload
//!     cargo bench --bench relay -- paced short             some of them
//!     cargo bench --bench relay -- --peers                 with CopilotKit's runtime and pydantic-ai
//!     cargo bench --bench relay -- --gateway PATH          another build of the gateway
//!     cargo bench --bench relay -- builds --beside PATH    this build beside another

mod chart;
mod nginx;
mod peers;
mod report;
#[path = "../support/mod.rs"]
pub mod support;
mod workloads;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use support::gateway::Binary;
use support::mock::Mock;
use workloads::{Bench, Workload};

#[derive(Parser)]
struct Options {
    /// The workloads to run; all of them if none is named
    workloads: Vec<Workload>,
    /// How often to measure each row; the table gives the median
    #[arg(long, default_value = "3")]
    runs: NonZeroUsize,
    /// Multiplies the size of every workload; below 1 for a quick look
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Also install and measure CopilotKit's runtime (needs npm) and pydantic-ai (needs python3)
    #[arg(long)]
    peers: bool,
    /// Other builds of the gateway, for the workload `builds`; the first is the baseline
    #[arg(long, num_args = 1.., required_if_eq("workloads", "builds"))]
    beside: Vec<PathBuf>,
    /// Where to write the chart
    #[arg(long, default_value = "target/relay.svg")]
    chart: PathBuf,
    #[command(flatten)]
    binary: Binary,
}

fn main() -> Result<()> {
    support::block_on(async {
        let Options { workloads, runs, scale, peers, beside, chart, binary } = Options::parse();
        let peers = if peers { peers::install()? } else { Vec::new() };
        let beside = beside.into_iter().map(|path| binary.other_build(path)).collect();
        let bench = Bench { binary, beside, mock: Mock::start()?, peers, runs: runs.get(), scale };

        let mut rows = Vec::new();
        for workload in if workloads.is_empty() { Workload::value_variants() } else { &workloads } {
            let started = Instant::now();
            let measured = workload.measure(&bench).await;
            if measured.is_err() {
                // The rows so far may have taken a quarter of an hour.
                println!("\n{}", report::table(&rows));
            }
            rows.extend(measured.with_context(|| format!("workload {workload:?}"))?);
            eprintln!("{workload:?} took {:.0?}", started.elapsed());
        }

        println!("\n{}", report::table(&rows));
        if let Some(svg) = chart::draw(&rows) {
            std::fs::write(&chart, svg).with_context(|| format!("cannot write {}", chart.display()))?;
            println!("The chart is in {}.", chart.display());
        }
        Ok(())
    })
}
