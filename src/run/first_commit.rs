//! The commit that has to precede `RUN_STARTED`: the owner, the input and the lease.

use std::collections::HashSet;
use std::sync::Arc;

use super::guard::RunGuard;
use super::{Request, Runner, media, recovery, trail};
use crate::agui::{Message, State, json, mint_id};
use crate::audit;
use crate::quota::too_many_runs;
use crate::refusal::{Cause, Refusal};
use crate::store::{self, Begun, Conversation, Lease, Thread, Write};
use crate::thread::{RunPlan, Turn, merge_state, preview};

/// What a run starts from.
pub(super) struct RunStart {
    pub(super) guard: RunGuard,
    /// These end with the run's input.
    pub(super) messages: Vec<Message>,
    pub(super) superseded: HashSet<String>,
    pub(super) state: Option<State>,
    /// The page has changed the state, and the upstream will not hear of it.
    pub(super) ignores_a_change: bool,
    pub(super) turn: Turn,
    pub(super) is_newly_adopted: bool,
}

/// `None` if another request changed the thread first.
pub(super) async fn first_commit(
    runner: &Arc<Runner>,
    request: &Request,
    conversation: Conversation,
    plan: RunPlan,
) -> Result<Option<RunStart>, Refusal> {
    let limits = &request.config.limits;
    let agent = &request.agent;
    let files = media::uploads_named(&*runner.store, &request.caller, &request.input.messages, &plan).await?;
    let RunPlan { keep, append, mut machine, turn } = plan;
    let run_uuid = mint_id();
    machine.begin_run(&run_uuid, &request.run_ids());
    if let Some(recovery) = recovery::first_record(runner, request, &run_uuid, &turn, keep + append.len()) {
        machine.allow_takeover(recovery);
    }
    if !agent.tools.rules.hidden.is_empty() {
        machine.note_hidden_tools();
    }

    let Conversation { mut thread, state: stored, mut messages, places, mut superseded, .. } = conversation;
    let is_newly_adopted = thread.machine.is_newly_adopted();
    thread.machine = machine;
    thread.updated_at = store::now();
    if let Some(preview) = preview(messages.iter().take(keep).chain(&append)) {
        thread.preview = preview;
    }
    let state =
        merge_state(stored.clone(), request.input.state.as_ref(), agent.rules.history, &agent.hidden_state_keys);
    let ignores_a_change = agent.upstream.abilities.state_needs.is_some()
        && state.as_ref().is_some_and(|state| stored.is_none_or(|stored| !stored.says_the_same(state)));
    let mut write = Write::of(&thread);
    if request.input.state.is_some() {
        write.state = state.as_ref().map(State::to_string);
    }
    write.supersede_from = places.get(keep).map(|(place, _)| *place);
    write.superseded_limit = limits.thread_size;
    write.append = append.iter().map(Into::into).collect();
    write.files = files;

    let kept_size: usize = places.iter().take(keep).map(|(_, size)| size).sum();
    let thread_size = kept_size + size_of_the_rest(&thread, state.as_ref(), &write);
    if thread_size > limits.thread_size {
        let message = format!("the thread would be over {} bytes; start a new one", limits.thread_size);
        return Err(Cause::TooLarge.because(message));
    }

    let max_concurrent = request.account.as_ref().and_then(|account| account.allowance.concurrent_runs);
    let lease = Lease {
        run_uuid: run_uuid.clone(),
        run_id: request.input.run_id.clone(),
        account: request.account.as_ref().map(|account| account.name.clone()).unwrap_or_default(),
        max_concurrent,
    };
    let answered = trail::answers(request, &turn.answers, &messages);
    write.audit.clone_from(&answered);
    match runner.store.begin(write, Some(lease)).await? {
        Begun::Yes => audit::log(&answered),
        Begun::Conflict => return Ok(None),
        Begun::TooManyRuns => return Err(too_many_runs(max_concurrent.unwrap_or_default())),
    }
    thread.version += 1;
    let guard = RunGuard::new(Arc::clone(runner), thread, run_uuid, request.run_ids());
    superseded.extend(messages.drain(keep..).map(|message| message.id));
    messages.extend(append);
    Ok(Some(RunStart { guard, messages, superseded, state, ignores_a_change, turn, is_newly_adopted }))
}

/// The bytes of the state, the new messages and those that wait.
fn size_of_the_rest(thread: &Thread, state: Option<&State>, write: &Write) -> usize {
    let state_size = state.map_or(0, |state| state.text().len());
    let appended: usize = write.append.iter().map(|message| message.body.len()).sum();
    let waiting: usize = thread.machine.waiting().iter().map(json::size).sum();
    state_size + appended + waiting
}
