//! A run's dealings with its upstream: attempts, failover, and winding down when the gateway gives up.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::conclusion::Run;
use super::offer::Offer;
use super::pump::{Pump, check_output};
use crate::agui::{Ending, Reason};
use crate::alarm::Alarm;
use crate::live::Feed;
use crate::upstream::{AnswerReader, Body, Delivery, Exchange, Flow, Link, UpstreamError};

/// How long each step of stopping an upstream may hold up the terminal event.
const WIND_DOWN: Duration = Duration::from_secs(3);

/// Why an attempt did not reach the upstream's own ending.
enum Cut {
    /// By a cancel, a closed connection, the time limit or a shutdown.
    Halted(Ending),
    Failed(UpstreamError),
}

impl From<UpstreamError> for Cut {
    fn from(error: UpstreamError) -> Self {
        Self::Failed(error)
    }
}

struct Halt<'a> {
    feed: &'a Feed,
    time_limit: Instant,
    alarm: Alarm,
}

impl Halt<'_> {
    /// Runs `work` unless the run is halted first.
    async fn or<T>(&mut self, mut work: Pin<&mut impl Future<Output = Result<T, UpstreamError>>>) -> Result<T, Cut> {
        poll_fn(|cx| {
            if let Some(ending) = self.feed.stop_requested() {
                return Poll::Ready(Err(Cut::Halted(ending.clone())));
            }
            if self.alarm.poll(cx, Instant::now(), self.time_limit).is_ready() {
                return Poll::Ready(Err(Cut::Halted(Ending::Failed(Reason::RunTooLong))));
            }
            work.as_mut().poll(cx).map_err(Cut::Failed)
        })
        .await
    }
}

