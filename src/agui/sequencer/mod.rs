//! The sole writer of events. Whatever updates it is given, the stream that it makes is valid.

mod items;
mod last_word;
mod output;
mod scopes;
mod shared;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::Value;

use self::items::{Item, Kind};
use self::last_word::LastWord;
use self::output::Output;
use self::scopes::Scopes;
use super::event::Event;
use super::state::{PatchTally, RunState};
use super::{
    Ending, Extra, Interrupt, Journal, Marks, Message, Outcome, Receiver, Role, RunIds, State, Transcript, Update,
    Usage, View, Warnings,
};

/// An update that has no place in a valid stream and cannot be left out without corrupting it.
#[derive(Debug, thiserror::Error)]
pub enum Violation {
    #[error("arguments arrived for a tool call that is not open")]
    ArgumentsWithoutCall,
    #[error("a tool call has no name")]
    NamelessCall,
    #[error("more than {MAX_OPEN} messages, calls, steps or subagents are open at once")]
    TooManyOpen,
    #[error("{0}")]
    NoRoom(Box<dyn std::error::Error + Send + Sync>),
}

const MAX_OPEN: usize = 1024;

/// A thread as a run finds it.
#[derive(Default)]
pub struct ThreadAtStart {
    /// The thread's messages, ending with this run's input.
    pub history: Arc<Vec<Message>>,
    /// Messages that the client holds and the thread never had, each with the position in `history` that it precedes.
    /// A snapshot deletes what it omits, so ours include them.
    pub foreign: Vec<(usize, Message)>,
    pub state: Option<State>,
    /// What of it, and of the run, is written to the journal.
    pub view: View,
    /// The thread's ids for calls that the upstream knows by another.
    pub renamed_calls: HashMap<String, String>,
    /// Whether the run continues a paused one, whose unanswered calls the upstream may announce again.
    pub resumed: bool,
    /// The most characters in a message id that a request may have. Clients send the upstream's ids back.
    pub id_length: Option<usize>,
    /// The run that the caller says has spawned this one.
    pub parent_run_id: Option<String>,
}

/// Each has the call's id.
pub enum CallEvent {
    Opened(String),
    Closed(String),
    Answered(String),
}

pub struct Sequencer {
    ids: RunIds,
    out: Output,
    foreign: Vec<(usize, Message)>,
    /// Theirs, their calls' and hidden calls'. No new item may have one.
    reserved_ids: HashSet<String>,
    state: RunState,
    open: Vec<Item>,
    /// The id that each key of this run was given, by [`Kind`].
    named: [HashMap<String, String>; 4],
    renamed_calls: HashMap<String, String>,
    /// Unanswered calls of the paused run.
    carried_calls: HashSet<String>,
    id_length: usize,
    activities: PatchTally,
    scopes: Scopes,
    usage: Vec<Usage>,
    result: Option<Value>,
    metadata: Extra,
    still_open: Option<Vec<Interrupt>>,
    /// See [`Sequencer::show_hold`].
    is_held: bool,
    last_word: LastWord,
    /// Present if somebody [watches](Sequencer::watch_calls) them.
    call_events: Option<Vec<CallEvent>>,
    repairs: u64,
}

impl Sequencer {
    /// Writes the only `RUN_STARTED`.
    pub fn start(ids: RunIds, opening: ThreadAtStart) -> Self {
        let transcript = Transcript::new(Arc::clone(&opening.history));
        let paused_turn = opening.history.iter().rev().take_while(|m| opening.resumed && m.role != Role::User);
        let carried_calls = paused_turn
            .flat_map(|message| &message.tool_calls)
            .filter(|call| !transcript.is_answered(&call.id))
            .map(|call| call.id.clone())
            .collect();
        let foreign_ids = opening
            .foreign
            .iter()
            .flat_map(|(_, message)| message.tool_calls.iter().map(|call| &call.id).chain([&message.id]).cloned());
        let mut view = opening.view;
        if view.goes_by_rules() {
            opening.history.iter().for_each(|message| drop(view.next(message)));
        }
        Self {
            reserved_ids: foreign_ids.chain(view.stored_calls().cloned()).collect(),
            state: RunState::new(opening.state, Arc::clone(view.state_keys())),
            out: Output {
                journal: Journal::started_by(&ids, opening.parent_run_id.as_deref()),
                transcript,
                streak: None,
                view,
                hidden_bytes: 0,
            },
            ids,
            foreign: opening.foreign,
            open: Vec::new(),
            named: Default::default(),
            renamed_calls: opening.renamed_calls,
            carried_calls,
            id_length: opening.id_length.unwrap_or(usize::MAX),
            activities: PatchTally::default(),
            scopes: Scopes::default(),
            usage: Vec::new(),
            result: None,
            metadata: Extra::new(),
            still_open: None,
            is_held: false,
            last_word: LastWord::default(),
            call_events: None,
            repairs: 0,
        }
    }

