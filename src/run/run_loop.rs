//! One run, top to bottom: it opens, takes turns with a commit between them, and finishes.

use std::mem::take;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use serde_json::Value;

use super::commit::Progress;
use super::first_commit::RunStart;
use super::guard::RunGuard;
use super::halt::Halt;
use super::memory::RunMemory;
use super::report::{UpstreamRecord, figures, report};
use super::saved::Saved;
use super::tool_step::RunTools;
use super::{Mode, Request, omissions, screening, title};
use crate::agui::{Ending, PauseForm, Reason, Sequencer, ThreadAtStart, WarningCode, Warnings, a2ui, mint_id};
use crate::audit;
use crate::deletion::delete_upstream_copy;
use crate::guard::Checks;
use crate::live::{Feed, Start, Subscriber, ThreadSnapshot};
use crate::quota::Permit;
use crate::store::AuditEvent;
use crate::thread::{ClientCopy, Receipt, Turn, TurnEnd, TurnKind, TurnRecord};

pub(super) struct Run {
    pub(super) request: Box<Request>,
    pub(super) out: Sequencer,
    pub(super) feed: Arc<Feed>,
    pub(super) saved: Saved,
    pub(super) progress: Option<Box<Progress>>,
    /// Another process goes on with the run if this one cannot.
    pub(super) is_recoverable: bool,
    pub(super) time_left: Duration,
    pub(super) memory: RunMemory,
    pub(super) turn: CurrentTurn,
    pub(super) upstream: UpstreamRecord,
    pub(super) warnings: Warnings,
    pub(super) tools: Option<Box<RunTools>>,
    /// Present if the agent has guards.
    pub(super) checks: Option<Arc<Checks>>,
    /// Audit events that go with the next commit.
    pub(super) unsaved_events: Mutex<Vec<AuditEvent>>,
    /// The request had no new message.
    pub(super) began_empty: bool,
    pub(super) permit: Permit,
    pub(super) guard: RunGuard,
}

pub(super) struct CurrentTurn {
    /// Counted from 1.
    pub(super) number: u32,
    /// To the upstream, each turn is a run of its own, with this id.
    pub(super) id: String,
    /// Present if an earlier process may have sent the turn.
    pub(super) inherited: Option<Box<TurnRecord>>,
    /// What finds the upstream's answer again.
    pub(super) handle: Option<Value>,
    pub(super) carries: Turn,
    pub(super) receipt: Receipt,
    /// The upstream will go on if it is asked again: it stopped short, or its calls have their results now.
    pub(super) is_unfinished: bool,
    /// The ids of the results that the gateway has given to calls of an upstream with a memory.
    pub(super) owed_results: Vec<String>,
}

impl CurrentTurn {
    fn new(number: u32, id: String, carries: Turn) -> Self {
        Self {
            number,
            id,
            inherited: None,
            handle: None,
            carries,
            receipt: Receipt::Missed,
            is_unfinished: false,
            owed_results: Vec::new(),
        }
    }

    pub(super) fn inherited(record: TurnRecord, carries: Turn) -> Self {
        let mut turn = Self::new(record.number, record.id.clone(), carries);
        turn.receipt = if record.is_accepted { Receipt::Accepted } else { Receipt::Unknown };
        turn.handle.clone_from(&record.handle);
        turn.inherited = Some(Box::new(record));
        turn
    }
}

impl Run {
    pub(super) async fn run(mut self: Box<Self>) {
        let mut halt = Halt::new(Arc::clone(&self.feed), self.time_left).await;
        let ending = loop {
            // After a bug in an adapter, what the run has said so far is still worth storing.
            let taken = AssertUnwindSafe(self.take_step(&mut halt)).catch_unwind().await;
            Box::pin(self.memory.before_storing()).await;
            let ending = taken.unwrap_or(Ending::Failed(Reason::Internal));
            if self.leaves_on(&ending) {
                return Box::pin(self.hand_over()).await;
            }
            let ending = self.out.seal(ending, false);
            let Some(next) = self.next_turn(&ending) else { break ending };
            self.turn = CurrentTurn::new(self.turn.number + 1, mint_id(), next);
            if let Err(failure) = Box::pin(self.commit()).await {
                let ending = self.out.seal(self.upstream.fail(failure), false);
                self.end_turn(&ending);
                break ending;
            }
        };
        Box::pin(self.finish(ending)).await;
    }

