//! From a request to a run: limits, ownership, and what the request means for its thread.

use std::sync::Arc;
use std::time::SystemTime;

use http::HeaderMap;
use tokio::sync::oneshot;

use super::claim::{Claim, Notes};
use super::drive::drive;
use super::first_commit::first_commit;
use super::memory::reserve_to_start;
use super::opening::{Found, Opened, open};
use super::queue::{self, Waiter};
use super::referrals;
use super::screening::{self, Screened};
use super::stored_answer::answer_from_store;
use super::{RunContext, app_request, approvals, media, permits, resent_media, set_aside, state, suggestion};
use crate::agui::{Dialect, InvalidInput, Message, Reason, Role, RunInput, State, command_answers};
use crate::config::Agent;
use crate::lifecycle::adoption::{Adoption, AdoptionError, adopts_on_first_touch};
use crate::lifecycle::announce;
use crate::live::{self, Feed, Start, Subscriber};
use crate::memory::off_worker_when_large;
use crate::policy::guard::{Checks, Direction};
use crate::policy::quota::Permit;
use crate::refusal::{Cause, Refusal};
use crate::store::{Begun, Conversation, Load, Parts, Write};
use crate::thread::{
    HistorySource, Plan, Purpose, Rules, RunPlan, Sent, Thread, Trigger, comes_from_assistant_ui, drop_notices, plan,
};
use crate::tools::apps::PROXIED_REQUEST;

pub(super) enum Admitted {
    Run(Box<Opened>),
    /// The feed has `RUN_STARTED`, and goes on once the run does.
    Queued(Box<Waiter>, Arc<Feed>),
    /// The answer needs no upstream, and its stream is complete already.
    Answered(Arc<Feed>),
}

/// What a request on a route for runs is for.
pub fn purpose_of(agent: &Agent, input: &RunInput) -> Purpose {
    let answers_apps = agent.upstream.abilities.middleware || agent.tools.has_own();
    if suggestion::asks_for_suggestions(input) {
        Purpose::Suggestion
    } else if answers_apps && input.prop(PROXIED_REQUEST).is_some() {
        Purpose::AppRequest
    } else {
        Purpose::Chat
    }
}

/// Admits a run and returns its caller's stream, with the headers that report on the caller's limits.
pub async fn submit(context: Box<RunContext>, dialect: Dialect) -> Result<(Subscriber, HeaderMap), Refusal> {
    let (reply, replied) = oneshot::channel();
    let (live, memory, is_detached) = (Arc::clone(&context.engine.live), context.memory.clone(), context.is_detached);
    let tasks = live.runs.tasks.clone();
    // Admission is on the run's task too: a caller that hangs up must not abandon it with the lease half taken.
    let work = async move {
        let (admitted, headers) = match Box::pin(admit(context)).await {
            Ok(admitted) => admitted,
            Err(refusal) => return drop(reply.send(Err(refusal))),
        };
        let (feed, start) = match &admitted {
            Admitted::Run(run) if !is_detached => (&run.out.feed, Start::Attached { with_ids: false }),
            // It is answered even if the connection closes while it waits.
            Admitted::Queued(_, feed) if !is_detached => (feed, Start::Attached { with_ids: true }),
            Admitted::Run(run) => (&run.out.feed, Start::Beginning { with_ids: true }),
            Admitted::Queued(_, feed) => (feed, Start::Beginning { with_ids: true }),
            Admitted::Answered(feed) => (feed, Start::Beginning { with_ids: is_detached && !feed.run_uuid.is_empty() }),
        };
        reply.send(Ok((Subscriber::new(&live, Arc::clone(feed), dialect, start), headers))).ok();
        match admitted {
            Admitted::Run(run) => drive(run).await,
            Admitted::Queued(waiter, _) => Box::pin(waiter.serve()).await,
            Admitted::Answered(_) => {}
        }
    };
    tasks.spawn(off_worker_when_large(memory, Box::pin(work)));
    replied.await.map_err(|_| Cause::Internal.because("the run could not be started"))?
}

