//! Another caller, with a token every 20 ms and a short run every 100 ms. It and its model have a thread of their own,
//! so that making the noise delays neither.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::caller::BYSTANDERS_KEY;
use crate::support::check::Wire;
use crate::support::client::{Client, Endpoint, Thread};
use crate::support::mock::Mock;
use crate::support::script::{Script, Then};

/// Exempt from the rate limit, which ten runs a second are over.
pub const PATH: &str = "/v1/ag-ui/chat";

pub struct Bystander {
    pub upstream: SocketAddr,
    runtime: Option<Runtime>,
}

pub struct Chatting {
    done: CancellationToken,
    tokens: JoinHandle<Result<Duration>>,
    runs: JoinHandle<(Duration, usize)>,
}

pub struct Seen {
    pub longest_gap: Duration,
    pub slowest_run: Duration,
    pub failures: usize,
}

impl Bystander {
    pub fn start() -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let mock = {
            let _context = runtime.enter();
            Mock::start()?
        };
        mock.hold(true);
        Ok(Self { upstream: mock.address, runtime: Some(runtime) })
    }

    pub async fn chat(&self, gateway: SocketAddr) -> Result<Chatting> {
        let token = Some(BYSTANDERS_KEY.to_owned());
        let endpoint = Endpoint { token, ..Endpoint::new(format!("http://{gateway}{PATH}"), Wire::AgUi) };
        let done = CancellationToken::new();
        let runtime = self.runtime.as_ref().map_or_else(tokio::runtime::Handle::current, |own| own.handle().clone());
        let tokens = runtime.spawn(longest_gap(endpoint.clone(), done.clone()));
        let runs = runtime.spawn(short_runs(Client::new()?, endpoint, done.clone()));
        sleep(Duration::from_millis(300)).await;
        Ok(Chatting { done, tokens, runs })
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Chatting {
    pub async fn stop(self) -> Result<Seen> {
        self.done.cancel();
        let (slowest_run, failed_runs) = self.runs.await?;
        let gap = self.tokens.await?;
        let failures = failed_runs + usize::from(gap.is_err());
        Ok(Seen { longest_gap: gap.unwrap_or_default(), slowest_run, failures })
    }
}

async fn longest_gap(endpoint: Endpoint, done: CancellationToken) -> Result<Duration> {
    let mut stream =
        Client::new()?.open(&endpoint, &mut Thread::default(), Script::paced(1, 20).then(Then::Hold)).await?;
    stream.first_token().await?;
    let mut longest = Duration::ZERO;
    while !done.is_cancelled() {
        let since = Instant::now();
        ensure!(stream.read().await?, "the bystander's stream ended");
        longest = longest.max(since.elapsed());
    }
    Ok(longest)
}

/// Returns the time of the slowest, and how many failed.
async fn short_runs(client: Client, endpoint: Endpoint, done: CancellationToken) -> (Duration, usize) {
    let mut slowest = Duration::ZERO;
    let mut failures = 0;
    while !done.is_cancelled() {
        let since = Instant::now();
        failures += usize::from(client.turn(&endpoint, &mut Thread::default(), Script::unpaced(5)).await.is_err());
        slowest = slowest.max(since.elapsed());
        sleep(Duration::from_millis(100)).await;
    }
    (slowest, failures)
}
