//! What the benchmarks share: a mock upstream, a client that checks every stream, and the servers under test.

pub mod check;
pub mod client;
pub mod gateway;
pub mod load;
pub mod mock;
pub mod postgres;
pub mod process;
pub mod script;

use anyhow::Result;

/// Runs the mock and the load on one thread, which leaves the other cores to the server.
pub fn block_on(main: impl Future<Output = Result<()>>) -> Result<()> {
    // `cargo test --all-targets` also starts benchmarks, but without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    rlimit::increase_nofile_limit(u64::MAX)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(main)
}
