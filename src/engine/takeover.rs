//! A run that has no process goes on in this one, from its records.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use tokio::time::Instant;

use super::bill::assumed;
use super::claim::Claim;
use super::drive::drive;
use super::memory::reserve_to_start;
use super::opening::{Found, Opened, open};
use super::saved::Saved;
use super::{Engine, Origin, RunContext, media};
use crate::agui::{Ending, Reason, RunInput};
use crate::auth::{Caller, Principal};
use crate::clock::{self, Millis};
use crate::config::Config;
use crate::lifecycle::announce;
use crate::memory::{Reservation, off_worker_when_large};
use crate::policy::quota::Demand;
use crate::refusal::Refusal;
use crate::store::{self, Conversation, LEASE, Store, Write};
use crate::telemetry::Tracer;
use crate::thread::{Purpose, Recovery, RunRecord, SideInput, Thread};

/// A run that has outlived so many crashes may well be their cause.
const MAX_CRASHES: u32 = 5;

/// However late, an upstream's run gets this long to hand in an answer that it has finished.
const LEAST_TIME_LEFT: Duration = Duration::from_secs(10);

/// Returns once the thread's run goes on, here or in a process that was quicker, or has been given up.
pub async fn take_over(
    engine: &Arc<Engine>,
    config: Arc<Config>,
    tracer: &Tracer,
    thread: Thread,
) -> Result<(), Refusal> {
    let ends_at = thread.updated_at.saturating_add_unsigned(config.limits.run_duration.as_millis() as u64);
    let Some((context, may_go_on)) = context_of(engine, Arc::clone(&config), tracer, &thread) else {
        tracing::warn!(thread = thread.id, agent = thread.agent, "a run is lost: its agent is no longer configured");
        return Ok(give_up(&*engine.store, &config, thread).await?);
    };
    let memory = context.memory.clone();
    let claimed = off_worker_when_large(memory.clone(), Box::pin(claim(context, thread.clone(), may_go_on))).await;
    if claimed.is_err() && clock::now() > ends_at {
        give_up(&*engine.store, &config, thread).await?;
    }
    if let Some(run) = claimed? {
        engine.live.runs.tasks.spawn(off_worker_when_large(memory, Box::pin(drive(run))));
    }
    Ok(())
}

/// Ends the record of a run that has lost its process and is not to be taken over, so that web hooks hear of it.
pub async fn report_cut_off(store: &dyn Store, config: &Config, thread_id: &str) -> store::Result<()> {
    if let (Some(cluster), Some(thread)) = (store.cluster(), store.thread(thread_id).await?) {
        cluster.revoke(&thread, LEASE).await?;
    }
    let is_cut_off = |thread: &Thread| {
        thread.unfinished_run().is_none() && thread.last_run.as_deref().is_some_and(|run| !run.has_ended())
    };
    match store.thread(thread_id).await?.filter(is_cut_off) {
        Some(thread) => give_up(store, config, thread).await,
        None => Ok(()),
    }
}

async fn give_up(store: &dyn Store, config: &Config, mut thread: Thread) -> store::Result<()> {
    let Some(mut run) = thread.last_run.take() else { return Ok(()) };
    run.end(&Ending::Failed(Reason::Lost));
    let mut write = Write::of_run(&thread, &run);
    write.effects.hook_events = announce::run_ended(config, &thread, &run);
    store.begin(write, None).await.map(drop)
}

/// Also says whether the run is one that may be started now.
fn context_of(
    engine: &Arc<Engine>,
    config: Arc<Config>,
    tracer: &Tracer,
    thread: &Thread,
) -> Option<(Box<RunContext>, bool)> {
    let run = thread.last_run.as_deref()?;
    let (recovery, run_id, request_id) = (*run.recovery.clone()?, run.id.clone(), run.request_id.clone());
    let context =
        context_for(engine, config, tracer, thread, Absent { recovery, run_id, request_id, asked_at: run.started_at })?;
    let agent = &context.agent;
    let recovers = if run.queued.is_some() { agent.recovers_queued } else { agent.recover };
    let may_go_on = recovers && context.principal.has(agent.permission.as_deref());
    Some((context, may_go_on))
}

/// What is stored of a request that is no longer at hand.
pub(super) struct Absent {
    pub(super) recovery: Recovery,
    pub(super) run_id: String,
    pub(super) request_id: String,
    pub(super) asked_at: Millis,
}