    /// The tools' part is boxed, so that a run without any keeps no room for it.
    async fn take_step(&mut self, halt: &mut Halt) -> Ending {
        match self.tools {
            Some(_) => Box::pin(self.take_turn_with_tools(halt)).await,
            None => self.take_turn(halt).await,
        }
    }

    /// Starts the stream, and brings the client's copies of the messages and the state up to date.
    pub(super) fn open(
        mut request: Box<Request>,
        start: RunStart,
        permit: Permit,
        only_for_sending: usize,
    ) -> (Subscriber, Box<Self>) {
        let RunStart { mut guard, messages, superseded, state, ignores_a_change, turn, is_newly_adopted } = start;
        let warnings = Warnings::default();
        let screened = take(&mut request.screened);
        screened.warn(&warnings);
        let kept = messages.iter().chain(guard.thread.machine.waiting());
        omissions::note_ignored_input(&request, kept, &superseded, &warnings);
        if ignores_a_change {
            omissions::note_changed_state(&request, &warnings);
        }
        let sent = take(&mut request.input.messages);
        let hidden_tools = request.agent.tools.rules.hidden.clone();
        let copy = ClientCopy::compare(sent, &messages, &superseded, guard.thread.machine.input(), &hidden_tools);
        omissions::hint_at_branches(&request, &copy, state.as_ref());
        let history = Arc::new(messages);
        let hidden_state_keys = Arc::clone(&request.agent.hidden_state_keys);

        let at_start = ThreadAtStart {
            history: history.clone(),
            foreign: copy.foreign,
            state: state.clone(),
            hidden_state_keys: hidden_state_keys.clone(),
            hidden_tools: hidden_tools.clone(),
            renamed_calls: guard.thread.machine.renamed_calls().clone(),
            resumed: !turn.answers.is_empty(),
            id_length: Some(request.config.limits.input.id_length),
            parent_run_id: request.input.parent_run_id().map(str::to_owned),
        };
        let mut out = Sequencer::start(request.run_ids(), at_start);
        if copy.stale || screened.is_changed() || (is_newly_adopted && copy.differs) {
            out.sync_messages(&copy.held);
        }
        out.sync_state(request.input.state.as_ref().filter(|_| !screened.is_changed()));
        if request.agent.tools.a2ui {
            out.draw_a2ui(a2ui::catalog_id(&request.input.context));
        }

        let snapshot = ThreadSnapshot { messages: history, state: state.clone(), hidden_state_keys, hidden_tools };
        let feed = out.hand_over(|bytes| guard.open_feed(snapshot, request.memory.clone(), bytes));
        let memory = RunMemory::new(request.memory.clone(), only_for_sending, &out);
        let reader = match request.mode {
            Mode::Detached => Start::Beginning { with_ids: true },
            Mode::Attached | Mode::Suggestion => Start::Attached,
            Mode::Title => Start::Beginning { with_ids: false },
        };
        let stream = Subscriber::new(&guard.runner.live, Arc::clone(&feed), request.dialect, reader);
        let saved = Saved::new(state);
        let tools = request.tool_user.clone().filter(|_| request.mode.is_stored()).map(RunTools::new);
        let checks = screening::checks_for(&request);
        let began_empty = turn.kind == TurnKind::Empty;
        let turn = CurrentTurn::new(1, guard.run_uuid.clone(), turn);
        (
            stream,
            Box::new(Self {
                progress: None,
                is_recoverable: guard.thread.machine.recovery().is_some(),
                time_left: request.config.limits.run_duration,
                request,
                out,
                feed,
                saved,
                memory,
                turn,
                upstream: UpstreamRecord::default(),
                warnings,
                tools,
                checks,
                unsaved_events: Mutex::default(),
                began_empty,
                permit,
                guard,
            }),
        )
    }

    /// Moves the thread past the turn that has just ended, and returns the one that follows it, if any.
    fn next_turn(&mut self, ending: &Ending) -> Option<Turn> {
        let owed_results = take(&mut self.turn.owed_results);
        if self.turn.is_unfinished && ending.is_complete() && self.turn.number < self.request.agent.max_turns {
            // The input stays unfinished, so that a failure in a later turn can be retried.
            self.accept_input();
            if !owed_results.is_empty() {
                self.guard.thread.machine.owe_results(owed_results, true);
            }
            self.out.begin_turn(Vec::new());
            return Some(Turn::default());
        }
        let leaves_calls = self.end_turn(ending);
        self.guard.thread.machine.owe_results(owed_results, false);
        if !ending.is_complete() || leaves_calls || self.turn.carries.kind == TurnKind::Aside {
            return None;
        }
        let transcript = self.out.transcript();
        let (input, turn) = self.guard.thread.machine.turn_for_waiting(|call| transcript.is_answered(call))?;
        self.out.begin_turn(input);
        Some(turn)
    }

