//! Opens the stream of a run that has its claim, however it came by that.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;

use tokio::time::Instant;

use super::claim::Claim;
use super::memory::RunMemory;
use super::output::Output;
use super::report::RunLog;
use super::screening::Screened;
use super::stops::Abort;
use super::{RunContext, calls, omissions};
use crate::agui::{Ending, Message, Reason, Sequencer, State, ThreadAtStart, View};
use crate::live::ThreadSnapshot;
use crate::policy::quota::Permit;
use crate::thread::{ClientCopy, RunRecord};
use crate::tools::Toolbox;

/// The thread as a run finds it.
#[derive(Default)]
pub(super) struct Found {
    /// These end with the run's input.
    pub(super) messages: Vec<Message>,
    pub(super) superseded: HashSet<String>,
    pub(super) state: Option<State>,
    pub(super) view: View,
    pub(super) is_newly_adopted: bool,
    pub(super) screened: Screened,
    /// From [`super::memory::reserve_to_start`].
    pub(super) only_for_sending: usize,
}

/// All that the steps of a run work on. Each takes the parts that it needs.
pub(super) struct Opened {
    pub(super) context: Box<RunContext>,
    pub(super) out: Output,
    /// `None` until a step has needed it, and for an agent that has nothing to do with tools.
    pub(super) toolbox: Option<Arc<Toolbox>>,
    pub(super) log: RunLog,
    pub(super) limits: RunLimits,
    pub(super) claim: Box<Claim>,
}

pub(super) struct RunLimits {
    pub(super) ends_at: Instant,
    /// How many tokens the run's turns may come to.
    token_limit: Option<u64>,
    /// The turn that the run was admitted for, or taken over in.
    first_turn: u32,
    permit: Permit,
}

impl RunLimits {
    /// Before each further turn. The store is asked again, since other runs draw on the same budgets.
    pub(super) async fn check_budget(&self, context: &RunContext, claim: &Claim) -> Result<(), Abort> {
        let (Some(limit), Some(account)) = (self.token_limit, &context.account) else { return Ok(()) };
        if claim.run.turn.number <= self.first_turn {
            return Ok(());
        }
        let spending = Box::pin(account.spending(&*context.engine.store)).await?;
        let is_spent =
            spending.iter().any(|(budget, spent)| spent.saturating_sub(claim.assumed_tokens) >= budget.limit);
        if is_spent || claim.run.tokens() >= limit {
            return Err(Abort::Stopped(Ending::Failed(Reason::BudgetSpent)));
        }
        Ok(())
    }

    /// Once the ledger has the run's tokens.
    pub(super) async fn release(self, run: &RunRecord) {
        self.permit.settle(run.tokens()).await;
    }
}

/// Writes `RUN_STARTED`, and brings the client's copies of the messages and the state up to date.
pub(super) fn open(mut context: Box<RunContext>, mut claim: Box<Claim>, found: Found, permit: Permit) -> Box<Opened> {
    let Found { messages, superseded, state, view, is_newly_adopted, screened, only_for_sending } = found;
    context.act_in(&claim.thread);
    context.sent_headers = None;
    let machine = &claim.thread.machine;
    screened.warn(&context.warnings);
    omissions::note_ignored_input(&context, messages.iter().chain(machine.waiting()), &superseded);
    let copy = ClientCopy::compare(take(&mut context.input.messages), &messages, &superseded, machine.input(), &view);
    if context.queued.is_none() {
        omissions::hint_at_branches(&context, &copy);
    }

    let history = Arc::new(messages);
    let at_start = ThreadAtStart {
        history: Arc::clone(&history),
        foreign: copy.foreign,
        state: state.clone(),
        view: view.clone(),
        renamed_calls: machine.renamed_calls().clone(),
        resumed: !claim.turn.answers.is_empty(),
        id_length: Some(context.config.limits.input.id_length),
        parent_run_id: context.input.parent_run_id().map(str::to_owned),
    };
    let mut sequencer = Sequencer::start(context.run_ids(), at_start);
    let has_waited = context.queued.is_some() && !copy.held.is_empty();
    let is_behind = copy.stale || (context.is_from_copilotkit && copy.lacks_turns && !copy.held.is_empty());
    if is_behind || screened.is_changed() || ((is_newly_adopted || has_waited) && copy.differs) {
        sequencer.sync_messages(&copy.held);
    }
    sequencer.sync_state(context.input.state.as_ref().filter(|_| !screened.is_changed()));
    // The client has been brought up to date, and the upstream must not get what was stale in its copy.
    context.input.state = context.input.state.take().and_then(|_| view.state(state.as_ref()));
    let cards = calls::cards(&context, &mut sequencer);

    let snapshot = ThreadSnapshot { id: claim.thread.id.clone(), messages: history, state, view };
    let feed = sequencer.hand_over(|bytes| claim.open_feed(snapshot, context.memory.clone(), bytes));
    let memory = RunMemory::new(context.memory.clone(), only_for_sending, sequencer.journal().size());
    let limits = RunLimits {
        ends_at: Instant::now() + context.config.limits.run_duration,
        // The ledger has the turns that an earlier process took.
        token_limit: permit.tokens_left().map(|left| left.saturating_add(claim.run.tokens())),
        first_turn: claim.run.turn.number,
        permit,
    };
    let out = Output::new(sequencer, cards, feed, memory);
    Box::new(Opened { context, out, toolbox: None, log: RunLog::default(), limits, claim })
}
