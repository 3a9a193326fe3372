//! Gets a turn's input to the upstream once, and keeps the turn's receipt true.

use std::pin::pin;

use tokio::time::{Instant, timeout, timeout_at};

use super::attempt::Attempt;
use super::claim::Claim;
use super::output::Output;
use super::stops::{Abort, Stops};
use super::upstream_input::UpstreamInput;
use super::wind_down::{WIND_DOWN, may_cancel};
use crate::agui::{Ending, Reason};
use crate::store::LEASE;
use crate::thread::Receipt;
use crate::upstream::{Delivery, Exchange, Link, UpstreamError};

/// Returns once the upstream has accepted the input.
pub(super) async fn open_exchange(
    this: &Attempt<'_>,
    claim: &mut Claim,
    out: &mut Output,
    link: &mut Link,
    by: Instant,
    stops: &mut Stops,
) -> Result<Exchange, Abort> {
    if claim.is_turn_inherited
        && let Some(exchange) = Box::pin(rejoin(this, claim, out, link, by)).await?
    {
        return Ok(exchange);
    }
    let sent = send_input(this, claim, out, link, by, stops).await;
    if let Err(abort) = &sent
        && claim.run.turn.receipt == Receipt::Unknown
    {
        Box::pin(cancel_unanswered(this, claim, out, link, abort)).await;
    }
    sent
}

async fn send_input(
    this: &Attempt<'_>,
    claim: &mut Claim,
    out: &mut Output,
    link: &mut Link,
    by: Instant,
    stops: &mut Stops,
) -> Result<Exchange, Abort> {
    let Attempt { context, upstream, .. } = *this;
    let side_effects = upstream.abilities.side_effects;
    let mut input_link = link.for_input(!side_effects).counted_in(claim.traffic.clone());
    // The worst case comes first, in case this never returns.
    let earlier_receipt = std::mem::replace(&mut claim.run.turn.receipt, Receipt::Unknown);

    let sent = async {
        stops.or(pin!(out.memory.before_sending(out.sequencer.output_size()))).await??;
        let input = stops.or(pin!(UpstreamInput::build(context, claim, &out.sequencer, this.toolbox))).await??;
        if side_effects {
            let room = input.room_to_restate();
            link.make_room(room);
            input_link.make_room(room);
        }
        let call = input.call(context, this.refusal);
        claim.traffic.expect(call.history);
        let request = stops.or(pin!(before(by, upstream.adapter.prepare(link, &call)))).await??;
        // After a long freeze, a successor may have sent the turn already.
        let may_be_taken_over = claim.is_recoverable && context.received.elapsed() > LEASE / 2;
        if side_effects && may_be_taken_over && !claim.still_holds().await {
            return Err(Abort::Stopped(Ending::Failed(Reason::Lost)));
        }
        let mut sending = pin!(before(by, request.send(input_link.clone())));
        match stops.or(sending.as_mut()).await {
            Ok(sent) => Ok(sent?),
            // Only the answer tells what there is to cancel. The stop comes up again when that is read.
            Err(stopped) if upstream.abilities.outlives_connection && input_link.may_have_sent() => {
                timeout(WIND_DOWN, sending).await.ok().and_then(Result::ok).ok_or(stopped)
            }
            Err(stopped) => Err(stopped),
        }
    };
    let mut sent = sent.await;
    if let Err(Abort::Upstream(error)) = &mut sent
        && !input_link.may_have_sent()
        && error.delivery != Delivery::Pointless
    {
        error.delivery = Delivery::NotSent;
    }
    claim.run.turn.receipt = match &sent {
        _ if earlier_receipt == Receipt::Accepted => Receipt::Accepted,
        Ok(_) => Receipt::Accepted,
        Err(Abort::Upstream(error)) => receipt_after(error, side_effects),
        Err(_) if input_link.may_have_sent() => Receipt::Unknown,
        Err(_) => Receipt::Missed,
    };
    sent
}

fn receipt_after(error: &UpstreamError, side_effects: bool) -> Receipt {
    let did_nothing = match error.delivery {
        Delivery::NotSent | Delivery::Refused => true,
        // A model that answers with an error status has kept nothing.
        Delivery::Unknown => !side_effects && error.status.is_some(),
        Delivery::Pointless => false,
    };
    match did_nothing {
        true if error.is_transient() => Receipt::Missed,
        true => Receipt::Refused,
        false => Receipt::Unknown,
    }
}

/// For a turn that another process began. `None` if the turn is to be sent.
///
/// A stop does not cut this short, since only the answer tells what there is to cancel.
async fn rejoin(
    this: &Attempt<'_>,
    claim: &mut Claim,
    out: &mut Output,
    link: &mut Link,
    by: Instant,
) -> Result<Option<Exchange>, Abort> {
    let found = find_answer(this, claim, out, link, by).await?;
    let turn = &mut claim.run.turn;
    let cannot_be_repeated = turn.receipt == Receipt::Accepted && this.upstream.abilities.side_effects;
    if found.is_some() {
        turn.receipt = Receipt::Accepted;
    } else if turn.has_answers || cannot_be_repeated {
        return Err(Abort::Gateway(Reason::Lost, "the turn can be neither rejoined nor sent again".to_owned()));
    }
    Ok(found)
}

/// The upstream may be at work on a request that it never answered, and a closed connection does not stop it.
async fn cancel_unanswered(this: &Attempt<'_>, claim: &Claim, out: &mut Output, link: &mut Link, abort: &Abort) {
    if !claim.is_recoverable || !this.upstream.abilities.rejoins || !may_cancel(this.context, claim, abort).await {
        return;
    }
    let by = Instant::now() + WIND_DOWN;
    if let Ok(Some(mut exchange)) = find_answer(this, claim, out, link, by).await {
        before(by, exchange.decoder.cancel(link)).await.ok();
    }
}

async fn find_answer(
    this: &Attempt<'_>,
    claim: &Claim,
    out: &mut Output,
    link: &mut Link,
    by: Instant,
) -> Result<Option<Exchange>, Abort> {
    if !this.upstream.abilities.rejoins {
        return Ok(None);
    }
    out.memory.before_sending(out.sequencer.output_size()).await?;
    let input = UpstreamInput::build(this.context, claim, &out.sequencer, this.toolbox).await?;
    link.make_room(input.room_to_restate());
    let call = input.call(this.context, None);
    let found = before(by, this.upstream.adapter.rejoin(link, &call, claim.run.turn.handle.as_ref())).await;
    // Nothing is delivered by asking, so it may be tried again.
    Ok(found.map_err(UpstreamError::not_sent)?)
}

pub(super) async fn before<T>(
    deadline: Instant,
    work: impl Future<Output = Result<T, UpstreamError>>,
) -> Result<T, UpstreamError> {
    timeout_at(deadline, work).await.unwrap_or_else(|_| Err(UpstreamError::new(Reason::Timeout, "no answer in time")))
}
