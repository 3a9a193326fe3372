//! Stopping an upstream's work when the gateway gives up on it.

use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::{Instant, timeout};

use super::attempt::before;
use super::halt::Cut;
use super::pump::decoders_out;
use super::run_loop::Run;
use crate::agui::{Ending, Reason};
use crate::guard::Screen;
use crate::upstream::{AnswerReader, Body, Flow, Link};

/// How long each step of stopping an upstream may hold up the terminal event.
pub(super) const WIND_DOWN: Duration = Duration::from_secs(3);

impl Run {
    /// Stops the upstream's work, unless it is the upstream that ended it.
    pub(super) async fn wind_down(
        &mut self,
        link: &Link,
        mut body: Body,
        reader: &mut AnswerReader,
        screen: Option<&mut Screen>,
        cut: &Cut,
    ) {
        let out = decoders_out(screen, &mut self.out);
        if matches!(cut, Cut::Halted(_)) {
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
        self.cancel_upstream(link, reader, cut).await;
    }

    /// The upstream may be at work on a request that it never answered, and a closed connection does not stop it.
    pub(super) async fn cancel_unanswered(&mut self, link: &mut Link, cut: &Cut) {
        if !self.is_recoverable || !self.request.agent.upstream.abilities.rejoins || !self.may_cancel(cut).await {
            return;
        }
        let by = Instant::now() + WIND_DOWN;
        if let Ok(Some(mut exchange)) = self.find_answer(link, by).await {
            before(by, exchange.decoder.cancel(link)).await.ok();
        }
    }

    async fn may_cancel(&self, cut: &Cut) -> bool {
        match cut {
            Cut::Halted(ending) if self.leaves_on(ending) => false,
            _ if self.is_recoverable => self.holds_its_thread().await,
            Cut::Failed(error) => !error.reason.is_upstreams_own(),
            // Another run has the thread, and a cancel that names only the thread would stop that one.
            Cut::Halted(Ending::Failed(Reason::Lost)) => self.request.agent.upstream.abilities.outlives_connection,
            Cut::Halted(_) => true,
        }
    }

    pub(super) async fn cancel_upstream(&self, link: &Link, reader: &mut AnswerReader, cut: &Cut) {
        if !self.may_cancel(cut).await {
            return;
        }
        if let Err(error) = before(Instant::now() + WIND_DOWN, reader.cancel(link)).await {
            let (request_id, reason) = (self.request.request_id.as_str(), error.reason.name());
            tracing::warn!(request_id, reason, "the upstream's run could not be cancelled");
        }
    }
}
