//! The commit that has to precede `RUN_STARTED`: the owner, the input, the user's answers and the lease.

use super::bill::{assumed, bill};
use super::claim::{Claim, Notes};
use super::opening::Found;
use super::saved::Saved;
use super::thread_copy::Start;
use super::{RunContext, calls, omissions, state};
use crate::agui::{Ending, Message, RunInput, State, json};
use crate::refusal::{Cause, Refusal};
use crate::store::{Conversation, Weight, Write};
use crate::thread::{Calls, Purpose, Recovery, RunPlan, RunRecord, Thread, preview};

/// It is written with each commit.
const MAX_SIDE_INPUT: usize = 256 << 10;

/// A first commit that is yet to be made, and the run as it is afterwards.
pub(super) struct FirstCommit {
    claim: Box<Claim>,
    write: Write,
    found: Found,
    stored_state: Option<State>,
}

impl FirstCommit {
    /// `None` if another request changed the thread first.
    pub(super) async fn make(
        mut self: Box<Self>,
        context: &RunContext,
    ) -> Result<Option<(Box<Claim>, Found)>, Refusal> {
        let max_concurrent = context.account.as_ref().and_then(|account| account.allowance.concurrent_runs);
        if !self.claim.take_thread(context, self.write, max_concurrent).await? {
            return Ok(None);
        }
        omissions::note_changed_state(context, self.stored_state.as_ref(), self.found.state.as_ref());
        Ok(Some((self.claim, self.found)))
    }
}

/// `files` are the uploads that the plan's messages name.
pub(super) fn first_commit(
    context: &RunContext,
    conversation: Conversation,
    plan: RunPlan,
    notes: Notes,
    files: Vec<String>,
) -> Result<Box<FirstCommit>, Refusal> {
    let limits = &context.config.limits;
    let RunPlan { keep, append, mut machine, mut turn } = plan;
    let state = state::merged(context, &conversation, keep);
    state::note_request(&mut machine.states, &conversation, keep, state.as_ref());
    let Conversation {
        mut thread,
        state: stored,
        mut messages,
        mut weights,
        places,
        has_superseded,
        mut superseded,
        ..
    } = conversation;
    let is_newly_adopted = thread.is_newly_adopted();
    let saved = Saved::new(state.clone(), std::mem::replace(&mut thread.machine, machine).calls);

    thread.machine.note_guards(context.input_guards(), messages.is_empty());
    calls::take_answers(&mut thread.machine.calls, &turn.take_gateways_answers(), &context.principal.caller.owner);
    hide_by_rules(context, &mut thread.machine.calls, &messages);
    let mut run = RunRecord::new(&context.run_ids(), Purpose::Chat);
    run.started_at = run.started_at.max(thread.last_run.as_deref().map_or(0, |last| last.started_at + 1));
    run.trace_id = Some(context.span.trace_id().to_string());
    run.is_empty = turn.is_empty;
    run.turn.has_answers = !turn.answers.is_empty();
    run.recovery = recovery(context, keep + append.len());
    run.queued = context.queued;
    // The input is stored, and an approver still has the pause.
    if thread.machine.is_paused() {
        run.end(&Ending::Interrupted(Vec::new()));
    }
    thread.updated_at = run.started_at.max(thread.updated_at);
    if let Some(preview) = preview(messages.iter().take(keep).chain(&append)) {
        thread.preview = preview;
    }
    let view = context.config.view_of(&thread);
    let assumed =
        assumed(context, (&run, &thread.machine.calls), messages.iter().take(keep).chain(&append), state.as_ref());
    let mut claim = Claim::new(context, thread, run, turn, saved);
    claim.note(notes);

    let write = Write {
        asked_at: Some(context.asked_at),
        state: state.as_ref().filter(|_| state != stored).map(Into::into),
        supersede_from: places.get(keep).copied(),
        superseded_limit: limits.thread_size,
        restores: !append.is_empty() && (keep < messages.len() || append.iter().any(|it| superseded.contains(&it.id))),
        append: append.iter().map(Into::into).collect(),
        files,
        bill: bill(context, &claim.run, assumed),
        ..claim.first_write()
    };
    weights.truncate(keep);
    weights.extend(write.append.iter().map(|message| Weight::of(&message.body)));
    let messages_size: usize = weights.iter().map(|weight| weight.text).sum();
    if messages_size + size_of_the_rest(&claim.thread, state.as_ref()) > limits.thread_size {
        let message = format!("the thread would be over {} bytes; start a new one", limits.thread_size);
        return Err(Cause::TooLarge.because(message));
    }

    claim.start = Some(Start { weights, has_superseded: has_superseded || keep < messages.len() });
    superseded.extend(messages.drain(keep..).map(|message| message.id));
    messages.extend(append);
    let found = Found { messages, superseded, state, view, is_newly_adopted, ..Found::default() };
    Ok(Box::new(FirstCommit { claim, write, found, stored_state: stored }))
}

/// A rule may be younger than the calls that it hides, and they stay hidden when it goes.
fn hide_by_rules(context: &RunContext, calls: &mut Calls, messages: &[Message]) {
    let hidden = &context.agent.tools.rules.hidden;
    if !hidden.is_empty() {
        let made = messages.iter().flat_map(|message| &message.tool_calls);
        made.filter(|call| hidden.contains(&call.function.name)).for_each(|call| calls.hide(call));
    }
}

/// `None` if no other process could take the run over.
fn recovery(context: &RunContext, whole_messages: usize) -> Option<Box<Recovery>> {
    let who = context.recovery.as_deref()?;
    let RunInput { tools, context: entries, forwarded_props, extra, state, .. } = &context.input;
    if json::size(&(tools, entries, forwarded_props, extra)) > MAX_SIDE_INPUT {
        let request_id = context.request_id.as_str();
        tracing::warn!(request_id, "the run cannot be taken over: its tools, context and props are over 256 KiB");
        return None;
    }
    let input = context.as_recovery().input;
    Some(Box::new(Recovery { input, had_state: state.is_some(), whole_messages, ..who.clone() }))
}

/// The bytes of the state, the messages that wait, and the records that are read with the thread.
fn size_of_the_rest(thread: &Thread, state: Option<&State>) -> usize {
    let state_size = state.map_or(0, |state| state.text().len());
    let waiting: usize = thread.machine.waiting().iter().map(json::size).sum();
    let hidden: usize = thread.machine.calls.iter().filter(|call| call.is_hidden).map(json::size).sum();
    state_size + waiting + hidden
}
