//! A run's last commit, and then its terminal event.

use super::RunContext;
use super::claim::Claim;
use super::opening::Opened;
use super::report::{figures, report};
use super::steps_report::report_steps;
use crate::agui::{Ending, PauseForm, Reason, WarningCode};
use crate::lifecycle::announce;
use crate::thread::Purpose;

/// `None` if another process has the run by now, and will finish it.
pub(super) async fn finish(mut run: Box<Opened>, ending: Ending) -> Option<(Box<RunContext>, Box<Claim>)> {
    let Opened { context, claim, out, log, .. } = &mut *run;
    out.memory.before_storing().await;
    let has_said_nothing = !ending.is_complete() && out.sequencer.transcript().added().is_empty();
    if has_said_nothing && ending != Ending::Failed(Reason::Blocked) {
        // The user keeps what an earlier process had said.
        out.begin_turn(claim.inherited_messages().to_vec());
    }
    let mut ending = out.seal_run(ending, context.agent.messages_snapshot);
    claim.run.figures = Some(figures(context, &out.sequencer, out.first_output));
    for message in claim.thread.machine.waiting() {
        context.warnings.add(WarningCode::MessageWaiting, Some(&message.id));
    }
    claim.run.warnings = context.warnings.list();
    if claim.run.purpose == Purpose::Chat {
        claim.effects.hook_events.extend(announce::run_ended(&context.config, &claim.thread, &claim.run));
    }
    if let Err(abort) = claim.last_commit(context, out).await {
        if claim.is_recoverable && abort.is(Reason::Lost) {
            claim.leave(context, out);
            return None;
        }
        ending = abort.ending();
        log.note(abort);
    }

    let Opened { mut context, claim, mut out, log, limits, .. } = *run;
    if let Some(shown) = claim.thread.machine.shown_while_held().filter(|_| claim.run.purpose == Purpose::Chat) {
        out.sequencer.show_hold(shown);
    }
    out.sequencer.warn(std::mem::take(&mut context.warnings));
    if !ending.is_complete() && !context.input.resume.is_empty() {
        out.sequencer.leave_open(claim.thread.machine.interrupts());
    }
    if let Ending::Interrupted(interrupts) = &ending
        && context.agent.pause_form == PauseForm::Outcome
        && interrupts
            .iter()
            .any(|interrupt| interrupt.by_langgraph || interrupt.by_command || interrupt.message.is_none())
    {
        let case = "a pause went out as an outcome, which pages that wait for an on_interrupt event cannot read";
        context.hint(case, "interrupts = \"on_interrupt\"");
    }
    // Before the terminal event, so that the caller's next run finds its place free.
    limits.release(&claim.run).await;
    report_steps(&context, &claim.run);
    report(&context, &ending, &out.sequencer, out.first_output, claim.run.turn.fallback, &log);
    out.finish(ending);
    Some((context, claim))
}
