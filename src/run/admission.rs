//! From a request to a run: limits, ownership, the plan, and the commit that has to precede `RUN_STARTED`.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;

use http::HeaderMap;
use serde_json::Value;

use super::Runner;
use super::conclusion::Run;
use super::ledger::Ledger;
use super::report::report;
use super::{Request, media};
use crate::agui::{Ending, InvalidInput, Reason, Role, RunIds, Sequencer, ThreadAtStart, json, mint_id};
use crate::live::{Feed, ThreadSnapshot};
use crate::live::{Start, Subscriber};
use crate::quota::{Permit, too_many_runs};
use crate::refusal::{Cause, Refusal};
use crate::store::{self, Begun, Conversation, Lease, Thread, Write};
use crate::thread::{ClientCopy, LastRun, Plan, Turn, overlay_state, plan};

type Admitted = ((Subscriber, HeaderMap), Option<Box<Run>>);

/// The run is absent if the answer needs no upstream, in which case the stream is complete already.
pub(super) async fn admit(gateway: Arc<Runner>, mut request: Box<Request>) -> Result<Admitted, Refusal> {
    const ATTEMPTS: usize = 4;
    if gateway.live.is_draining() {
        return Err(Cause::Draining.because("the gateway is shutting down"));
    }
    let store = &*gateway.store;
    let (permit, headers) = take_permit(&gateway, &request).await?;
    take_out_hidden_keys(request.input.state.as_mut(), &request.agent.hidden_state_keys)?;
    // A lone user message most often opens a thread, and trying that first saves a read.
    let looks_new = matches!(&request.input.messages[..], [only] if only.role == Role::User && !only.id.is_empty());

    for attempt in 0..ATTEMPTS {
        let Request { input, agent, caller, .. } = &mut *request;
        let found = match attempt == 0 && looks_new && input.resume.is_empty() {
            true => None,
            false => store.conversation(&input.thread_id, &input.run_id).await?,
        };
        let mut conversation =
            found.unwrap_or_else(|| Conversation::of(Thread::new(&input.thread_id, &caller.owner, &agent.id)));
        caller.require_owner_of(&conversation.thread)?;
        if conversation.thread.agent != agent.id {
            return Err(Cause::WrongAgent.because("the thread belongs to another agent"));
        }
        if conversation.thread.running.is_some() {
            match crate::live::await_stopping(&gateway.live, &conversation.thread).await? {
                true => continue,
                false => break,
            }
        }
        if conversation.run_id_used {
            return Err(Cause::RunIdUsed.because("runId has been used in this thread; every run needs a new one"));
        }
        if input.resume.is_empty() {
            input.resume.extend(input.command_resume(&conversation.thread.machine.interrupts));
        }
        match plan(
            agent.rules,
            &conversation.messages,
            &conversation.thread.machine,
            &mut input.messages,
            &input.resume,
        ) {
            Plan::Run(mut turn) => {
                let Some(begun) = begin(&gateway, &request, &mut conversation, &mut turn).await? else { continue };
                let (subscriber, run) = open(gateway, request, conversation, *turn, begun, permit);
                return Ok(((subscriber, headers), Some(run)));
            }
            plan => {
                if conversation.thread.version == 0
                    && store.begin(Write::of(&conversation.thread), None).await? != Begun::Yes
                {
                    continue;
                }
                return Ok(((answer_from_store(&gateway, &mut request, conversation, &plan), headers), None));
            }
        }
    }
    Err(Cause::ThreadBusy.because("the thread already has a run in progress"))
}

/// The caller's last place may be held by this thread's own run, which the caller has just stopped.
async fn take_permit(gateway: &Runner, request: &Request) -> Result<(Permit, HeaderMap), Refusal> {
    let ask = || gateway.quotas.admit(&request.config.limits, request.account.as_deref(), &*gateway.store);
    let answer = ask().await;
    if answer.as_ref().is_err_and(|refusal| refusal.0.cause == Cause::TooManyRuns)
        && let Some(thread) = gateway.store.thread(&request.input.thread_id).await?
        && thread.owner == request.caller.owner
    {
        crate::live::await_stopping(&gateway.live, &thread).await?;
        return ask().await;
    }
    answer
}