pub(super) async fn admit(mut context: Box<RunContext>) -> Result<(Admitted, HeaderMap), Refusal> {
    if context.engine.live.is_draining() {
        return Err(Cause::Draining.because("the gateway is shutting down"));
    }
    let (permit, headers) = permits::on_entry(&context).await?;
    drop_notices(&mut context.input.messages);
    take_out_hidden_keys(context.input.state.as_mut(), &context.agent.hidden_state_keys)?;
    let checks = context.checks.clone().filter(|checks| checks.cover(Direction::Input));
    let mut screened = Screened::default();
    if checks.is_some() || resent_media::has_any(&context.input.messages) {
        match Box::pin(vet_input(&mut context, checks.as_deref())).await? {
            Some(changes) => screened = changes,
            None => return Ok((refuse(context, Reason::Blocked), headers)),
        }
    }
    let admitted = match context.purpose {
        Purpose::Suggestion if !suggestion::can_be_made(&context) => Admitted::Answered(suggestion::none(context)),
        Purpose::Suggestion | Purpose::Title => {
            Admitted::Run(Box::pin(suggestion::open_unstored(context, screened, permit)).await?)
        }
        Purpose::Chat | Purpose::AppRequest => admit_to_thread(context, screened, permit).await?,
    };
    Ok((admitted, headers))
}

/// Gives the request the form in which its thread will hold it. `None` if a guard blocks it.
async fn vet_input(context: &mut RunContext, checks: Option<&Checks>) -> Result<Option<Screened>, Refusal> {
    let memory = context.memory.clone();
    let _mark = memory.mark();
    let is_on_thread = context.purpose != Purpose::Suggestion;
    let stored = if is_on_thread { load_conversation(context).await? } else { new_conversation(context) };
    // Only the words of a conversation go into a request for suggestions.
    if is_on_thread {
        resent_media::restore(context, &stored)?;
    }
    let screened = match checks {
        Some(checks) => screening::screen_request(context, checks, &stored).await.ok(),
        None => Some(Screened::default()),
    };
    if screened.is_some() && context.purpose == Purpose::Chat {
        resent_media::store_excess(context, &stored).await?;
    }
    Ok(screened)
}

async fn admit_to_thread(
    mut context: Box<RunContext>,
    screened: Screened,
    mut permit: Permit,
) -> Result<Admitted, Refusal> {
    // Another request can change the thread between reading and committing, and then it is read again.
    const TRIES: usize = 5;
    match adopt_existing_thread(&context).await {
        Ok(()) => {}
        // A thread that was stored now would hide the upstream's for good.
        Err(AdoptionError::Upstream(error)) => return Ok(refuse(context, error.reason)),
        Err(error) => return Err(error.into()),
    }

    let for_input = context.memory.bytes();
    for tried in 0..TRIES {
        context.memory.shrink_to(for_input);
        let mut conversation = if tried == 0 && !permit.is_to_wait() && looks_like_a_new_thread(&context) {
            new_conversation(&context)
        } else {
            Box::pin(load_conversation(&context)).await?
        };
        if let Some(new) = queue::messages_to_queue(&mut context, &conversation) {
            permit.settle(0).await;
            let memory = context.memory.clone();
            let (waiter, feed) = Box::pin(queue::enter(context, conversation, new, screened)).await?;
            memory.shrink_to(for_input);
            return Ok(Admitted::Queued(waiter, feed));
        }
        if conversation.thread.unfinished_run().is_some() {
            if live::await_stopping(&context.engine.live, &conversation.thread).await? {
                continue;
            }
            break;
        }
        if conversation.run_id_used {
            return Err(Cause::RunIdUsed.because("runId has been used in this thread; every run needs a new one"));
        }
        if permit.is_to_wait() {
            permit = Box::pin(permits::to_run_at_once(&context, permit)).await?;
        }
        if context.purpose == Purpose::AppRequest {
            let Some((claim, found)) = Box::pin(app_request::claim(&context, conversation)).await? else { continue };
            return Ok(Admitted::Run(open(context, claim, found, permit)));
        }

        conversation.thread.machine.go_to(&context.agent.backend);
        let rules = rules_for(&context, &conversation);
        let set_aside = set_aside::load_named(&context, &conversation, rules.history).await?;
        let (plan, notes) = plan_for(&mut context, rules, &conversation, &set_aside);
        if let Plan::Run(plan) = plan {
            // Only the store can say where the messages are that go, and the recent copy is used up by now.
            if plan.keep < conversation.messages.len() && conversation.places.is_empty() {
                continue;
            }
            let Some((claim, found)) = claim_thread(&context, conversation, *plan, notes).await? else { continue };
            return Ok(Admitted::Run(open(context, claim, Found { screened, ..found }, permit)));
        }
        if is_owned(&context, &conversation.thread).await? {
            screened.warn(&context.warnings);
            return Ok(Admitted::Answered(answer_from_store(&mut context, conversation, &plan)));
        }
    }
    Err(Cause::ThreadBusy.because("the thread already has a run in progress"))
}

