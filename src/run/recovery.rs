//! The side of a takeover that gives: what a run stores for a successor, and how it leaves.

use std::mem::take;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::run_loop::Run;
use super::{Request, Runner};
use crate::agui::{ContextEntry, Ending, Extra, Reason, RunInput, Tool, json};
use crate::auth::{Caller, Principal};
use crate::store::{Release, Thread};
use crate::thread::{Receipt, Recovery, Turn, TurnKind, TurnRecord};

/// It is written with each commit.
const MAX_SAVED_REQUEST: usize = 256 << 10;

/// No credential is among this.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedCaller {
    pub permissions: Vec<String>,
    pub limited_as: Option<String>,
}

/// What the thread does not hold of a request.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedRequest {
    pub caller: SavedCaller,
    tools: Vec<Tool>,
    context: Vec<ContextEntry>,
    forwarded_props: Option<Value>,
    extra: Extra,
    pub(super) had_state: bool,
    pub(super) was_empty: bool,
}

impl SavedRequest {
    pub fn of(thread: &Thread) -> Option<Self> {
        Self::deserialize(&thread.machine.recovery()?.request).ok()
    }

    pub fn principal(&self, thread: &Thread) -> Principal {
        let caller = Caller { owner: thread.owner.clone() };
        Principal { caller, scopes: self.caller.permissions.clone(), token: None }
    }

    pub fn into_input(self, thread_id: String, run_id: String) -> RunInput {
        let Self { tools, context, forwarded_props, extra, .. } = self;
        RunInput { thread_id, run_id, tools, context, forwarded_props, extra, ..RunInput::default() }
    }
}

/// For a run's first commit. `None` if no other process could take the run over.
pub(super) fn first_record(
    runner: &Runner,
    request: &Request,
    run_uuid: &str,
    turn: &Turn,
    whole_messages: usize,
) -> Option<Recovery> {
    let caller = request.saved_caller.clone().filter(|_| runner.store.is_durable() && turn.kind != TurnKind::Aside)?;
    let RunInput { tools, context, forwarded_props, extra, state, .. } = &request.input;
    if json::size(&(tools, context, forwarded_props, extra)) > MAX_SAVED_REQUEST {
        let request_id = request.request_id.as_str();
        tracing::warn!(request_id, "the run cannot be taken over: its tools, context and props are over 256 KiB");
        return None;
    }
    let saved = SavedRequest {
        caller,
        tools: tools.clone(),
        context: context.clone(),
        forwarded_props: forwarded_props.clone(),
        extra: extra.clone(),
        had_state: state.is_some(),
        was_empty: turn.kind == TurnKind::Empty,
    };
    let has_answers = !turn.answers.is_empty();
    let turn = TurnRecord { number: 1, id: run_uuid.to_owned(), has_answers, ..TurnRecord::default() };
    Some(Recovery { request: json!(saved), whole_messages, turn, ..Recovery::default() })
}

impl Run {
    /// Before a commit after which all the run's messages so far are final.
    pub(super) fn note_whole_messages(&mut self) {
        if let Some(recovery) = self.guard.thread.machine.recovery_mut() {
            recovery.whole_messages = self.out.transcript().all().count();
        }
    }

    /// Before any commit.
    pub(super) fn note_turn(&mut self) {
        let Some(recovery) = self.guard.thread.machine.recovery_mut() else { return };
        let turn = &self.turn;
        recovery.turn = TurnRecord {
            number: turn.number,
            id: turn.id.clone(),
            has_answers: !turn.carries.answers.is_empty() || turn.inherited.as_ref().is_some_and(|was| was.has_answers),
            is_accepted: turn.receipt == Receipt::Accepted,
            handle: turn.handle.clone(),
        };
    }

    /// A run that can be taken over does not end with its process.
    pub(super) fn leaves_on(&self, ending: &Ending) -> bool {
        self.is_recoverable && *ending == Ending::Failed(Reason::Shutdown)
    }

    /// Asks the store, since a process that was frozen or cut off does not know that its run has been taken over.
    pub(super) async fn holds_its_thread(&self) -> bool {
        let Some(cluster) = self.guard.runner.store.cluster() else { return true };
        cluster.renew(std::slice::from_ref(&self.guard.run_uuid)).await.is_ok_and(|held| !held.is_empty())
    }

    /// Stores the run as it stands and ends the lease, but not the run.
    pub(super) async fn hand_over(mut self: Box<Self>) {
        self.await_progress().await;
        self.note_turn();
        if let Some(recovery) = self.guard.thread.machine.recovery_mut() {
            recovery.is_handed_over = true;
        }
        // A run that is rejoined reports all its usage again.
        let mut charge = self.charge(&Ending::Failed(Reason::Shutdown));
        charge.used.estimated_runs -= take(&mut charge.used.runs).min(charge.used.estimated_runs);
        let charge = Some(charge).filter(|_| !self.request.agent.upstream.abilities.rejoins);
        let write = self.saved.progress(&self.guard.thread, &self.out).0;
        match self.save(write, Some(Release { charge })).await {
            Ok(()) => self.guard.note_lease_ended(),
            Err(error) => {
                tracing::error!(request_id = self.request.request_id, %error, "the run's last words are lost")
            }
        }
        self.leave();
    }

    /// Readers follow the run to wherever it goes on.
    pub(super) fn leave(mut self: Box<Self>) {
        let (request_id, thread) = (self.request.request_id.as_str(), self.request.input.thread_id.as_str());
        tracing::info!(request_id, thread, "the run is left to another process");
        self.out.hand_over(|bytes| self.feed.publish(bytes));
        self.guard.give_up_feed();
        crate::live::leave(&self.guard.runner.live, self.guard.thread.clone(), Arc::clone(&self.feed));
    }
}
