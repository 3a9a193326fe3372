//! One caller does its worst inside every stated limit, beside another who only chats. Prints the gateway's peak memory
//! and the bystander's longest wait for each input. Linux only; needs PostgreSQL.
//!
//!     cargo bench --bench neighbour
//!     cargo bench --bench neighbour -- readers edits --store sqlite

mod bystander;
mod caller;
mod guard_cost;
mod inputs;
mod leaver;
mod markdown_cost;
#[path = "../support/mod.rs"]
pub mod support;
mod tool_server;
mod upstream;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use bystander::Bystander;
use caller::Caller;
use inputs::Input;
use support::gateway::{Binary, Settings};
use support::postgres::Postgres;

const MOST_MIB: f64 = 512.0;
const LONGEST_GAP_MS: u128 = 250;

/// Those of `deploy/kubernetes/gateway.toml`.
const LIMITS: &str = "runs_per_minute = 60\nburst = 10\nconcurrent_runs = 8";

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Store {
    Sqlite,
    Postgres,
}

#[derive(Parser)]
struct Options {
    /// The inputs to try; all of them if none is named
    inputs: Vec<Input>,
    #[arg(long, default_values = ["sqlite", "postgres"])]
    store: Vec<Store>,
    #[command(flatten)]
    binary: Binary,
}

fn main() -> Result<()> {
    support::block_on(async {
        let Options { inputs, store: stores, binary } = Options::parse();
        let binary = binary.with_default_workers(1);
        println!("| Input | Store | Peak | Longest gap | Slowest run | Bystander's failures | The caller got |");
        println!("|---|---|---|---|---|---|---|");
        let mut misses = 0;
        for store in stores {
            for &input in if inputs.is_empty() { Input::value_variants() } else { &inputs } {
                misses += usize::from(!measure(&binary, store, input).await?);
            }
        }
        let wants_guards = inputs.is_empty() || inputs.iter().any(|input| matches!(input, Input::GuardedDigits));
        let is_guard_linear = !wants_guards || guard_cost::measure(&binary).await?;
        let wants_markdown = inputs.is_empty() || inputs.iter().any(|input| matches!(input, Input::Markdown));
        let is_markdown_bounded = !wants_markdown || markdown_cost::measure(&binary).await?;
        ensure!(is_markdown_bounded, "a Markdown text takes over 50 MiB");
        ensure!(misses == 0, "{misses} rows are over {MOST_MIB} MiB or {LONGEST_GAP_MS} ms, or have failures");
        ensure!(is_guard_linear, "ten times the text costs a guard over twelve times the CPU");
        Ok(())
    })
}

/// Prints a row, and returns whether it is within bounds.
async fn measure(binary: &Binary, store: Store, input: Input) -> Result<bool> {
    let postgres = matches!(store, Store::Postgres).then(Postgres::start).transpose()?;
    let bystander = Bystander::start()?;
    let noisy = upstream::start().await?;
    let limits = match input {
        Input::ManyTools => "concurrent_runs = 1200\nruns_per_minute = 100_000\nmemory = '512MiB'",
        _ if input.needs_many_runs() => "",
        _ => LIMITS,
    };
    let (crowd, crowds_keys) = caller::crowd();
    let env: Vec<_> = crowds_keys.iter().map(|(name, key)| (&**name, &**key)).chain(caller::KEYS.to_vec()).collect();
    let toml = format!(
        "{}\n[limits]\n{limits}\nexclude_paths = ['{}']\n{}{crowd}",
        upstream::agents(noisy),
        bystander::PATH,
        caller::AUTH
    );
    let folder = support::process::folder()?;
    let sqlite = format!("sqlite://{}", folder.path().join("gateway.db").display());
    let url = postgres.as_ref().map_or(&sqlite, |postgres| &postgres.url);
    let gateway = binary
        .start_within(input.open_files(), bystander.upstream, Settings { store: url, toml: &toml, env: &env })
        .await?;
    if matches!(input, Input::Erasure) {
        leaver::add_events(url).await?;
    }

    let chatting = bystander.chat(gateway.address).await?;
    let caller = Caller::new(gateway.address)?;
    input.send(&caller).await?;
    let seen = chatting.stop().await?;

    let peak = gateway.process.peak_kib()? / 1024.0;
    let (gap, slowest) = (seen.longest_gap.as_millis(), seen.slowest_run.as_millis());
    println!(
        "| {input:?} | {store:?} | {peak:.0} MiB | {gap} ms | {slowest} ms | {} | {} |",
        seen.failures,
        caller.tally()
    );
    Ok(peak < MOST_MIB && gap < LONGEST_GAP_MS && seen.failures == 0)
}