/// Makes the first commit of a run that has its plan. `None` if another request changed the thread first.
pub(super) async fn claim_thread(
    context: &RunContext,
    conversation: Conversation,
    mut plan: RunPlan,
    mut notes: Notes,
) -> Result<Option<(Box<Claim>, Found)>, Refusal> {
    let thread = &conversation.thread;
    referrals::withdraw_outdated(context, thread, &conversation.messages, &mut plan, &mut notes);
    referrals::keep_decisions(&conversation.messages, &mut plan);
    if let Some(cut_off) = thread.last_run.as_deref().filter(|run| !run.has_ended()) {
        notes.effects.hook_events.extend(announce::run_ended(&context.config, thread, cut_off));
    }
    let history = conversation.messages.iter().take(plan.keep).chain(&plan.append);
    let uploads = media::inlined_size(context, history).await?;
    let only_for_sending = reserve_to_start(context, conversation.state.as_ref(), uploads).await?;
    // A queued request's uploads were checked on entry, and one that has gone since must not cost it its answer.
    let sent = if context.queued.is_some() { &[] } else { &context.input.messages[..] };
    let files = media::uploads_named(&*context.engine.store, &context.principal.caller, sent, &plan).await?;
    let claimed = first_commit(context, conversation, plan, notes, files)?.make(context).await?;
    Ok(claimed.map(|(claim, found)| (claim, Found { only_for_sending, ..found })))
}

/// Even a request that runs nothing makes its caller the owner. False if another request has made the thread first.
async fn is_owned(context: &RunContext, thread: &Thread) -> Result<bool, Refusal> {
    if thread.version > 0 {
        return Ok(true);
    }
    match context.engine.store.begin(Write { asked_at: Some(context.asked_at), ..Write::of(thread) }, None).await? {
        Begun::Erased => Err(Refusal::erased()),
        begun => Ok(begun == Begun::Yes),
    }
}

fn refuse(mut context: Box<RunContext>, reason: Reason) -> Admitted {
    let conversation = new_conversation(&context);
    Admitted::Answered(answer_from_store(&mut context, conversation, &Plan::Refuse(reason)))
}

