//! One attempt: prepare, send the input, and read the answer.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout, timeout_at};

use super::halt::{Cut, Halt};
use super::pump::{NextSave, Pump, check_output, decoders_out};
use super::run_loop::Run;
use super::upstream_input::UpstreamInput;
use super::wind_down::WIND_DOWN;
use crate::agui::{Ending, Reason};
use crate::guard::Screen;
use crate::store::LEASE;
use crate::thread::Receipt;
use crate::upstream::{AnswerReader, Body, Delivery, Endpoint, Exchange, Link, UpstreamError};

/// With time for the write itself, a crash loses at most five seconds of output.
const SAVE_EVERY: Duration = Duration::from_millis(4500);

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
            Box::pin(self.open_exchange(&mut link, refusal, first_byte_by, halt)).await?;
        let mut reader =
            AnswerReader::new(framing, decoder, link.frame_limit()).charged_to(self.request.memory.clone());
        if upstream.abilities.side_effects {
            Box::pin(self.store_acceptance(&mut reader)).await;
        }

        let mut screen = self.checks.as_ref().and_then(|checks| Screen::new(checks, &self.out, &self.request.memory));
        let mut result = self.read_answer(&mut body, &mut reader, screen.as_deref_mut(), first_byte_by, halt).await;
        self.out.hand_over(|bytes| self.feed.publish(bytes));
        match result {
            Ok(ending) => {
                reuse_connection(body);
                let confirm_by = Instant::now() + upstream.idle_timeout;
                let out = decoders_out(screen.as_deref_mut(), &mut self.out);
                result =
                    halt.unless_halted(Box::pin(before(confirm_by, reader.confirm(&link, ending, out))).as_mut()).await;
                // A stream that ends early does not end a run that was told to go on without it.
                if let Err(cut) = &result
                    && self.is_recoverable
                {
                    Box::pin(self.cancel_upstream(&link, &mut reader, cut)).await;
                }
            }
            Err(ref cut) => Box::pin(self.wind_down(&link, body, &mut reader, screen.as_deref_mut(), cut)).await,
        }
        if let Some(screen) = screen {
            result = Box::pin(self.finish_screening(screen, result, halt)).await;
        }
        self.keep_notes_of(&reader);
        self.turn.is_unfinished = reader.wants_another_turn();
        let ending = result?;
        check_output(&self.out, &reader, self.request.config.limits.run_output_size)?;
        Ok(ending)
    }

    /// Pumps the answer to its end, and stores a long one as it goes.
    async fn read_answer(
        &mut self,
        body: &mut Body,
        reader: &mut AnswerReader,
        mut screen: Option<&mut Screen>,
        mut next_byte_by: Instant,
        halt: &mut Halt,
    ) -> Result<Ending, Cut> {
        let is_durable = self.request.mode.is_stored() && self.guard.runner.store.is_durable();
        let mut saved_size = self.out.output_size();
        loop {
            halt.may_leave |= self.turn.handle.is_some();
            let awaits_handle = self.is_recoverable && !reader.can_cancel();
            let pump = Pump {
                next_save: is_durable.then(|| NextSave { at: Instant::now() + SAVE_EVERY, saved_size, awaits_handle }),
                idle_timeout: self.answering_agent().upstream.idle_timeout,
                output_limit: self.request.config.limits.run_output_size,
                body,
                reader,
                out: &mut self.out,
                screen: screen.as_deref_mut(),
                feed: &self.feed,
                memory: &mut self.memory,
                next_byte_by: &mut next_byte_by,
                first_output: &mut self.upstream.first_output,
            };
            if let Some(ending) = halt.unless_halted(pin!(pump.run())).await? {
                return Ok(ending);
            }
            self.keep_notes_of(reader);
            if Box::pin(self.start_saving_progress()).await {
                saved_size = self.out.output_size();
            }
        }
    }

    fn keep_notes_of(&mut self, reader: &AnswerReader) {
        self.guard.thread.machine.keep_memo(reader.memo());
        if self.is_recoverable && self.turn.handle.is_none() {
            self.turn.handle = reader.handle();
        }
    }

    async fn open_exchange(
        &mut self,
        link: &mut Link,
        refusal: Option<&UpstreamError>,
        by: Instant,
        halt: &mut Halt,
    ) -> Result<Exchange, Cut> {
        if self.turn.inherited.is_some()
            && let Some(exchange) = Box::pin(self.rejoin(link, by)).await?
        {
            return Ok(exchange);
        }
        let sent = self.send_input(link, refusal, by, halt).await;
        if let Err(cut) = &sent
            && self.turn.receipt == Receipt::Unknown
        {
            Box::pin(self.cancel_unanswered(link, cut)).await;
        }
        sent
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
            // After a long freeze, a successor may have sent the turn already.
            let may_be_taken_over = self.is_recoverable && self.request.received.elapsed() > LEASE / 2;
            if side_effects && may_be_taken_over && !self.holds_its_thread().await {
                return Err(Cut::Halted(Ending::Failed(Reason::Lost)));
            }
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
        self.keep_notes_of(reader);
        match self.commit().await {
            Ok(()) => {}
            Err(failure) if failure.reason == Reason::Lost => self.feed.stop(Ending::Failed(Reason::Lost)),
            // The upstream is at work already, and the store may be back by the time that it is done.
            Err(error) => tracing::error!(request_id = self.request.request_id, %error, "the store is unavailable"),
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

pub(super) async fn before<T>(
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