/// A state that is not an object would replace the stored one, hidden keys and all.
fn take_out_hidden_keys(state: Option<&mut Value>, hidden: &[String]) -> Result<(), InvalidInput> {
    match state.filter(|_| !hidden.is_empty()) {
        Some(Value::Object(members)) => members.retain(|key, _| !hidden.contains(key)),
        Some(_) => return Err(InvalidInput::new("state", "must be a JSON object for this agent")),
        None => {}
    }
    Ok(())
}

/// What the commit before `RUN_STARTED` settled.
struct Beginning {
    token: String,
    /// The thread as now stored.
    thread: Thread,
    state: Option<Value>,
    thread_size: usize,
}

/// Commits the owner, the input and the lease. `None` if another request changed the thread first.
async fn begin(
    gateway: &Runner,
    request: &Request,
    conversation: &mut Conversation,
    turn: &mut Turn,
) -> Result<Option<Beginning>, Refusal> {
    let (limits, token) = (&request.config.limits, mint_id());
    let files = media::uploads_named(&*gateway.store, &request.caller, &request.input.messages, turn).await?;
    let mut thread =
        Thread { machine: take(&mut turn.machine), updated_at: store::now(), ..conversation.thread.clone() };
    thread.machine.last_run = Some(LastRun {
        uuid: token.clone(),
        id: request.input.run_id.clone(),
        request_id: request.request_id.clone(),
        ending: Ending::Failed(Reason::Lost),
    });
    let mut history = conversation.messages.iter().take(turn.keep).chain(&turn.append);
    if let Some(first) = history.find(|message| message.role == Role::User) {
        thread.preview = first.text().trim().chars().take(80).collect();
    }

    let sent_state = request.input.state.as_ref();
    let state = overlay_state(conversation.state.take(), sent_state);
    let write = Write {
        state: state.as_ref().filter(|_| sent_state.is_some()).map(store::encode),
        supersede_from: conversation.places.get(turn.keep).map(|(place, _)| *place),
        append: turn.append.iter().map(Into::into).collect(),
        files,
        ..Write::of(&thread)
    };
    let state_size =
        write.state.as_ref().map(String::len).or_else(|| json::size_within(state.as_ref()?, usize::MAX)).unwrap_or(0);
    let kept_size: usize = conversation.places.iter().take(turn.keep).map(|(_, size)| size).sum();
    let waiting = thread.machine.waiting.iter();
    let waiting_size: usize = waiting.filter_map(|message| json::size_within(message, usize::MAX)).sum();
    let thread_size =
        kept_size + state_size + waiting_size + write.append.iter().map(|message| message.body.len()).sum::<usize>();
    if thread_size > limits.thread_size {
        return Err(
            Cause::TooLarge.because(format!("the thread would be over {} bytes; start a new one", limits.thread_size))
        );
    }

    let max_concurrent = limits.concurrent_runs.filter(|_| request.account.is_some());
    let account = request.account.clone().unwrap_or_default();
    let lease = Lease { run_uuid: token.clone(), run_id: request.input.run_id.clone(), account, max_concurrent };
    match gateway.store.begin(write, Some(lease)).await? {
        Begun::Yes => {
            Ok(Some(Beginning { token, thread: Thread { version: thread.version + 1, ..thread }, state, thread_size }))
        }
        Begun::Conflict => Ok(None),
        Begun::TooManyRuns => Err(too_many_runs(max_concurrent.unwrap_or_default())),
    }
}

