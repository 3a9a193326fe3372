//! A run, from admission to its terminal event.
//!
//! One task owns a run: its upstream call, lease and permit. A response body only subscribes to the run's feed, so a
//! closed connection, a stop, a time limit and a shutdown each become an ending, which is stored like any other.

mod admission;
mod alarm;
mod conclusion;
mod conversation;
mod feed;
mod ledger;
mod media;
mod offer;
mod pump;
mod registry;
mod replicas;
mod report;
mod subscriber;
mod threads;

use std::sync::Arc;
use std::time::Instant;

use http::HeaderMap;
use tokio::sync::oneshot;

pub use self::media::UPLOAD_PREFIX;
pub use self::offer::upstream_headers;
pub use self::registry::Runs;
pub use self::replicas::coordinate;
pub use self::subscriber::Subscriber;
pub use self::threads::{Watch, cancel, delete, hidden_state_keys, require_owner, watch};
use crate::agui::{Dialect, Ending, Opening, Reason, RunIds, RunInput, Sequencer};
use crate::config::{Agent, Config};
use crate::gateway::Gateway;
use crate::refusal::{Cause, Refusal};
use crate::telemetry::RunSpan;
use crate::upstream::Caller;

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

/// Admits a run and returns its caller's stream, with the headers that report on the caller's limits.
pub async fn start(gateway: &Arc<Gateway>, request: Request) -> Result<(Subscriber, HeaderMap), Refusal> {
    let (reply, replied) = oneshot::channel();
    let (shared, request) = (Arc::clone(gateway), Box::new(request));
    // Admission is on the run's task too: a caller that hangs up must not abandon it with the lease half taken.
    gateway.runs.tasks.spawn(async move {
        match Box::pin(admission::admit(shared, request)).await {
            Ok((stream, run)) => {
                drop(reply.send(Ok(stream)));
                if let Some(run) = run {
                    run.drive().await;
                }
            }
            Err(refusal) => drop(reply.send(Err(refusal))),
        }
    });
    replied.await.map_err(|_| Cause::Internal.because("the run could not be started"))?
}

/// A stream that only says that the run failed, for clients that cannot show an HTTP error.
pub fn failed_stream(gateway: &Gateway, ids: RunIds, dialect: Dialect, reason: Reason) -> Subscriber {
    let feed = feed::Feed::new(String::new(), String::new(), None);
    feed.publish(&Sequencer::start(ids, Opening::default()).finish(Ending::Failed(reason), None));
    Subscriber::new(gateway, Arc::new(feed), dialect, subscriber::Start::Beginning { with_ids: false })
}
