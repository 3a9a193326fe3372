//! What a guard costs as its text grows, with patterns whose matches are certain only at the end of the text.

use anyhow::Result;
use uuid::Uuid;

use crate::bystander::Bystander;
use crate::caller::{self, Caller, run_body, user};
use crate::support::gateway::{Binary, SQLITE, Settings};
use crate::support::process::cpu_time;
use crate::upstream;

const RUNS: u32 = 100;
const SIZE: usize = 20_000;
const LARGEST_RATIO: f64 = 12.0;

pub fn digits(size: usize) -> String {
    run_body(&Uuid::new_v4().to_string(), &user(&format!("\"{}\"", "7".repeat(size))), "")
}

/// Prints a line, and returns whether it is within bounds.
pub async fn measure(binary: &Binary) -> Result<bool> {
    let bystander = Bystander::start()?;
    let toml = format!("{}\n{}", upstream::agents(upstream::start().await?), caller::AUTH);
    let gateway = binary.start(bystander.upstream, Settings { store: SQLITE, toml: &toml, env: caller::KEYS }).await?;
    let (caller, processes) = (Caller::new(gateway.address)?, [gateway.process.id()]);
    let milliseconds = async |agent: &str, size| {
        let runs = async {
            for _ in 0..RUNS {
                caller.send(caller.run(agent, digits(size))).await;
            }
            Ok(())
        };
        cpu_time(&processes, runs).await.map(|time| (time / RUNS).as_secs_f64() * 1e3)
    };
    milliseconds("guarded", SIZE).await?;
    let small = milliseconds("guarded", SIZE).await? - milliseconds("brief", SIZE).await?;
    let large = milliseconds("guarded", SIZE * 10).await? - milliseconds("brief", SIZE * 10).await?;
    let (ratio, tally) = (large / small, caller.tally());
    println!(
        "\nA guard adds {small:.2} ms of CPU for 20 KB of digits and {large:.2} ms for 200 KB: {ratio:.1}x ({tally})"
    );
    Ok(ratio <= LARGEST_RATIO)
}