impl Run {
    pub(super) async fn converse(&mut self) -> Ending {
        let (agent, feed) = (self.request.agent.clone(), self.feed.clone());
        let offer = match Box::pin(Offer::prepare(&*self.gateway.store, &self.request, &self.ledger)).await {
            Ok(offer) => Box::new(offer),
            Err(error) => return self.ledger.fail(UpstreamError::new(Reason::StoreUnavailable, error).not_sent()),
        };
        feed.set_run_waker(&poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
        let time_limit = Instant::now() + self.request.config.limits.run_duration;
        let mut halt = Halt { feed: &feed, time_limit, alarm: Alarm::default() };
        let mut attempts = agent.upstream.attempts();
        let size_before = self.out.journal().size();
        self.ledger.called_at = Some(Instant::now());
        loop {
            let attempt = match agent.upstream.link(attempts.endpoint(), &self.request.headers) {
                Ok(link) => self.attempt(&link, &offer, &mut halt).await,
                Err(error) => Err(error.into()),
            };
            let error = match attempt {
                Ok(ending) => {
                    attempts.endpoint().record_success();
                    return ending;
                }
                Err(Cut::Halted(ending)) => return ending,
                Err(Cut::Failed(error)) => error,
            };
            let address = attempts.endpoint().address();
            let Some(wait) = (self.out.journal().size() == size_before).then(|| attempts.after(&error)).flatten()
            else {
                return self.ledger.fail(error);
            };
            let (request_id, reason) = (self.request.request_id.as_str(), error.reason.name());
            tracing::warn!(request_id, address, reason, "an upstream attempt failed; trying again");
            self.ledger.retries += 1;
            if let Err(Cut::Halted(ending)) = halt.or(Box::pin(sleep(wait).map(Ok)).as_mut()).await {
                self.ledger.fail(error);
                return ending;
            }
        }
    }

    async fn attempt(&mut self, link: &Link, offer: &Offer, halt: &mut Halt<'_>) -> Result<Ending, Cut> {
        let agent = self.request.agent.clone();
        let (upstream, limits) = (&agent.upstream, &self.request.config.limits);
        let (frame_limit, output_limit) = (limits.upstream_frame_size, limits.run_output_size);
        let first_byte_by = Instant::now() + upstream.first_byte_timeout;
        let Exchange { mut body, framing, decoder } = Box::pin(self.send(link, offer, first_byte_by, halt)).await?;
        let mut reading = AnswerReader::new(framing, decoder, frame_limit);
        self.ledger.accept(self.out.transcript());
        if upstream.abilities.side_effects {
            Box::pin(self.record_acceptance(reading.memo())).await;
        }

        let pump = Pump {
            body: &mut body,
            reading: &mut reading,
            out: &mut self.out,
            feed: &self.feed,
            first_byte_by,
            idle_timeout: upstream.idle_timeout,
            output_limit,
            first_output: &mut self.ledger.first_output,
        };
        let mut result = halt.or(pin!(pump.run())).await;
        self.out.hand_over(|bytes| self.feed.publish(bytes));
        match result {
            Ok(ending) => {
                reuse_connection(body);
                let confirmation = timeout(upstream.idle_timeout, reading.confirm(link, ending, &mut self.out));
                result = halt
                    .or(Box::pin(confirmation.map(|confirmed| confirmed.unwrap_or_else(|_| Err(timed_out())))).as_mut())
                    .await;
            }
            Err(ref cut) => Box::pin(self.wind_down(link, body, &mut reading, cut)).await,
        }
        self.ledger.keep_memo(reading.memo());
        result.and_then(|ending| Ok(check_output(&self.out, &reading, output_limit).map(|()| ending)?))
    }

    async fn send(&mut self, link: &Link, offer: &Offer, by: Instant, halt: &mut Halt<'_>) -> Result<Exchange, Cut> {
        if let Some(ending) = self.feed.stop_requested() {
            return Err(Cut::Halted(ending.clone()));
        }
        let (upstream, call) = (&self.request.agent.upstream, offer.call(&self.request, &self.feed.run_uuid));
        let preparing = pin!(
            timeout_at(by, upstream.adapter.prepare(link, &call))
                .map(|sent| sent.unwrap_or_else(|_| Err(timed_out())).map_err(UpstreamError::not_sent))
        );
        let request = halt.or(preparing).await?;
        self.ledger.delivery = Delivery::Unknown;
        let link = link.for_input(!upstream.abilities.side_effects);
        let mut sending =
            pin!(timeout_at(by, request.send(link.clone())).map(|sent| sent.unwrap_or_else(|_| Err(timed_out()))));
        match halt.or(sending.as_mut()).await {
            // Only the answer tells what there is to cancel. The halt comes up again when that is read.
            Err(halted @ Cut::Halted(_)) if upstream.abilities.outlives_connection && link.may_have_sent() => {
                timeout(WIND_DOWN, sending).await.ok().and_then(Result::ok).ok_or(halted)
            }
            sent => sent,
        }
    }

    /// Stops the upstream's work, unless it is the upstream that ended it.
    async fn wind_down(&mut self, link: &Link, mut body: Body, reading: &mut AnswerReader, cut: &Cut) {
        if matches!(cut, Cut::Halted(_)) {
            let learn_what_to_cancel = async {
                while !reading.can_cancel()
                    && let Some(Ok(chunk)) = body.next().await
                    && let Ok(Flow::More) = reading.feed(&chunk, &mut self.out)
                {}
            };
            timeout(WIND_DOWN, learn_what_to_cancel).await.ok();
        }
        drop(body);
        reading.abort(&mut self.out);
        if matches!(cut, Cut::Failed(error) if error.reason.is_upstreams_own()) {
            return;
        }
        if let Err(error) = timeout(WIND_DOWN, reading.cancel(link)).await.unwrap_or_else(|_| Err(timed_out())) {
            tracing::warn!(
                request_id = self.request.request_id,
                reason = error.reason.name(),
                "the upstream's run could not be cancelled"
            );
        }
    }
}

fn timed_out() -> UpstreamError {
    UpstreamError::new(Reason::Timeout, "no answer in time")
}

/// A connection goes back to the pool only once its body has been read, and the last chunk may trail the end marker.
fn reuse_connection(mut body: Body) {
    if let Some(None) = body.next().now_or_never() {
        return;
    }
    tokio::spawn(timeout(Duration::from_secs(1), async move { while let Some(Ok(_)) = body.next().await {} }));
}
