//! What a run does next, going by its records alone.

use super::{CallStatus, Calls, Phase, RunRecord};
use crate::agui::{Ending, Reason};

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Send the turn to the upstream, and read its answer.
    Ask,
    /// Put the calls that were made, or that the user has answered, to the rules.
    Decide,
    /// Run the calls that are allowed.
    Execute,
    /// Take another turn on the same input.
    Continue,
    /// The input has been dealt with, as far as it will be.
    Conclude(Ending),
    /// Store the result, and end the stream.
    Finish(Ending),
}

pub fn next(run: &RunRecord, calls: &Calls, max_turns: u32) -> Step {
    match &run.phase {
        Phase::Ended(ending) => return Step::Finish(ending.clone()),
        Phase::Answered { ending, .. } if !ending.is_complete() => return Step::Conclude(ending.clone()),
        Phase::Asking | Phase::Answered { .. } => {}
    }
    let any = |has: fn(&CallStatus) -> bool| calls.iter().any(|call| has(&call.status));
    if any(|status| matches!(status, CallStatus::Proposed | CallStatus::Answered(_) | CallStatus::Declined(_))) {
        return Step::Decide;
    }
    if any(|status| matches!(status, CallStatus::Allowed(_))) {
        return Step::Execute;
    }
    if !run.interrupts.is_empty() {
        return Step::Conclude(Ending::Interrupted(run.interrupts.clone()));
    }
    let Phase::Answered { ending, is_unfinished, has_results } = &run.phase else { return Step::Ask };

    let page_has_calls = calls.iter().any(|call| call.awaits_page() && call.run == run.id);
    let must_wait = page_has_calls || matches!(ending, Ending::Interrupted(_));
    if must_wait || !(*is_unfinished || *has_results) {
        Step::Conclude(ending.clone())
    } else if run.turn.number < max_turns {
        Step::Continue
    } else if *has_results {
        Step::Conclude(Ending::Failed(Reason::TooManyTurns))
    } else {
        Step::Conclude(ending.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agui::{Interrupt, RunIds};
    use crate::thread::{CallOutcome, Purpose, Wait};

    const MAX_TURNS: u32 = 3;

    fn run_in(phase: Phase) -> RunRecord {
        let ids = RunIds { thread: "t".into(), run: "r".into(), request: "q".into() };
        RunRecord { phase, ..RunRecord::new(&ids, Purpose::Chat) }
    }

    fn answered(ending: Ending, is_unfinished: bool, has_results: bool) -> RunRecord {
        run_in(Phase::Answered { ending, is_unfinished, has_results })
    }

    fn step(run: &RunRecord, statuses: &[CallStatus]) -> Step {
        let mut calls = Calls::default();
        for (nth, status) in statuses.iter().enumerate() {
            calls.add(&nth.to_string(), "tool", "r", status.clone());
        }
        next(run, &calls, MAX_TURNS)
    }

    fn pause() -> Vec<Interrupt> {
        vec![Interrupt { id: "i".into(), ..Interrupt::default() }]
    }

    #[test]
    fn a_plain_run_asks_concludes_and_finishes() {
        assert_eq!(step(&run_in(Phase::Asking), &[]), Step::Ask);
        assert_eq!(step(&answered(Ending::Success, false, false), &[]), Step::Conclude(Ending::Success));
        assert_eq!(step(&run_in(Phase::Ended(Ending::Cancelled)), &[]), Step::Finish(Ending::Cancelled));
    }

    #[test]
    fn every_call_is_decided_before_any_runs() {
        let run = answered(Ending::Success, false, false);
        assert_eq!(step(&run, &[CallStatus::Allowed(Vec::new()), CallStatus::Proposed]), Step::Decide);
        assert_eq!(step(&run, &[CallStatus::Allowed(Vec::new()), CallStatus::Waiting(Wait::Page)]), Step::Execute);
    }

    #[test]
    fn the_calls_of_a_paused_upstream_are_decided_too_and_the_pause_stands() {
        let paused = Ending::Interrupted(pause());
        assert_eq!(step(&answered(paused.clone(), false, false), &[CallStatus::Proposed]), Step::Decide);
        let denied = [CallStatus::Done(CallOutcome::Denied)];
        assert_eq!(step(&answered(paused.clone(), false, true), &denied), Step::Conclude(paused));
    }

    #[test]
    fn what_the_user_has_answered_comes_before_the_model() {
        let mut run = run_in(Phase::Asking);
        assert_eq!(step(&run, &[CallStatus::Answered(Vec::new())]), Step::Decide);
        assert_eq!(step(&run, &[CallStatus::Declined(None)]), Step::Decide);
        assert_eq!(step(&run, &[CallStatus::Allowed(Vec::new())]), Step::Execute);
        assert_eq!(step(&run, &[CallStatus::Done(CallOutcome::Succeeded)]), Step::Ask);
        run.interrupts = pause();
        assert_eq!(step(&run, &[]), Step::Conclude(Ending::Interrupted(pause())));
    }

    #[test]
    fn nothing_runs_once_the_turn_has_failed_or_been_stopped() {
        for ending in [Ending::Cancelled, Ending::Failed(Reason::Timeout)] {
            let run = answered(ending.clone(), true, true);
            assert_eq!(step(&run, &[CallStatus::Proposed, CallStatus::Allowed(Vec::new())]), Step::Conclude(ending));
        }
    }

    #[test]
    fn results_bring_another_turn_unless_the_page_has_a_call_of_this_run() {
        let mut run = answered(Ending::Success, false, true);
        assert_eq!(step(&run, &[]), Step::Continue);
        assert_eq!(step(&run, &[CallStatus::Waiting(Wait::Page)]), Step::Conclude(Ending::Success));
        run.id = "a later run".into();
        assert_eq!(step(&run, &[CallStatus::Waiting(Wait::Page)]), Step::Continue);
    }

    #[test]
    fn the_last_turn_fails_only_if_results_go_unheard() {
        let last = |mut run: RunRecord| {
            run.turn.number = MAX_TURNS;
            step(&run, &[])
        };
        assert_eq!(last(answered(Ending::Success, false, true)), Step::Conclude(Ending::Failed(Reason::TooManyTurns)));
        assert_eq!(last(answered(Ending::TokenLimit, true, false)), Step::Conclude(Ending::TokenLimit));
    }
}
