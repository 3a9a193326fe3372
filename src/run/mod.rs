//! A run, from admission to its terminal event. `run_loop.rs` is the place to start reading.
//!
//! One task owns a run: its upstream call, lease and permit. A response body only subscribes to the run's feed, so a
//! closed connection, a stop, a time limit and a shutdown each become an ending, which is stored like any other.

mod admission;
mod attempt;
mod commit;
mod first_commit;
mod guard;
mod halt;
mod media;
mod pump;
mod report;
mod run_loop;
mod stored_answer;
#[cfg(test)]
mod tests;
mod turn;
mod upstream_input;

use std::sync::Arc;
use std::time::Instant;

use http::HeaderMap;
use tokio::sync::oneshot;

use self::admission::Admitted;
pub use self::media::UPLOAD_PREFIX;
pub use self::stored_answer::failed_stream;
use crate::agui::{Dialect, RunIds, RunInput};
use crate::auth::Caller;
use crate::config::{Agent, Config};
use crate::live::{Live, Subscriber};
use crate::quota::Quotas;
use crate::refusal::{Cause, Refusal};
use crate::store::Store;
use crate::telemetry::{Metrics, RunSpan};

/// What runs need of the gateway.
pub struct Runner {
    pub store: Arc<dyn Store>,
    pub quotas: Arc<Quotas>,
    pub live: Arc<Live>,
    pub metrics: Arc<Metrics>,
}

/// A checked request from a caller who may use the agent.
pub struct Request {
    pub config: Arc<Config>,
    pub agent: Arc<Agent>,
    pub caller: Caller,
    /// Whom limits count the run against; `None` if its path is exempt.
    pub account: Option<String>,
    pub input: RunInput,
    pub dialect: Dialect,
    /// The run goes on when the connection closes.
    pub detached: bool,
    pub request_id: String,
    /// What goes upstream on this caller's behalf.
    pub headers: HeaderMap,
    pub span: RunSpan,
    pub received: Instant,
}

impl Request {
    fn run_ids(&self) -> RunIds {
        RunIds {
            thread: self.input.thread_id.clone(),
            run: self.input.run_id.clone(),
            request: self.request_id.clone(),
        }
    }
}

/// Admits a run and returns its caller's stream, with the headers that report on the caller's limits.
pub async fn start(runner: &Arc<Runner>, request: Request) -> Result<(Subscriber, HeaderMap), Refusal> {
    let (reply, replied) = oneshot::channel();
    let shared = Arc::clone(runner);
    let request = Box::new(request);
    // Admission is on the run's task too: a caller that hangs up must not abandon it with the lease half taken.
    runner.live.runs.tasks.spawn(async move {
        let run = match Box::pin(admission::admit(shared, request)).await {
            Ok(Admitted { stream, headers, run }) => {
                reply.send(Ok((stream, headers))).ok();
                run
            }
            Err(refusal) => {
                reply.send(Err(refusal)).ok();
                None
            }
        };
        if let Some(run) = run {
            run.run().await;
        }
    });
    replied.await.map_err(|_| Cause::Internal.because("the run could not be started"))?
}