/// For a detached run as the thread's owner. `None` if its agent is no longer configured.
pub(super) fn context_for(
    engine: &Arc<Engine>,
    config: Arc<Config>,
    tracer: &Tracer,
    thread: &Thread,
    Absent { recovery, run_id, request_id, asked_at }: Absent,
) -> Option<Box<RunContext>> {
    let agent = Arc::clone(config.agent(Some(&thread.agent))?);
    let Recovery { permissions, limited_as, input, .. } = recovery;
    let principal = Principal::new(Caller::of_thread(thread), permissions);
    // A visitor's thread may have been claimed since.
    let limited_as = limited_as.map(|name| if principal.caller.is_signed_in() { thread.owner.clone() } else { name });

    let SideInput { tools, context, forwarded_props, extra } = input;
    let input = RunInput {
        thread_id: thread.id.clone(),
        run_id,
        tools,
        context,
        forwarded_props,
        extra,
        ..RunInput::default()
    };
    let (memory_name, headers) = (limited_as.as_deref().unwrap_or(&thread.owner), Arc::new(HeaderMap::new()));
    let origin = Origin {
        memory: Reservation::new(&engine.memory, config.limits.memory, memory_name.into()),
        span: tracer.start_run(&headers),
        principal: &principal,
        headers,
        limited_as,
        purpose: Purpose::Chat,
        is_detached: true,
        request_id,
        asked_at,
    };
    Some(Box::new(RunContext::new(engine, config, agent, input, origin)))
}

/// `None` if the thread is no longer as it was `seen`.
async fn claim(mut context: Box<RunContext>, seen: Thread, may_go_on: bool) -> Result<Option<Box<Opened>>, Refusal> {
    let engine = Arc::clone(&context.engine);
    let stored = context.store().conversation(&seen.id, "", &[]).await?;
    let is_unchanged = |now: &Conversation| now.thread.uuid == seen.uuid && now.thread.version == seen.version;
    let Some(Conversation { mut thread, state, mut messages, .. }) = stored.filter(is_unchanged) else {
        return Ok(None);
    };
    let Some(mut run) = thread.last_run.take() else { return Ok(None) };
    let Some((had_state, whole_messages)) = run.recovery.as_ref().map(|it| (it.had_state, it.whole_messages)) else {
        return Ok(None);
    };
    let limits = &context.config.limits;
    let permit = engine
        .quotas
        .readmit(limits.total_runs, context.account.as_ref(), Demand::new(&context.agent.id, 0), &engine.store)
        .await?;
    let was_cancelled = match engine.store.cluster() {
        Some(cluster) => cluster.is_stopping(&run.uuid).await?,
        None => false,
    };
    let view = context.config.view_of(&thread);
    context.input.state = view.state(state.as_ref().filter(|_| had_state));
    let uploads = media::inlined_size(&context, messages.iter()).await?;
    let only_for_sending = reserve_to_start(&context, state.as_ref(), uploads).await?;

    let mut saved = Saved::new(state.clone(), thread.machine.calls.clone());
    let mut unfinished = messages.split_off(whole_messages.min(messages.len()));
    let rejoins = context.agent.upstream.abilities.rejoins;
    if !rejoins && run.turn.used.is_zero() && run.recovery.as_ref().is_some_and(|it| !it.is_handed_over) {
        run.turn.used = assumed(&context, (&run, &thread.machine.calls), messages.iter(), state.as_ref());
        run.turn.model = context.agent.upstream.adapter.model().map(|model| model.name.clone()).unwrap_or_default();
    }
    let results = thread.machine.calls.close_cut_off(&messages, |_| true);
    let removed = if results.is_empty() { Vec::new() } else { std::mem::take(&mut unfinished) };
    saved.inherit(unfinished);
    let append = results.iter().map(Into::into).collect();
    messages.extend(results);
    run.take_over(rejoins, messages.len());

    let answered: HashSet<&str> = messages.iter().filter_map(|message| message.tool_call_id.as_deref()).collect();
    let turn = thread.machine.plain_turn(|call| answered.contains(call));
    let mut claim = Claim::new(&context, thread, *run, turn, saved);
    let write =
        Write { append, remove: removed.into_iter().map(|message| message.id).collect(), ..claim.first_write() };
    if !claim.take_thread(&context, write, None).await? {
        return Ok(None);
    }
    tracing::info!(request_id = context.request_id, thread = claim.thread.id, "taking over a run");

    let age = Duration::from_millis(clock::now().saturating_sub(claim.thread.updated_at).max(0).unsigned_abs());
    context.received = context.received.checked_sub(age).unwrap_or(context.received);
    let time_left = context.config.limits.run_duration.saturating_sub(age);
    let stop = match was_cancelled {
        true => Some(Ending::Cancelled),
        false => reason_to_stop(&context, &claim.run, may_go_on, time_left).map(Ending::Failed),
    };
    let mut opened =
        open(context, claim, Found { messages, state, view, only_for_sending, ..Found::default() }, permit);
    opened.limits.ends_at = Instant::now() + time_left.max(LEAST_TIME_LEFT);
    opened.log.upstream_time = age;
    // A run that is to stop is rejoined all the same, so that the upstream's is cancelled.
    if let Some(ending) = stop {
        opened.out.feed.stop(ending);
    }
    Ok(Some(opened))
}

fn reason_to_stop(context: &RunContext, run: &RunRecord, may_go_on: bool, time_left: Duration) -> Option<Reason> {
    if !may_go_on || run.recovery.as_ref().is_some_and(|recovery| recovery.crashes > MAX_CRASHES) {
        return Some(Reason::Lost);
    }
    (time_left.is_zero() && !context.agent.upstream.abilities.rejoins).then_some(Reason::RunTooLong)
}