/// Starts the stream of a run that holds its lease, and brings the client's copies up to date.
fn open(
    gateway: Arc<Runner>,
    mut request: Box<Request>,
    conversation: Conversation,
    turn: Turn,
    Beginning { token, thread, state, thread_size }: Beginning,
    permit: Permit,
) -> (Subscriber, Box<Run>) {
    let Conversation { messages: mut history, mut superseded, thread: before, .. } = conversation;
    superseded.extend(history.drain(turn.keep..).map(|message| message.id));
    history.extend(turn.append);
    let copy = ClientCopy::compare(take(&mut request.input.messages), &history, &superseded, &thread.machine.input);

    let (history, state, ids) = (Arc::new(history), state.map(Arc::new), run_ids(&request));
    let hidden_state_keys = Arc::clone(&request.agent.hidden_state_keys);
    let scene = ThreadSnapshot {
        ids: ids.clone(),
        messages: history.clone(),
        state: state.clone(),
        hidden_state_keys: hidden_state_keys.clone(),
    };
    let feed = Arc::new(Feed::new(token, thread.uuid.clone(), Some(scene)));
    let opening = ThreadAtStart {
        history: history.clone(),
        foreign: copy.foreign,
        state: state.clone(),
        hidden_state_keys,
        renamed_calls: thread.machine.renamed_calls.clone(),
        resumed: !turn.answers.is_empty(),
        id_length: Some(request.config.limits.input.id_length),
    };
    let mut out = Sequencer::start(ids, opening);
    if copy.stale {
        out.sync_messages(&copy.held);
    }
    out.sync_state(request.input.state.as_ref());
    out.hand_over(|bytes| feed.publish(bytes));
    gateway.live.runs.register(&feed);

    let start = if request.detached { Start::Beginning { with_ids: true } } else { Start::Attached };
    let subscriber = Subscriber::new(&gateway.live, Arc::clone(&feed), request.dialect, start);
    let ledger = Ledger::new(thread, thread_size, history, state, turn.answers, turn.not_run, before.machine.paused_by);
    (subscriber, Box::new(Run { gateway, request, feed, out, ledger, permit }))
}

/// The whole stream of a run that calls no upstream and stores nothing.
fn answer_from_store(gateway: &Runner, request: &mut Request, conversation: Conversation, plan: &Plan) -> Subscriber {
    let Conversation { thread, messages, state, superseded, .. } = conversation;
    let ids = run_ids(request);
    let (out, ending) = match plan {
        Plan::Refuse(reason) => (Sequencer::start(ids, ThreadAtStart::default()), Ending::Failed(*reason)),
        Plan::RepeatInterrupts => {
            (Sequencer::start(ids, ThreadAtStart::default()), Ending::Interrupted(thread.machine.interrupts))
        }
        Plan::NothingNew | Plan::Run(_) => {
            let superseded = if messages.is_empty() { HashSet::new() } else { superseded };
            let copy = ClientCopy::compare(take(&mut request.input.messages), &messages, &superseded, &[]);
            let hidden_state_keys = Arc::clone(&request.agent.hidden_state_keys);
            let (history, state) = (Arc::new(messages), state.map(Arc::new));
            let mut out = Sequencer::start(
                ids,
                ThreadAtStart { history, foreign: copy.foreign, state, hidden_state_keys, ..ThreadAtStart::default() },
            );
            out.sync_state(request.input.state.as_ref());
            if copy.differs {
                out.sync_messages(&copy.held);
            }
            (out, Ending::Success)
        }
    };
    report(gateway, request, &ending, &out, None);
    let feed = Feed::new(mint_id(), thread.uuid, None);
    feed.publish(&out.finish(ending, thread.machine.paused_by));
    Subscriber::new(&gateway.live, Arc::new(feed), request.dialect, Start::Beginning { with_ids: request.detached })
}

fn run_ids(request: &Request) -> RunIds {
    RunIds {
        thread: request.input.thread_id.clone(),
        run: request.input.run_id.clone(),
        request: request.request_id.clone(),
    }
}
