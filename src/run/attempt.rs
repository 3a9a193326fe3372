//! One attempt: prepare, send the input, read the answer, and wind the upstream down if the gateway gives up.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout, timeout_at};

use super::halt::{Cut, Halt};
use super::pump::{Pump, check_output, decoders_out};
use super::run_loop::Run;
use super::upstream_input::UpstreamInput;
use crate::agui::{Ending, Reason};
use crate::guard::Screen;
use crate::thread::Receipt;
use crate::upstream::{AnswerReader, Body, Delivery, Endpoint, Exchange, Flow, Link, UpstreamError};

/// How long each step of stopping an upstream may hold up the terminal event.
const WIND_DOWN: Duration = Duration::from_secs(3);

impl Run {
    pub(super) async fn attempt(
        &mut self,
        endpoint: &Arc<Endpoint>,
        refusal: Option<&UpstreamError>,
        halt: &mut Halt,
    ) -> Result<Ending, Cut> {
        let (agent, headers) = self.request.route(self.upstream.fallbacks_used);
        let agent = Arc::clone(agent);
        let upstream = &agent.upstream;
        let mut link = upstream.link(endpoint, headers)?.charged_to(self.request.memory.clone());
        let first_byte_by = Instant::now() + upstream.first_byte_timeout;

        // Boxed, so that a stream keeps no room for this while it lasts.
        let Exchange { mut body, framing, decoder } =
            Box::pin(self.send_input(&mut link, refusal, first_byte_by, halt)).await?;
        let mut reader =
            AnswerReader::new(framing, decoder, link.frame_limit()).charged_to(self.request.memory.clone());
        if upstream.abilities.side_effects {
            Box::pin(self.store_acceptance(&mut reader)).await;
        }

        let output_limit = self.request.config.limits.run_output_size;
        let mut screen = self.checks.as_ref().and_then(|checks| Screen::new(checks, &self.out, &self.request.memory));
        let pump = Pump {
            body: &mut body,
            reader: &mut reader,
            out: &mut self.out,
            screen: screen.as_deref_mut(),
            feed: &self.feed,
            memory: &mut self.memory,
            first_byte_by,
            idle_timeout: upstream.idle_timeout,
            output_limit,
            first_output: &mut self.upstream.first_output,
        };
        let mut result = halt.unless_halted(pin!(pump.run())).await;
        self.out.hand_over(|bytes| self.feed.publish(bytes));
        match result {
            Ok(ending) => {
                reuse_connection(body);
                let confirm_by = Instant::now() + upstream.idle_timeout;
                let out = decoders_out(screen.as_deref_mut(), &mut self.out);
                let mut confirming = Box::pin(before(confirm_by, reader.confirm(&link, ending, out)));
                result = halt.unless_halted(confirming.as_mut()).await;
            }
            Err(ref cut) => Box::pin(self.wind_down(&link, body, &mut reader, screen.as_deref_mut(), cut)).await,
        }
        if let Some(screen) = screen {
            result = Box::pin(self.finish_screening(screen, result, halt)).await;
        }
        self.guard.thread.machine.keep_memo(reader.memo());
        self.turn.is_unfinished = reader.wants_another_turn();
        let ending = result?;
        check_output(&self.out, &reader, output_limit)?;
        Ok(ending)
    }

