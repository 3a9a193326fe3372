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
mod report;
mod run_loop;
mod screening;
mod set_aside;
mod stored_answer;
mod suggestion;
#[cfg(test)]
mod tests;
mod title;
mod tool_step;
mod trail;
mod turn;
mod upstream_input;

use std::sync::Arc;
use std::time::Instant;

use http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::admission::Admitted;
pub use self::media::UPLOAD_PREFIX;
pub use self::screening::Screened;
pub use self::stored_answer::failed_stream;
pub use self::suggestion::asks_for_suggestions;
use crate::agui::{Dialect, RunIds, RunInput};
use crate::auth::Caller;
use crate::config::{Agent, Config};
use crate::live::{Live, Subscriber};
use crate::memory::{Reservation, off_worker_when_large};
use crate::quota::{Account, Quotas};
use crate::refusal::{Cause, Refusal};
use crate::store::{Metered, Store};
use crate::telemetry::{Metrics, RunSpan};
use crate::tools::ToolUser;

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

/// A checked request from a caller who may use the agent.
pub struct Request {
    pub config: Arc<Config>,
    pub agent: Arc<Agent>,
    pub caller: Caller,
    /// Whom limits count the run against; `None` if its path is exempt.
    pub account: Option<Account>,
    /// Present if the agent has tools or rules for them.
    pub tool_user: Option<Arc<ToolUser>>,
    pub input: RunInput,
    pub dialect: Dialect,
    pub mode: Mode,
    pub request_id: String,
    /// What goes upstream on this caller's behalf.
    pub headers: HeaderMap,
    /// The agents whose models stand in, in order, each with its own such headers.
    pub fallbacks: Vec<(Arc<Agent>, HeaderMap)>,
    pub span: RunSpan,
    pub received: Instant,
    /// Covers the input so far, and grows with the run.
    pub memory: Reservation,
    pub screened: Screened,
    /// For the run's log line.
    pub hints: Mutex<Vec<String>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// The run stops when the connection closes.
    Attached,
    Detached,
    /// Attached, and nothing is stored.
    Suggestion,
    /// The gateway's own, to name a thread. Nobody reads it, and only the name is stored.
    Title,
}

impl Mode {
    fn is_stored(self) -> bool {
        matches!(self, Self::Attached | Self::Detached)
    }
}

impl Request {
    /// Tells the operator, once for each agent, that `setting` would handle `case` as the app's own backend does.
    fn hint(&self, case: &str, setting: &'static str) {
        if self.agent.hints.is_news(setting) {
            self.hints.lock().push(format!("{case}; if the app needs otherwise, set {setting}"));
        }
    }

    /// The agent that answers once so many fallbacks have taken over, and the headers for its upstream.
    fn route(&self, fallbacks_used: usize) -> (&Arc<Agent>, &HeaderMap) {
        match self.fallbacks.iter().take(fallbacks_used).next_back() {
            Some((agent, headers)) => (agent, headers),
            None => (&self.agent, &self.headers),
        }
    }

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
