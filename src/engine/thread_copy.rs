//! The copy of its thread that a run leaves in memory for the next.

use super::RunContext;
use super::claim::Claim;
use crate::agui::Sequencer;
use crate::store::{ThreadCopy, Weight, encode};

/// A thread of one short exchange is as quick to read again, and often has no second.
const LEAST_MESSAGES: usize = 3;
const LEAST_BYTES: usize = 4 << 10;

/// What the store had of the thread's messages after the run's first commit.
pub(super) struct Start {
    pub(super) weights: Vec<Weight>,
    pub(super) has_superseded: bool,
}

/// For a run whose last commit has been made.
pub(super) fn leave_copy(context: &RunContext, claim: &mut Claim, out: &Sequencer) {
    let Some(Start { mut weights, has_superseded }) = claim.start.take() else { return };
    let Some((history, added)) = out.transcript().as_appended() else { return };
    let state = out.state().cloned();
    let size = weights.iter().map(|it| it.text).sum::<usize>() + state.as_ref().map_or(0, |it| it.text().len());
    if history.len() + added.len() < LEAST_MESSAGES && size < LEAST_BYTES {
        return;
    }
    weights.extend(added.iter().map(|message| Weight::of(&encode(message))));
    let copy = ThreadCopy {
        owner: claim.thread.owner.clone(),
        version: claim.thread.version,
        run_uuid: claim.run.uuid.clone(),
        history: history.clone(),
        added: added.to_vec(),
        weights,
        state,
        has_superseded,
    };
    context.engine.recent.keep(&claim.thread.id, copy);
}