    #[inline]
    pub fn push(&mut self, update: Update<'_>) -> Result<(), Violation> {
        self.push_marked(update, Marks::default())
    }

    pub fn push_marked(&mut self, update: Update<'_>, marks: Marks<'_>) -> Result<(), Violation> {
        let marks = self.scopes.admit(marks);
        match update {
            Update::TextStart { key, role, name } => self.open_text(key, role, name, marks).map(drop)?,
            Update::Text { key, delta } => self.delta(Kind::Message, key, delta, marks)?,
            Update::Reasoning { key, delta } => self.delta(Kind::Reasoning, key, delta, marks)?,
            Update::ToolArgs { key, delta } => self.delta(Kind::Call, key, delta, marks)?,
            Update::TextEnd { key } => self.end_item(Kind::Message, key, marks),
            Update::ReasoningEnd { key } => self.end_item(Kind::Reasoning, key, marks),
            Update::ToolCallEnd { key } => self.end_item(Kind::Call, key, marks),
            Update::ToolCall { key, name, parent } => self.open_call(key, name, parent, marks)?,
            Update::ToolResult { call, key, content } => self.tool_result(call, key, &content, marks),
            Update::Encrypted { entity, value } => self.encrypted(entity, value, marks)?,
            Update::StepStart { name } => self.start_step(name, marks)?,
            Update::StepEnd { name } => self.end_step(name, marks),
            Update::SubagentStart(subagent) => self.start_subagent(subagent, marks)?,
            Update::SubagentEnd { id, end } => self.end_subagent(id, end, marks),
            Update::State(state) => self.replace_state(&state, marks),
            Update::StateKeys(keys) => self.set_state_keys(keys, marks),
            Update::StatePatch(patch) => self.patch_state(&patch, marks),
            Update::Activity { key, activity_type, content, replace } => {
                self.activity(key, activity_type, &Value::Object(content), replace, marks);
            }
            Update::ActivityPatch { key, activity_type, patch } => {
                self.patch_activity(key, activity_type, &patch, marks)
            }
            Update::Custom { name, value } => self.out.emit(Event::Custom { name, value }, marks),
            Update::Raw { event, source } => self.out.emit(Event::Raw { event, source }, marks),
            Update::Usage(usage) if self.usage.len() < MAX_OPEN => Usage::tally(&mut self.usage, usage),
            Update::Usage(_) => return Err(Violation::TooManyOpen),
            Update::Result(result) => self.result = Some(result).filter(|result| !result.is_null()),
            Update::RunMetadata(metadata) => self.metadata = metadata,
            Update::Rewrite(record) => self.rewrite(*record),
            Update::Withdraw(entity) => self.withdraw(entity),
        }
        Ok(())
    }

    /// Lists these in the terminal event, before any that an upstream has listed there.
    pub fn warn(&mut self, warnings: Warnings) {
        let mut list: Vec<Value> = warnings.into_list().iter().map(|warning| serde_json::json!(warning)).collect();
        if list.is_empty() {
            return;
        }
        if let Some(Value::Array(upstreams)) = self.metadata.shift_remove("warnings") {
            list.extend(upstreams);
        }
        self.metadata.insert("warnings".to_owned(), list.into());
    }

    /// For a request that answered interrupts and did not complete. See [`Outcome::still_open`].
    pub fn leave_open(&mut self, interrupts: &[Interrupt]) {
        self.still_open = Some(interrupts.to_vec());
    }

    pub fn watch_calls(&mut self) {
        self.call_events = Some(Vec::new());
    }

