//! A run, from admission to its terminal event.
//!
//! One task owns a run: its upstream call, lease and permit. A response body only subscribes to the run's feed, so a
//! closed connection, a stop, a time limit and a shutdown each become an ending, which is stored like any other.

mod admission;
mod conclusion;
mod conversation;
mod ledger;
mod media;
mod offer;
mod pump;
mod report;

use std::sync::Arc;
use std::time::Instant;

use http::HeaderMap;
use tokio::sync::oneshot;

pub use self::media::UPLOAD_PREFIX;
use crate::agui::{Dialect, Ending, Reason, RunIds, RunInput, Sequencer, ThreadAtStart};
use crate::auth::Caller;
use crate::config::{Agent, Config};
use crate::live::{Feed, Live, Start, Subscriber};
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

/// Admits a run and returns its caller's stream, with the headers that report on the caller's limits.
pub async fn start(gateway: &Arc<Runner>, request: Request) -> Result<(Subscriber, HeaderMap), Refusal> {
    let (reply, replied) = oneshot::channel();
    let (shared, request) = (Arc::clone(gateway), Box::new(request));
    // Admission is on the run's task too: a caller that hangs up must not abandon it with the lease half taken.
    gateway.live.runs.tasks.spawn(async move {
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
pub fn failed_stream(gateway: &Runner, ids: RunIds, dialect: Dialect, reason: Reason) -> Subscriber {
    let feed = Feed::new(String::new(), String::new(), None);
    feed.publish(&Sequencer::start(ids, ThreadAtStart::default()).finish(Ending::Failed(reason), None));
    Subscriber::new(&gateway.live, Arc::new(feed), dialect, Start::Beginning { with_ids: false })
}
