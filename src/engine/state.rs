//! A thread's state as a request changes it, and the history that has to be stored with each change.

use super::RunContext;
use crate::agui::{Sequencer, State};
use crate::store::Conversation;
use crate::thread::{HistorySource, Seen, StateHistory};

/// The stored state with the changes of a request that keeps the first `keep` messages.
pub(super) fn merged(context: &RunContext, stored: &Conversation, keep: usize) -> Option<State> {
    let Conversation { thread, state, messages, superseded, .. } = stored;
    let (Some(state), Some(clients)) = (state, &context.input.state) else {
        return state.clone().or_else(|| context.input.state.clone());
    };
    let is_a_branch = context.agent.rules.history == HistorySource::Branch && context.queued.is_none();
    let seen = if is_a_branch || state == clients {
        Seen::All
    } else if thread.is_newly_adopted() {
        Seen::Nothing
    } else {
        Seen::by(&context.input.messages, messages, superseded, keep, &context.config.view_of(thread))
    };
    Some(thread.machine.states.merge(state, clients, &seen, &context.agent.hidden_state_keys))
}

pub(super) fn is_changed_by_client(context: &RunContext, stored: &Conversation) -> bool {
    let merged = merged(context, stored, stored.messages.len());
    merged.is_some_and(|merged| stored.state.as_ref().is_none_or(|state| !state.says_the_same(&merged)))
}

/// Notes what a run's first commit does.
pub(super) fn note_request(history: &mut StateHistory, stored: &Conversation, keep: usize, merged: Option<&State>) {
    let Some(merged) = merged else { return };
    let before = stored.state.as_ref();
    if before.is_some() && keep < stored.messages.len() {
        history.note_rewind(&stored.messages, keep);
    }
    if before != Some(merged) {
        history.note_change(before, merged, keep);
        if let Some(before) = before {
            history.note_removals(before, merged);
        }
    }
}

/// All that a run does to the state is one change in the history, however often the run is stored.
pub(super) struct RunsChange {
    history_before: StateHistory,
    before: Option<State>,
    noted: Option<State>,
}

impl RunsChange {
    pub(super) fn new(history: &StateHistory, before: Option<&State>) -> Self {
        Self { history_before: history.clone(), before: before.cloned(), noted: None }
    }

    pub(super) fn note(&mut self, history: &mut StateHistory, out: &Sequencer) {
        let Some(state) = out.state().filter(|state| self.noted.as_ref() != Some(state)) else { return };
        let messages_before = out.transcript().all().count() - out.transcript().added().len();
        history.clone_from(&self.history_before);
        history.note_change(self.before.as_ref(), state, messages_before);
        self.noted = Some(state.clone());
    }
}