    pub(super) fn accept_input(&mut self) {
        let transcript = self.out.transcript();
        self.guard.thread.machine.accept(&self.turn.carries, |call| transcript.is_answered(call));
    }

    /// Returns whether the page has calls to answer.
    fn end_turn(&mut self, ending: &Ending) -> bool {
        let page_calls = self.page_calls(ending);
        let leaves_calls = !page_calls.is_empty();
        let transcript = self.out.transcript();
        let machine = &mut self.guard.thread.machine;
        let has_media = |id: &&String| transcript.message(id).is_some_and(|message| message.media().next().is_some());
        let media_input = machine.input().iter().filter(has_media).cloned().collect();
        let renamed_calls = self.out.renamed_calls();
        let end = TurnEnd { ending, receipt: self.turn.receipt, page_calls, media_input, renamed_calls };
        machine.end_turn(&self.turn.carries, end, |call| transcript.is_answered(call));
        leaves_calls
    }

    /// In a paused run, an unanswered call may be the upstream's own and still to be run, unless the page offered that
    /// tool. Otherwise only the page can answer.
    fn page_calls(&self, ending: &Ending) -> Vec<String> {
        let Request { agent, input, .. } = &*self.request;
        let is_offered = |name: &String| {
            let by_page = agent.allow_client_tools && input.tools.iter().any(|tool| tool.name == *name);
            by_page || agent.remote_tools.iter().any(|tool| tool.name == *name)
        };
        let is_paused = matches!(ending, Ending::Interrupted(_));
        let mut calls = Vec::new();
        for call in self.out.transcript().unanswered_calls() {
            let name = &call.function.name;
            let is_anothers = agent.server_tools.contains(name) || self.is_own_tool(name);
            if !is_anothers && !self.out.is_hidden_call(&call.id) && (!is_paused || is_offered(name)) {
                calls.push(call.id.clone());
            }
        }
        calls
    }

    /// Stores the result, and only then writes the terminal event.
    async fn finish(mut self: Box<Self>, ending: Ending) {
        self.out.give_up_surfaces();
        if !ending.is_complete() && self.out.transcript().added().is_empty() {
            // The user keeps what an earlier process had said.
            self.out.begin_turn(self.saved.inherited().to_vec());
        }
        let mut ending = self.out.seal(ending, self.request.agent.messages_snapshot);
        self.guard.thread.machine.note_figures(figures(&self.request, &self.out, &self.upstream));
        self.guard.thread.machine.end_run(&ending);
        let for_title = self.messages_for_title(&ending);
        if let Err(failure) = self.last_commit(&ending).await {
            audit::log(self.unsaved_events.get_mut());
            if self.is_recoverable && failure.reason == Reason::Lost {
                return self.leave();
            }
            ending = self.upstream.fail(failure);
        }

        let Self { request, mut out, feed, memory, upstream, warnings, permit, guard, .. } = *self;
        for message in guard.thread.machine.waiting() {
            warnings.add(WarningCode::MessageWaiting, Some(&message.id));
        }
        out.warn(warnings);
        if let Ending::Interrupted(interrupts) = &ending
            && request.agent.pause_form == PauseForm::Outcome
            && interrupts.iter().any(|interrupt| interrupt.by_command || interrupt.message.is_none())
        {
            let case = "a pause went out as an outcome, which pages written for @ag-ui/langgraph cannot read";
            request.hint(case, "interrupts = \"on_interrupt\"");
        }
        // Before the terminal event, so that the caller's next run finds its place free.
        drop(permit);
        report(&guard.runner.metrics, &request, &ending, &out, &upstream);
        memory.after_storing(out.journal().size());
        if request.mode == Mode::Title {
            Box::pin(title::store(&guard.runner, &request, out.transcript(), &ending)).await;
        }
        feed.publish(&out.finish(ending, None));
        if request.mode == Mode::Suggestion {
            delete_upstream_copy(&request.agent, &guard.thread, &request.headers).await;
        } else if let Some(messages) = for_title {
            title::start(Arc::clone(&guard.runner), request, messages);
        }
    }
}
