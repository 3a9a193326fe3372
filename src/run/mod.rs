//! A run, from admission to its terminal event. `run_loop.rs` is the place to start reading.
//!
//! One task owns a run: its upstream call, lease and permit. A response body only subscribes to the run's feed, so a
//! closed connection, a stop, a time limit and a shutdown each become an ending, which is stored like any other.

mod admission;
mod attempt;
mod charge;
mod commit;
mod first_commit;
mod guard;
mod halt;
mod media;
mod memory;
mod omissions;
mod pump;
mod recovery;
mod rejoin;
mod report;
mod request;
mod run_loop;
mod saved;
mod screening;
mod set_aside;
mod stored_answer;
mod suggestion;
mod takeover;
#[cfg(test)]
mod tests;
mod title;
mod tool_step;
mod trail;
mod turn;
mod upstream_input;
mod wind_down;

use std::sync::Arc;

use http::HeaderMap;
use tokio::sync::oneshot;

use self::admission::Admitted;
pub use self::media::UPLOAD_PREFIX;
pub use self::recovery::SavedRequest;
pub use self::request::{Mode, Origin, Request};
pub use self::stored_answer::failed_stream;
pub use self::suggestion::asks_for_suggestions;
pub use self::takeover::{give_up, take_over};
use crate::live::{Live, Subscriber};
use crate::memory::off_worker_when_large;
use crate::quota::Quotas;
use crate::refusal::{Cause, Refusal};
use crate::store::{Metered, Store};
use crate::telemetry::Metrics;

/// What runs need of the gateway.
pub struct Runner {
    pub store: Arc<dyn Store>,
    pub quotas: Arc<Quotas>,
    pub live: Arc<Live>,
    pub metrics: Arc<Metrics>,
}

impl Runner {
    fn store_for<'a>(&'a self, request: &'a Request) -> Metered<'a> {
        Metered { store: &*self.store, memory: &request.memory }
    }
}

/// Admits a run and returns its caller's stream, with the headers that report on the caller's limits.
pub async fn start(runner: &Arc<Runner>, request: Request) -> Result<(Subscriber, HeaderMap), Refusal> {
    let (reply, replied) = oneshot::channel();
    let shared = Arc::clone(runner);
    let request = Box::new(request);
    let memory = request.memory.clone();
    // Admission is on the run's task too: a caller that hangs up must not abandon it with the lease half taken.
    let work = async move {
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
    };
    runner.live.runs.tasks.spawn(off_worker_when_large(memory, Box::pin(work)));
    replied.await.map_err(|_| Cause::Internal.because("the run could not be started"))?
}
