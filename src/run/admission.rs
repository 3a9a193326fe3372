//! From a request to a run: limits, ownership, and what the request means for its thread.

use std::sync::Arc;
use std::time::SystemTime;

use http::HeaderMap;

use super::first_commit::first_commit;
use super::memory::reserve_for_sending;
use super::run_loop::Run;
use super::stored_answer::answer_from_store;
use super::{Mode, Request, Runner, media, screening, set_aside, suggestion};
use crate::adoption::{Adoption, AdoptionError, adopts_on_first_touch};
use crate::agui::{InvalidInput, Message, Reason, Role, RunInput, State, command_answers};
use crate::guard::Direction;
use crate::live::{self, Subscriber};
use crate::quota::Permit;
use crate::refusal::{Cause, Refusal};
use crate::store::{self, Begun, Conversation, Load, Parts, Thread, Write};
use crate::thread::{Plan, Sent, Trigger, plan};
use crate::tools::apps::PROXIED_REQUEST;

pub(super) struct Admitted {
    pub(super) stream: Subscriber,
    /// These report on the caller's limits.
    pub(super) headers: HeaderMap,
    /// Absent if the answer needs no upstream, in which case the stream is complete already.
    pub(super) run: Option<Box<Run>>,
}

pub(super) async fn admit(runner: Arc<Runner>, mut request: Box<Request>) -> Result<Admitted, Refusal> {
    // Another request can change the thread between reading and committing, and then it is read again.
    const TRIES: usize = 4;
    if runner.live.is_draining() {
        return Err(Cause::Draining.because("the gateway is shutting down"));
    }
    let (permit, headers) = take_permit(&runner, &request).await?;
    take_out_hidden_keys(request.input.state.as_mut(), &request.agent.hidden_state_keys)?;
    if !request.agent.guards.is_empty()
        && let Some(stream) = Box::pin(stream_if_blocked(&runner, &mut request)).await?
    {
        return Ok(Admitted { stream, headers, run: None });
    }
    if request.mode == Mode::Suggestion {
        let start = suggestion::open_unstored(&runner, &mut request)?;
        let only_for_sending = reserve_for_sending(&request, None, 0).await?;
        let (stream, run) = Run::open(request, start, permit, only_for_sending);
        return Ok(Admitted { stream, headers, run: Some(run) });
    }
    match adopt_existing_thread(&runner, &request).await {
        Ok(()) => {}
        // A thread that was stored now would hide the upstream's for good.
        Err(AdoptionError::Upstream(error)) => {
            let conversation = new_conversation(&request);
            let stream = answer_from_store(&runner, &mut request, conversation, &Plan::Refuse(error.reason));
            return Ok(Admitted { stream, headers, run: None });
        }
        Err(error) => return Err(error.into()),
    }

    let for_input = request.memory.bytes();
    for tried in 0..TRIES {
        request.memory.shrink_to(for_input);
        let conversation = if tried == 0 && looks_like_a_new_thread(&request) {
            new_conversation(&request)
        } else {
            load_conversation(&runner, &request).await?
        };
        if conversation.thread.unfinished_run().is_some() {
            if live::await_stopping(&runner.live, &conversation.thread).await? {
                continue;
            }
            break;
        }
        if conversation.run_id_used {
            return Err(Cause::RunIdUsed.because("runId has been used in this thread; every run needs a new one"));
        }

        let set_aside = set_aside::load_named(runner.store_for(&request), &request, &conversation).await?;
        let plan = plan_for(&mut request, &conversation, &set_aside);
        if let Plan::Run(plan) = plan {
            let history = conversation.messages.iter().take(plan.keep).chain(&plan.append);
            let uploads = media::inlined_size(runner.store_for(&request), &request, history).await?;
            let only_for_sending = reserve_for_sending(&request, conversation.state.as_ref(), uploads).await?;
            let Some(start) = first_commit(&runner, &request, conversation, *plan).await? else { continue };
            let (stream, run) = Run::open(request, start, permit, only_for_sending);
            return Ok(Admitted { stream, headers, run: Some(run) });
        }
        // Even a request that runs nothing makes its caller the owner.
        let is_stored = conversation.thread.version > 0;
        if is_stored || runner.store.begin(Write::of(&conversation.thread), None).await? == Begun::Yes {
            let stream = answer_from_store(&runner, &mut request, conversation, &plan);
            return Ok(Admitted { stream, headers, run: None });
        }
    }
    Err(Cause::ThreadBusy.because("the thread already has a run in progress"))
}

