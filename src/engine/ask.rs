//! One turn: attempts at the upstream's addresses, until one gives an answer or another would not be safe.
//! A model that refuses gets to find out why, and one that cannot answer gives way to its fallback.

use tokio::time::{Instant, sleep};

use super::RunContext;
use super::attempt::{Attempt, attempt};
use super::bill::{close_try, meter};
use super::claim::Claim;
use super::output::Output;
use super::report::RunLog;
use super::stops::{Abort, Stops};
use crate::agui::{Ending, Reason};
use crate::clock;
use crate::thread::{Phase, Receipt};
use crate::tools::Toolbox;
use crate::upstream::UpstreamError;

/// What an attempt that is read to its end comes to.
pub(super) struct Answered {
    pub(super) ending: Ending,
    /// The upstream stopped short, and goes on if it is asked again.
    pub(super) is_unfinished: bool,
}

pub(super) async fn ask(
    context: &RunContext,
    claim: &mut Claim,
    out: &mut Output,
    toolbox: Option<&Toolbox>,
    log: &mut RunLog,
    stops: &mut Stops,
) -> Result<(), Abort> {
    // The calls that the user has answered have their results.
    if !out.sequencer.transcript().this_turn().is_empty() {
        out.begin_turn(Vec::new());
        Box::pin(claim.commit(context, out)).await?;
    }
    let began = Instant::now();
    // A run that has been stopped by now asks nothing, so its history is to show no turn.
    if out.feed.stop_requested().is_none() {
        claim.run.turn.times.start.get_or_insert_with(clock::now);
    }
    let size_before = out.sequencer.output_size();
    // A model can be asked again from any point. Tools cannot, so they run to their end.
    stops.may_leave = claim.is_recoverable && !context.agent.upstream.abilities.side_effects;
    let result = loop {
        let error = match make_attempts(context, claim, out, toolbox, log, stops).await {
            Err(Abort::Upstream(error)) => error,
            other => break other,
        };
        let has_fallback = claim.run.turn.fallback < context.fallbacks.len();
        if !has_fallback || !is_for_a_fallback(&error) || out.sequencer.output_size() > size_before {
            break Err(error.into());
        }
        close_try(context, claim, out);
        claim.run.turn.fallback += 1;
        log.retries += 1;
        let (request_id, fallback) = (context.request_id.as_str(), &context.route(claim.run.turn.fallback).0.id);
        tracing::warn!(request_id, reason = error.reason.name(), fallback, "the model cannot answer");
    };
    stops.may_leave = false;
    log.upstream_time += began.elapsed();
    claim.run.turn.times.end = Some(clock::now());
    Box::pin(out.memory.before_storing()).await;
    if !is_free(context, claim, &result) {
        meter(context, claim, out, result.as_ref().is_ok_and(|answer| answer.ending.is_complete()));
    }

    // A model's adapter finds out what is objected to, so the thread need not give up any input on suspicion.
    let is_objection = |abort: &Abort| {
        [Reason::Rejected, Reason::UpstreamFailed, Reason::ContextTooLong].into_iter().any(|reason| abort.is(reason))
    };
    if result.as_ref().is_err_and(is_objection) && context.agent.upstream.adapter.model().is_some() {
        claim.run.turn.receipt = Receipt::Accepted;
    }
    let Answered { ending, is_unfinished } = result?;
    claim.run.phase = Phase::Answered { ending: out.seal(ending), is_unfinished, has_results: false };
    claim.observe_calls(&out.sequencer);
    Ok(())
}

async fn make_attempts(
    context: &RunContext,
    claim: &mut Claim,
    out: &mut Output,
    toolbox: Option<&Toolbox>,
    log: &mut RunLog,
    stops: &mut Stops,
) -> Result<Answered, Abort> {
    let (agent, headers) = context.route(claim.run.turn.fallback);
    let mut attempts = agent.upstream.attempts();
    let mut endpoint = attempts.endpoint();
    let mut refusal: Option<Box<UpstreamError>> = None;
    let size_before = out.sequencer.output_size();
    loop {
        let this =
            Attempt { context, upstream: &agent.upstream, endpoint, headers, toolbox, refusal: refusal.as_deref() };
        let error = match attempt(&this, claim, out, stops).await {
            Ok(answered) => {
                endpoint.record_success();
                return Ok(answered);
            }
            // What the client has seen cannot be taken back.
            Err(Abort::Upstream(error)) if out.sequencer.output_size() == size_before => error,
            Err(abort) => return Err(abort),
        };
        let Some(wait) = attempts.after(&error) else {
            let has_another_form = error.may_be_refusal()
                && match agent.upstream.adapter.model() {
                    Some(_) => refusal.is_none(),
                    None => {
                        claim.run.turn.receipt == Receipt::Refused && claim.thread.machine.leave_out_doubted_media()
                    }
                };
            if !has_another_form {
                return Err(error.into());
            }
            close_try(context, claim, out);
            refusal = Some(Box::new(error));
            continue;
        };

        let (request_id, reason) = (context.request_id.as_str(), error.reason.name());
        tracing::warn!(request_id, address = endpoint.address(), reason, "an upstream attempt failed; trying again");
        close_try(context, claim, out);
        log.retries += 1;
        endpoint = attempts.endpoint();
        if let Err(stopped) = stops.or(Box::pin(sleep(wait)).as_mut()).await {
            log.note(error.into());
            return Err(stopped);
        }
    }
}

/// An agent that answers with an error status, or not in HTTP, may have kept the input. But its fault must not spend
/// callers' budgets.
fn is_free(context: &RunContext, claim: &Claim, result: &Result<Answered, Abort>) -> bool {
    let is_unanswered = claim.run.turn.receipt != Receipt::Accepted && !claim.is_turn_inherited;
    let has_failed = matches!(result, Err(Abort::Upstream(error)) if error.status.is_some() || error.is_not_http);
    context.agent.upstream.adapter.model().is_none() && is_unanswered && has_failed
}

/// Another model is no way around a content filter.
fn is_for_a_fallback(error: &UpstreamError) -> bool {
    !matches!(error.reason, Reason::ContentFilter | Reason::NothingToSend)
}