    /// What has become of calls since this was last called.
    pub fn take_call_events(&mut self) -> Vec<CallEvent> {
        self.call_events.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Closes whatever is open and settles the transcript, so that it can be stored before the terminal event.
    ///
    /// A browser runs any unanswered call that it holds, however the run ended. So calls of a run that did not
    /// complete, and calls that the token limit cut short, are withdrawn with a snapshot.
    pub fn seal(&mut self, mut ending: Ending, always_snapshot: bool) -> Ending {
        if let Ending::Interrupted(interrupts) = &mut ending {
            let mut seen = HashSet::new();
            interrupts.retain(|interrupt| seen.insert(interrupt.id.clone()));
            let upstreams = interrupts.iter_mut().filter(|interrupt| !interrupt.by_gateway);
            for call in upstreams.filter_map(|interrupt| interrupt.tool_call_id.as_mut()) {
                *call = self.call_id(call).to_owned();
            }
            if interrupts.is_empty() {
                ending = Ending::Success;
            }
        }
        let orderly = matches!(ending, Ending::Success | Ending::Interrupted(_));
        for item in std::mem::take(&mut self.open) {
            self.close(&item, orderly, None);
        }
        self.close_scopes(&ending);

        let is_whole = |arguments: &str| ending.is_complete() && serde_json::from_str::<IgnoredAny>(arguments).is_ok();
        let unanswered = self.out.transcript.unanswered_calls();
        let half_made: HashSet<String> =
            unanswered.filter(|call| !orderly && !is_whole(&call.function.arguments)).map(|c| c.id.clone()).collect();
        let changed = self.settle_last_word(half_made, &ending);
        if changed || always_snapshot {
            self.snapshot_messages(usize::MAX);
        }
        ending
    }

    /// Writes the only terminal event, and returns the rest of the journal.
    /// `paused_by` is the earlier run whose interrupts this one reports again.
    pub fn finish(mut self, ending: Ending, paused_by: Option<String>) -> Vec<u8> {
        let ending = self.seal(ending, false);
        let unanswered = self.out.transcript.unanswered_calls().map(|call| call.id.clone());
        let pending_calls = unanswered.filter(|call| !self.is_held && !self.out.view.hides_call(call)).collect();
        let Self { ids, usage, result, metadata, still_open, mut out, .. } = self;
        out.journal.end(&Outcome { ids, ending, paused_by, still_open, pending_calls, usage, result, metadata });
        out.journal.into_pending()
    }

    /// Gives `receive` the journal's new bytes.
    pub fn hand_over<T>(&mut self, receive: impl FnOnce(&[u8]) -> T) -> T {
        self.out.journal.hand_over(receive)
    }

    pub fn journal(&self) -> &Journal {
        &self.out.journal
    }

    pub fn transcript(&self) -> &Transcript {
        &self.out.transcript
    }

    /// The state with its hidden keys.
    pub fn state(&self) -> Option<&State> {
        self.state.whole()
    }

    pub fn state_size(&self) -> usize {
        self.state.size()
    }

    /// The journal's bytes, and those that the run has added in hidden calls and hidden keys of the state.
    pub fn output_size(&self) -> usize {
        self.out.journal.size() + self.out.hidden_bytes + self.state.hidden_growth()
    }

    /// The memory of the state's and the activities' trees, which can be far more than their output.
    pub fn tree_weight(&self) -> usize {
        self.state.weight() + self.activities.weight
    }

    /// By how much [`Sequencer::tree_weight`] grows just to apply this patch to the state.
    pub fn weight_to_patch(&mut self, patch: &json_patch::Patch) -> usize {
        self.state.weight_to_patch(patch)
    }

    pub fn usage(&self) -> &[Usage] {
        &self.usage
    }

    /// The paused run's calls that have no result, which the upstream may announce again.
    pub fn carried_calls(&self) -> &HashSet<String> {
        &self.carried_calls
    }

    pub fn view(&self) -> &View {
        &self.out.view
    }

    pub fn repairs(&self) -> u64 {
        self.repairs
    }
}

impl Receiver for Sequencer {
    #[inline]
    fn receive(&mut self, update: Update<'_>, marks: Marks<'_>) -> Result<(), Violation> {
        self.push_marked(update, marks)
    }

    fn count_repair(&mut self) {
        self.repairs += 1;
    }

    fn transcript(&self) -> &Transcript {
        &self.out.transcript
    }

    fn renamed_calls(&self) -> &HashMap<String, String> {
        &self.renamed_calls
    }
}
