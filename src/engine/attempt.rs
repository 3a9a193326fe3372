//! One attempt: send the input, or find the answer to input that was sent already, and read that answer.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use http::HeaderMap;
use tokio::time::{Instant, timeout};

use super::ask::Answered;
use super::bill::meter;
use super::claim::Claim;
use super::delivery::{before, open_exchange};
use super::output::Output;
use super::pump::{NextSave, Pump};
use super::stops::{Abort, Stops};
use super::{RunContext, screening, wind_down};
use crate::agui::{Ending, Reason};
use crate::thread::Purpose;
use crate::tools::Toolbox;
use crate::upstream::{AnswerReader, Body, Endpoint, Exchange, Service, UpstreamError};

/// With time for the write itself, a crash loses at most five seconds of output.
const SAVE_EVERY: Duration = Duration::from_millis(4500);

pub(super) struct Attempt<'a> {
    pub(super) context: &'a RunContext,
    /// The agent's own, or a fallback's.
    pub(super) upstream: &'a Service,
    pub(super) endpoint: &'a Arc<Endpoint>,
    pub(super) headers: &'a HeaderMap,
    pub(super) toolbox: Option<&'a Toolbox>,
    /// How a model has just refused the turn.
    pub(super) refusal: Option<&'a UpstreamError>,
}

pub(super) async fn attempt(
    this: &Attempt<'_>,
    claim: &mut Claim,
    out: &mut Output,
    stops: &mut Stops,
) -> Result<Answered, Abort> {
    let Attempt { context, upstream, .. } = *this;
    let mut link =
        upstream.link(this.endpoint, this.headers)?.on_thread(&claim.thread.uuid).charged_to(context.memory.clone());
    let first_byte_by = Instant::now() + upstream.first_byte_timeout;

    // Boxed, so that a stream keeps no room for this while it lasts.
    let Exchange { mut body, framing, decoder } =
        Box::pin(open_exchange(this, claim, out, &mut link, first_byte_by, stops)).await?;
    let mut reader = AnswerReader::new(framing, decoder, link.frame_limit())
        .with_tags(upstream.think_tags.clone())
        .charged_to(context.memory.clone());
    if upstream.abilities.side_effects {
        Box::pin(store_acceptance(context, claim, out, &mut reader)).await;
    }

    out.start_screening(screening::of_answer(context, claim));
    let mut result = read_answer(this, claim, out, (&mut body, &mut reader), first_byte_by, stops).await;
    out.publish();
    match result {
        Ok(ending) => {
            reuse_connection(body);
            let confirm_by = Instant::now() + upstream.idle_timeout;
            let confirmed = stops.or(Box::pin(before(confirm_by, reader.confirm(&link, ending, out))).as_mut()).await;
            result = confirmed.and_then(|confirmed| Ok(confirmed?));
            // A stream that ends early does not end a run that was told to go on without it.
            if let Err(abort) = &result
                && claim.is_recoverable
            {
                Box::pin(wind_down::cancel(context, claim, &link, &mut reader, abort)).await;
            }
        }
        Err(ref abort) => {
            Box::pin(async {
                wind_down::hang_up(body, &mut reader, out, abort).await;
                wind_down::cancel(context, claim, &link, &mut reader, abort).await;
            })
            .await;
        }
    }
    if out.is_screened() {
        result = Box::pin(screening::finish_answer(context, claim, out, result, stops)).await;
    }
    keep_notes(claim, &reader);
    let ending = result?;
    out.check_size(&reader, context.config.limits.run_output_size)?;
    Ok(Answered { ending, is_unfinished: reader.wants_another_turn() })
}

/// Pumps the answer to its end, and stores a long one as it goes.
async fn read_answer(
    this: &Attempt<'_>,
    claim: &mut Claim,
    out: &mut Output,
    (body, reader): (&mut Body, &mut AnswerReader),
    mut next_byte_by: Instant,
    stops: &mut Stops,
) -> Result<Ending, Abort> {
    let context = this.context;
    let is_durable = context.purpose == Purpose::Chat && context.engine.store.is_durable();
    let mut saved_size = out.sequencer.output_size();
    loop {
        stops.may_leave |= claim.run.turn.handle.is_some();
        let awaits_handle = claim.is_recoverable && !reader.can_cancel();
        let pump = Pump {
            next_save: is_durable.then(|| NextSave { at: Instant::now() + SAVE_EVERY, saved_size, awaits_handle }),
            idle_timeout: this.upstream.idle_timeout,
            output_limit: context.config.limits.run_output_size,
            next_byte_by: &mut next_byte_by,
            body,
            reader,
            out,
        };
        if let Some(ending) = stops.or(pin!(pump.run())).await?? {
            return Ok(ending);
        }
        keep_notes(claim, reader);
        meter(context, claim, out, false);
        if Box::pin(claim.start_saving_progress(context, out)).await {
            saved_size = out.sequencer.output_size();
        }
    }
}

fn keep_notes(claim: &mut Claim, reader: &AnswerReader) {
    claim.thread.machine.keep_memo(reader.memo());
    if claim.is_recoverable && claim.run.turn.handle.is_none() {
        claim.run.turn.handle = reader.handle();
    }
}

/// Stores that an upstream with a memory has the input, so that a retry after a crash does not double it.
async fn store_acceptance(context: &RunContext, claim: &mut Claim, out: &mut Output, reader: &mut AnswerReader) {
    let transcript = out.sequencer.transcript();
    claim.thread.machine.accept(&claim.turn, |call| transcript.is_answered(call));
    keep_notes(claim, reader);
    match claim.commit(context, out).await {
        Err(abort) if abort.is(Reason::Lost) => out.feed.stop(abort.ending()),
        // The upstream is at work already, and the store may be back by the time that it is done.
        Err(Abort::Gateway(_, error)) => {
            tracing::error!(request_id = context.request_id, error, "the store is unavailable")
        }
        _ => {}
    }
}

/// A connection goes back to the pool only once its body has been read, and the last chunk may trail the end marker.
fn reuse_connection(mut body: Body) {
    if let Some(None) = body.next().now_or_never() {
        return;
    }
    tokio::spawn(timeout(Duration::from_secs(1), async move { while let Some(Ok(_)) = body.next().await {} }));
}