/// A state that is not an object would replace the stored one, hidden keys and all.
pub(super) fn take_out_hidden_keys(state: Option<&mut State>, hidden: &[String]) -> Result<(), InvalidInput> {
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

async fn adopt_existing_thread(context: &RunContext) -> Result<(), AdoptionError> {
    let RunContext { engine, agent, principal, headers, input, asked_at, .. } = context;
    if adopts_on_first_touch(agent)
        && engine.store.load(Load::new(&input.thread_id, Parts::Machine, 0)).await?.is_none()
    {
        let adoption =
            Adoption { agent, owner: &principal.caller, headers, id: &input.thread_id, updated_at: *asked_at };
        Box::pin(adoption.carry_out_if_own(&*engine.store)).await?;
    }
    Ok(())
}

/// A lone user message most often opens a thread, and trying that first saves a read.
fn looks_like_a_new_thread(context: &RunContext) -> bool {
    let input = &context.input;
    let is_lone_question = matches!(&input.messages[..], [only] if only.role == Role::User && !only.id.is_empty());
    let is_known = || context.engine.recent.has(&context.principal.caller.owner, &input.thread_id);
    context.purpose == Purpose::Chat && input.resume.is_empty() && is_lone_question && !is_known()
}

fn new_conversation(context: &RunContext) -> Conversation {
    Conversation::of(context.principal.caller.new_thread(&context.input.thread_id, &context.agent.id))
}

pub(super) async fn load_conversation(context: &RunContext) -> Result<Conversation, Refusal> {
    let RunInput { thread_id, run_id, messages, state, .. } = &context.input;
    let copy = context.engine.recent.take(&context.principal.caller.owner, thread_id);
    let Some(mut conversation) = context.store().conversation_from(copy, thread_id, run_id, messages).await? else {
        return Ok(new_conversation(context));
    };
    // One text then serves both.
    if conversation.state == *state {
        conversation.state.clone_from(state);
    }
    context.principal.caller.require_owner_of(&conversation.thread)?;
    context.config.follow_rename(&mut conversation.thread.agent);
    if conversation.thread.agent != context.agent.id {
        return Err(Cause::WrongAgent.because("the thread belongs to another agent"));
    }
    Ok(conversation)
}

pub(super) fn rules_for(context: &RunContext, conversation: &Conversation) -> Rules {
    let RunContext { agent, input, .. } = context;
    let asks_to = context.is_a_branch && agent.rules.history == HistorySource::Stored;
    if asks_to
        || (!agent.is_history_set && comes_from_assistant_ui(&input.run_id, &input.messages, &conversation.messages))
    {
        return Rules { history: HistorySource::Branch, ..agent.rules };
    }
    agent.rules
}

/// With what has to be stored about the answers that the plan uses.
fn plan_for(
    context: &mut RunContext,
    mut rules: Rules,
    conversation: &Conversation,
    set_aside: &[Message],
) -> (Plan, Notes) {
    let (thread, input) = (&conversation.thread, &mut context.input);
    let is_action = input.prop(PROXIED_REQUEST).or(input.prop("a2uiAction")).is_some();
    let trigger = if is_action { Trigger::Action } else { Trigger::Messages };
    if let Some((sent, stored)) = input.state.as_mut().zip(conversation.state.as_ref()) {
        *sent = sent.with_numbers_of(stored);
    }
    rules.empty_runs |= context.is_from_copilotkit && state::is_changed_by_client(context, conversation);
    let input = &mut context.input;
    let open = thread.machine.interrupts();
    let by_command = command_answers(input.forwarded_props.as_ref(), open, context.agent.pause_form);
    let resume = if input.resume.is_empty() { &by_command } else { &input.resume };
    let spread = approvals::spread_decisions(resume, open);
    let resume = spread.as_ref().unwrap_or(resume);
    let sent = Sent { messages: &mut input.messages, resume, trigger, set_aside, at: SystemTime::now() };
    let mut plan = plan(rules, thread, &conversation.messages, sent);
    let Plan::Run(run) = &mut plan else { return (plan, Notes::default()) };
    match approvals::read(context, run, &conversation.messages) {
        Ok(events) => {
            let mut notes = Notes { events, ..Notes::default() };
            referrals::refer_answers(context, thread, &conversation.messages, run, &mut notes);
            (plan, notes)
        }
        Err(reason) => (Plan::Refuse(reason), Notes::default()),
    }
}