    /// Returns once the upstream has accepted the input. However it returns, the turn's receipt is true.
    async fn send_input(
        &mut self,
        link: &mut Link,
        refusal: Option<&UpstreamError>,
        by: Instant,
        halt: &mut Halt,
    ) -> Result<Exchange, Cut> {
        let upstream = &self.request.route(self.upstream.fallbacks_used).0.upstream;
        let side_effects = upstream.abilities.side_effects;
        let mut input_link = link.for_input(!side_effects);
        let earlier_receipt = self.turn.receipt;
        // The worst case comes first, in case this never returns.
        self.turn.receipt = Receipt::Unknown;

        let sent = async {
            self.memory.before_sending(&self.out).await.map_err(UpstreamError::from)?;
            let input = UpstreamInput::build(self).await?;
            if side_effects {
                let room = input.room_to_restate();
                link.make_room(room);
                input_link.make_room(room);
            }
            let call = input.call(&self.request, refusal, &self.warnings);
            let request = halt.unless_halted(pin!(before(by, upstream.adapter.prepare(link, &call)))).await?;
            let mut sending = pin!(before(by, request.send(input_link.clone())));
            match halt.unless_halted(sending.as_mut()).await {
                // Only the answer tells what there is to cancel. The halt comes up again when that is read.
                Err(halted @ Cut::Halted(_))
                    if upstream.abilities.outlives_connection && input_link.may_have_sent() =>
                {
                    match timeout(WIND_DOWN, sending).await {
                        Ok(Ok(exchange)) => Ok(exchange),
                        _ => Err(halted),
                    }
                }
                sent => sent,
            }
        };
        let mut sent = sent.await;
        if let Err(Cut::Failed(error)) = &mut sent
            && !input_link.may_have_sent()
            && error.delivery != Delivery::Pointless
        {
            error.delivery = Delivery::NotSent;
        }
        self.turn.receipt = match &sent {
            _ if earlier_receipt == Receipt::Accepted => Receipt::Accepted,
            Ok(_) => Receipt::Accepted,
            Err(Cut::Halted(_)) if input_link.may_have_sent() => Receipt::Unknown,
            Err(Cut::Halted(_)) => Receipt::Missed,
            Err(Cut::Failed(error)) => receipt_after(error, side_effects),
        };
        sent
    }

    /// Stores that an upstream with a memory has the input, so that a retry after a crash does not double it.
    async fn store_acceptance(&mut self, reader: &mut AnswerReader) {
        self.accept_input();
        self.guard.thread.machine.keep_memo(reader.memo());
        match self.commit().await {
            Ok(()) => {}
            Err(failure) if failure.reason == Reason::Lost => self.feed.stop(Ending::Failed(Reason::Lost)),
            // The upstream is at work already, and the store may be back by the time that it is done.
            Err(error) => tracing::error!(request_id = self.request.request_id, %error, "the store is unavailable"),
        }
    }

    /// Stops the upstream's work, unless it is the upstream that ended it.
    async fn wind_down(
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
        match cut {
            Cut::Failed(error) if error.reason.is_upstreams_own() => return,
            // Another run has the thread, and a cancel that names only the thread would stop that one.
            Cut::Halted(Ending::Failed(Reason::Lost)) if !self.request.agent.upstream.abilities.outlives_connection => {
                return;
            }
            _ => {}
        }
        if let Err(error) = before(Instant::now() + WIND_DOWN, reader.cancel(link)).await {
            let (request_id, reason) = (self.request.request_id.as_str(), error.reason.name());
            tracing::warn!(request_id, reason, "the upstream's run could not be cancelled");
        }
    }
}

fn receipt_after(error: &UpstreamError, side_effects: bool) -> Receipt {
    let did_nothing = match error.delivery {
        Delivery::NotSent | Delivery::Refused => true,
        // A model that answers with an error status has kept nothing.
        Delivery::Unknown => !side_effects && error.status.is_some(),
        Delivery::Pointless => false,
    };
    if !did_nothing {
        Receipt::Unknown
    } else if error.is_transient() || error.reason == Reason::StoreUnavailable {
        Receipt::Missed
    } else {
        Receipt::Refused
    }
}

async fn before<T>(
    deadline: Instant,
    work: impl Future<Output = Result<T, UpstreamError>>,
) -> Result<T, UpstreamError> {
    timeout_at(deadline, work).await.unwrap_or_else(|_| Err(UpstreamError::new(Reason::Timeout, "no answer in time")))
}

/// A connection goes back to the pool only once its body has been read, and the last chunk may trail the end marker.
fn reuse_connection(mut body: Body) {
    if let Some(None) = body.next().now_or_never() {
        return;
    }
    tokio::spawn(timeout(Duration::from_secs(1), async move { while let Some(Ok(_)) = body.next().await {} }));
}
