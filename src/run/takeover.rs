//! The side of a takeover that takes: a run that has no process goes on in this one, from its last commit.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::first_commit::RunStart;
use super::guard::RunGuard;
use super::memory::reserve_for_sending;
use super::recovery::SavedRequest;
use super::run_loop::{CurrentTurn, Run};
use super::{Request, Runner, media};
use crate::agui::{Ending, Message, Reason, State, mint_id};
use crate::memory::off_worker_when_large;
use crate::refusal::Refusal;
use crate::store::{self, Begun, Conversation, Lease, Store, Thread, Write};
use crate::thread::{Recovery, StateMachine, TurnKind};

/// A run that has outlived so many crashes may well be their cause.
const MAX_CRASHES: u32 = 5;

/// However late, an upstream's run gets this long to hand in an answer that it has finished.
const LEAST_TIME_LEFT: Duration = Duration::from_secs(10);

/// Returns once the run goes on, here or in a process that was quicker. `thread` is what `request` was made from.
pub async fn take_over(runner: &Arc<Runner>, request: Request, thread: &Thread) -> Result<(), Refusal> {
    let memory = request.memory.clone();
    let claiming = Box::pin(claim(Arc::clone(runner), Box::new(request), thread.clone()));
    if let Some(run) = off_worker_when_large(memory.clone(), claiming).await? {
        runner.live.runs.tasks.spawn(off_worker_when_large(memory, Box::pin(run.run())));
    }
    Ok(())
}

/// Ends, as lost, a run that no process can take over.
pub async fn give_up(store: &dyn Store, mut thread: Thread) -> store::Result<()> {
    thread.machine.end_run(&Ending::Failed(Reason::Lost));
    store.begin(Write::of(&thread), None).await.map(drop)
}

async fn claim(runner: Arc<Runner>, mut request: Box<Request>, seen: Thread) -> Result<Option<Box<Run>>, Refusal> {
    let stored = runner.store_for(&request).conversation(&seen.id, "", &[]).await?;
    let is_unchanged = |thread: &Thread| thread.uuid == seen.uuid && thread.version == seen.version;
    let Some(Conversation { mut thread, state, mut messages, .. }) = stored.filter(|now| is_unchanged(&now.thread))
    else {
        return Ok(None);
    };
    let (Some(recovery), Some(saved), Some(old_uuid)) =
        (thread.machine.recovery().cloned(), SavedRequest::of(&thread), seen.unfinished_run())
    else {
        return Ok(None);
    };
    let permit = runner.quotas.readmit(&request.config.limits, request.account.clone(), &*runner.store).await?;
    let was_cancelled = match runner.store.cluster() {
        Some(cluster) => cluster.is_stopping(old_uuid).await?,
        None => false,
    };
    if saved.had_state {
        request.input.state = state.as_ref().map(|state: &State| state.without(&request.agent.hidden_state_keys));
    }
    let uploads = media::inlined_size(runner.store_for(&request), &request, messages.iter()).await?;
    let only_for_sending = reserve_for_sending(&request, state.as_ref(), uploads).await?;

    let mut unfinished = messages.split_off(recovery.whole_messages.min(messages.len()));
    let results = results_for_cut_off_calls(&thread.machine, &messages);
    let removed = if results.is_empty() { Vec::new() } else { std::mem::take(&mut unfinished) };
    let append = results.iter().map(Into::into).collect();
    messages.extend(results);

    let run_uuid = mint_id();
    let answered = answered_calls(&messages);
    let mut turn = thread.machine.take_over(&run_uuid, |call| answered.contains(call));
    if saved.was_empty {
        turn.kind = TurnKind::Empty;
    }
    if let Some(recovery) = thread.machine.recovery_mut() {
        recovery.whole_messages = messages.len();
    }
    let write = Write { append, remove: removed.into_iter().map(|message| message.id).collect(), ..Write::of(&thread) };
    let account = request.account.as_ref().map(|account| account.name.clone()).unwrap_or_default();
    let lease =
        Lease { run_uuid: run_uuid.clone(), run_id: request.input.run_id.clone(), account, max_concurrent: None };
    if runner.store.begin(write, Some(lease)).await? != Begun::Yes {
        return Ok(None);
    }
    thread.version += 1;
    tracing::info!(request_id = request.request_id, thread = thread.id, "taking over a run");

    let age = Duration::from_millis(store::now().saturating_sub(thread.updated_at).max(0).unsigned_abs());
    request.received = request.received.checked_sub(age).unwrap_or(request.received);
    let time_left = request.config.limits.run_duration.saturating_sub(age);
    let stop = if was_cancelled {
        Some(Ending::Cancelled)
    } else {
        reason_to_stop(&request, &thread, &saved, time_left).map(Ending::Failed)
    };
    let guard = RunGuard::new(runner, thread, run_uuid, request.run_ids());
    let superseded = HashSet::new();
    let start = RunStart { guard, messages, superseded, state, ignores_a_change: false, turn, is_newly_adopted: false };
    let (_, mut run) = Run::open(request, start, permit, only_for_sending);
    run.inherit(recovery, unfinished, time_left.max(LEAST_TIME_LEFT));
    run.upstream.time = age;
    // A run that is to stop is rejoined all the same, so that the upstream's is cancelled.
    if let Some(ending) = stop {
        run.feed.stop(ending);
    }
    Ok(Some(run))
}

fn reason_to_stop(request: &Request, thread: &Thread, saved: &SavedRequest, time_left: Duration) -> Option<Reason> {
    let agent = &request.agent;
    let has_crashed_too_often = thread.machine.recovery().is_some_and(|recovery| recovery.crashes > MAX_CRASHES);
    if has_crashed_too_often || !agent.recover || !saved.principal(thread).has(agent.permission.as_deref()) {
        Some(Reason::Lost)
    } else {
        (time_left.is_zero() && !agent.upstream.abilities.rejoins).then_some(Reason::RunTooLong)
    }
}

fn answered_calls(messages: &[Message]) -> HashSet<&str> {
    messages.iter().filter_map(|message| message.tool_call_id.as_deref()).collect()
}

/// A tool that was started is not run again. Calls that stood beside it have not run, and the model can make them anew.
fn results_for_cut_off_calls(machine: &StateMachine, messages: &[Message]) -> Vec<Message> {
    let (started, answered) = (machine.own_calls(), answered_calls(messages));
    let is_cut_off = |call: &str| started.contains(call) && !answered.contains(call);
    let cut_off = messages.iter().filter(|message| message.tool_calls.iter().any(|call| is_cut_off(&call.id)));
    let open = cut_off.flat_map(|message| &message.tool_calls).filter(|call| !answered.contains(call.id.as_str()));
    open.map(|call| if is_cut_off(&call.id) { Message::result_unknown(&call.id) } else { Message::not_run(&call.id) })
        .collect()
}

impl Run {
    fn inherit(&mut self, recovery: Recovery, unfinished: Vec<Message>, time_left: Duration) {
        let carries = std::mem::take(&mut self.turn.carries);
        self.turn = CurrentTurn::inherited(recovery.turn, carries);
        self.saved.inherit(unfinished);
        self.time_left = time_left;
    }
}
