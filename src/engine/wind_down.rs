//! Stopping an upstream's work when the gateway gives up on it.

use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::{Instant, timeout};

use super::RunContext;
use super::claim::Claim;
use super::delivery::before;
use super::output::Output;
use super::stops::Abort;
use crate::agui::{Ending, Reason};
use crate::upstream::{AnswerReader, Body, Flow, Link};

/// How long each step of stopping an upstream may hold up the terminal event.
pub(super) const WIND_DOWN: Duration = Duration::from_secs(3);

/// Closes the answer's connection, once enough has been read to know what there is to cancel.
pub(super) async fn hang_up(mut body: Body, reader: &mut AnswerReader, out: &mut Output, abort: &Abort) {
    if matches!(abort, Abort::Stopped(_)) {
        let learn_what_to_cancel = async {
            while !reader.can_cancel()
                && let Some(Ok(chunk)) = body.next().await
                && let Ok(Flow::More) = reader.feed(&chunk, out)
            {}
        };
        timeout(WIND_DOWN, learn_what_to_cancel).await.ok();
    }
    drop(body);
    reader.abort(out);
}

/// Stops the upstream's work, unless it is the upstream that ended it.
pub(super) async fn cancel(context: &RunContext, claim: &Claim, link: &Link, reader: &mut AnswerReader, abort: &Abort) {
    if may_cancel(context, claim, abort).await
        && let Err(error) = before(Instant::now() + WIND_DOWN, reader.cancel(link)).await
    {
        let (request_id, reason) = (context.request_id.as_str(), error.reason.name());
        tracing::warn!(request_id, reason, "the upstream's run could not be cancelled");
    }
}

pub(super) async fn may_cancel(context: &RunContext, claim: &Claim, abort: &Abort) -> bool {
    match abort {
        _ if claim.leaves_on(abort) => false,
        _ if claim.is_recoverable => claim.still_holds().await,
        Abort::Upstream(error) => !error.reason.is_upstreams_own(),
        // Another run has the thread, and a cancel that names only the thread would stop that one.
        Abort::Stopped(Ending::Failed(Reason::Lost)) => context.agent.upstream.abilities.outlives_connection,
        Abort::Stopped(_) | Abort::Gateway(..) => true,
    }
}