/// The caller's last place may be held by this thread's own run, which the caller has just stopped.
async fn take_permit(runner: &Runner, request: &Request) -> Result<(Permit, HeaderMap), Refusal> {
    let ask = || runner.quotas.admit(&request.config.limits, request.account.as_ref(), &*runner.store);
    let answer = ask().await;
    if answer.as_ref().is_err_and(|refusal| refusal.0.cause == Cause::TooManyRuns)
        && let Some(thread) = runner.store_for(request).thread(&request.input.thread_id).await?
        && thread.owner == request.caller.owner
    {
        live::await_stopping(&runner.live, &thread).await?;
        return ask().await;
    }
    answer
}

/// Puts the request through the agent's guards, which may mask it.
async fn stream_if_blocked(runner: &Runner, request: &mut Request) -> Result<Option<Subscriber>, Refusal> {
    let Some(checks) = screening::checks_for(request).filter(|checks| checks.cover(Direction::Input)) else {
        return Ok(None);
    };
    let for_input = request.memory.bytes();
    let stored =
        if request.mode.is_stored() { load_conversation(runner, request).await? } else { new_conversation(request) };
    if screening::screen_request(runner, request, &checks, &stored).await.is_err() {
        return Ok(Some(answer_from_store(runner, request, stored, &Plan::Refuse(Reason::Blocked))));
    }
    request.memory.shrink_to(for_input);
    Ok(None)
}

/// A state that is not an object would replace the stored one, hidden keys and all.
fn take_out_hidden_keys(state: Option<&mut State>, hidden: &[String]) -> Result<(), InvalidInput> {
    if hidden.is_empty() {
        return Ok(());
    }
    match state {
        Some(state) if state.is_object() => *state = state.without(hidden),
        Some(_) => return Err(InvalidInput::new("state", "must be a JSON object for this agent")),
        None => {}
    }
    Ok(())
}

async fn adopt_existing_thread(runner: &Runner, request: &Request) -> Result<(), AdoptionError> {
    let Request { agent, caller, headers, input, .. } = request;
    if adopts_on_first_touch(agent)
        && runner.store.load(Load::new(&input.thread_id, Parts::Machine, 0)).await?.is_none()
    {
        let adoption = Adoption { agent, owner: caller, headers, id: &input.thread_id, updated_at: store::now() };
        Box::pin(adoption.carry_out(&*runner.store)).await?;
    }
    Ok(())
}

/// A lone user message most often opens a thread, and trying that first saves a read.
fn looks_like_a_new_thread(request: &Request) -> bool {
    let input = &request.input;
    input.resume.is_empty() && matches!(&input.messages[..], [only] if only.role == Role::User && !only.id.is_empty())
}

fn new_conversation(request: &Request) -> Conversation {
    Conversation::of(Thread::new(&request.input.thread_id, &request.caller.owner, &request.agent.id))
}

async fn load_conversation(runner: &Runner, request: &Request) -> Result<Conversation, Refusal> {
    let RunInput { thread_id, run_id, messages, .. } = &request.input;
    let Some(conversation) = runner.store_for(request).conversation(thread_id, run_id, messages).await? else {
        return Ok(new_conversation(request));
    };
    request.caller.require_owner_of(&conversation.thread)?;
    if conversation.thread.agent != request.agent.id {
        return Err(Cause::WrongAgent.because("the thread belongs to another agent"));
    }
    Ok(conversation)
}

fn plan_for(request: &mut Request, conversation: &Conversation, set_aside: &[Message]) -> Plan {
    let machine = &conversation.thread.machine;
    let trigger = trigger_of(request);
    let input = &mut request.input;
    if let Some((sent, stored)) = input.state.as_mut().zip(conversation.state.as_ref()) {
        *sent = sent.with_numbers_of(stored);
    }
    let by_command = command_answers(input.forwarded_props.as_ref(), machine.interrupts(), request.agent.pause_form);
    let resume = if input.resume.is_empty() { &by_command } else { &input.resume };
    let sent = Sent { messages: &mut input.messages, resume, trigger, set_aside, at: SystemTime::now() };
    plan(request.agent.rules, &conversation.messages, machine, sent)
}

fn trigger_of(request: &Request) -> Trigger {
    let is_from_an_mcp_app = request.input.prop(PROXIED_REQUEST).is_some();
    if is_from_an_mcp_app && (request.agent.upstream.abilities.middleware || request.agent.tools.has_own()) {
        Trigger::Aside
    } else if is_from_an_mcp_app || request.input.prop("a2uiAction").is_some() {
        Trigger::Action
    } else {
        Trigger::Messages
    }
}
