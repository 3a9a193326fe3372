//! A run from its claim to its end: the records say which step is next, and this performs it.

use std::mem::take;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

use super::claim::Claim;
use super::opening::Opened;
use super::output::Output;
use super::stops::{Abort, Stops};
use super::{RunContext, app_request, ask, calls, finish, referrals, title};
use crate::agui::{Ending, Reason, Receiver};
use crate::lifecycle::upstream_copy;
use crate::thread::{Phase, Purpose, Receipt, Step, TurnEnd, TurnInput, next};

pub(super) async fn drive(mut run: Box<Opened>) {
    let Some(ending) = take_steps(&mut run).await else { return };
    Box::pin(async move {
        let for_title = title::material(&run.context, &mut run.claim, &run.out, &ending);
        let Some((context, claim)) = finish::finish(run, ending).await else { return };
        if context.purpose == Purpose::Suggestion {
            upstream_copy::discard(&*context.engine.store, &context.agent, &claim.thread, &context.headers).await;
        } else if let Some(messages) = for_title {
            title::start(context, claim.thread.uuid.clone(), messages);
        }
    })
    .await;
}

/// Returns how the run ends, or `None` if it has been left to another process.
/// Steps that most runs never take are boxed, so that a stream keeps no room for them.
pub(super) async fn take_steps(run: &mut Opened) -> Option<Ending> {
    let Opened { context, claim, out, toolbox, log, limits } = run;
    let mut stops = Stops::new(&out.feed, limits.ends_at).await;
    let stops = &mut stops;
    loop {
        let step = next(&claim.run, &claim.thread.machine.calls, context.agent.max_turns);
        let is_asking = step == Step::Ask;
        let outcome = match step {
            Step::Ask => {
                let asking = async {
                    calls::list_tools(context, toolbox, stops).await?;
                    if let (Purpose::AppRequest, Some(toolbox)) = (context.purpose, &toolbox) {
                        return Box::pin(app_request::answer(context, claim, out, toolbox, stops)).await;
                    }
                    limits.check_budget(context, claim).await?;
                    ask::ask(context, claim, out, toolbox.as_deref(), log, stops).await
                };
                unless_it_panics(asking).await
            }
            // Denies a call, holds it for the user's approval, refers it to an approver, leaves it to the page, or allows it.
            Step::Decide => unless_it_panics(Box::pin(calls::decide(context, claim, out, toolbox, stops))).await,
            Step::Execute => unless_it_panics(Box::pin(calls::execute(context, claim, out, toolbox, stops))).await,
            Step::Continue => {
                continue_input(claim, out);
                Box::pin(claim.commit(context, out)).await
            }
            Step::Conclude(ending) => match conclude_input(context, claim, out, ending) {
                Concluded::Run => Ok(()),
                Concluded::Turn => Box::pin(claim.commit(context, out)).await,
            },
            Step::Finish(Ending::Interrupted(_)) => {
                return Some(Ending::Interrupted(claim.thread.machine.interrupts().to_vec()));
            }
            Step::Finish(ending) => return Some(ending),
        };
        if let Err(abort) = outcome {
            if claim.leaves_on(&abort) {
                Box::pin(claim.hand_over(context, out, is_asking)).await;
                return None;
            }
            claim.run.phase = Phase::Answered { ending: abort.ending(), is_unfinished: false, has_results: false };
            log.note(abort);
        }
    }
}

/// After a bug in an adapter, what the run has said so far is still worth storing.
fn unless_it_panics(step: impl Future<Output = Result<(), Abort>>) -> impl Future<Output = Result<(), Abort>> {
    let internal = |_| Err(Abort::Stopped(Ending::Failed(Reason::Internal)));
    AssertUnwindSafe(step).catch_unwind().map(move |outcome| outcome.unwrap_or_else(internal))
}

fn continue_input(claim: &mut Claim, out: &mut Output) {
    let transcript = out.transcript();
    claim.thread.machine.continue_after(&claim.turn, |call| transcript.is_answered(call));
    claim.begin_turn(TurnInput::default());
    out.begin_turn(Vec::new());
}

enum Concluded {
    Run,
    /// Messages have been waiting for a pause to end, and get a turn of their own.
    Turn,
}

fn conclude_input(context: &RunContext, claim: &mut Claim, out: &mut Output, ending: Ending) -> Concluded {
    if claim.run.phase == Phase::Asking {
        // A tool has a question before the model has been asked, and the model gets the whole thread later.
        claim.run.turn.receipt = Receipt::Accepted;
    }
    let ending = calls::seal(context, claim, out, ending);
    claim.run.interrupts.clear();

    let Claim { thread, run, turn, .. } = claim;
    let (machine, transcript) = (&mut thread.machine, out.transcript());
    let is_answered = |call: &str| transcript.is_answered(call);
    let has_media = |id: &&String| transcript.message(id).is_some_and(|message| message.media().next().is_some());
    let end = TurnEnd {
        ending: &ending,
        receipt: run.turn.receipt,
        run: &run.id,
        media_input: machine.input().iter().filter(has_media).cloned().collect(),
        renamed_calls: out.renamed_calls(),
    };
    machine.end_turn(&take(turn), end, is_answered);
    if run.purpose == Purpose::Chat && context.agent.tools.rules.has_approvers() {
        referrals::refer_pause(context, claim, transcript);
    }

    let (machine, run) = (&mut claim.thread.machine, &mut claim.run);
    let page_has_calls = machine.calls.iter().any(|call| call.awaits_page() && call.run == run.id);
    let may_go_on = ending.is_complete() && !page_has_calls && run.purpose == Purpose::Chat;
    let Some((input, turn)) = may_go_on.then(|| machine.turn_for_waiting(is_answered)).flatten() else {
        run.end(&ending);
        return Concluded::Run;
    };
    claim.begin_turn(turn);
    out.begin_turn(input);
    Concluded::Turn
}
