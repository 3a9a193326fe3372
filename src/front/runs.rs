//! The run routes.

use std::sync::Arc;

use super::context::Context;
use super::reply::{self, Response};
use super::threads;
use crate::agui::{InvalidInput, RunInput, State, StatePlace};
use crate::config::{Agent, Busy};
use crate::engine::{self, Origin, RunContext};
use crate::live;
use crate::refusal::{Cause, Refusal};
use crate::store::decode;
use crate::thread::{Purpose, RunRecord};
use crate::toml_reader::Section;

/// How a route asks for a run.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// The run stops when the connection closes.
    Attached,
    Detached,
    /// Detached, and a change of the state runs the agent even with no new message.
    CopilotKit,
    Suggestion,
}

/// A caller who is over a limit is refused before the body is read. A request that may only reattach is let on.
pub fn check_limits(context: &Context, agent: &Agent) -> Result<(), Refusal> {
    let (None, Some(account)) = (context.header("last-event-id"), context.account(agent)) else { return Ok(()) };
    let gateway = &context.gateway;
    // It may be about to wait for a run that has the place.
    let may_wait = busy(context, agent)? != Busy::Reject;
    gateway
        .quotas
        .check(&account, || may_wait || gateway.live.runs.is_stopping_any_of(context.principal.name_for_limits()))
}

fn busy(context: &Context, agent: &Agent) -> Result<Busy, InvalidInput> {
    let Some(word) = context.query().get("busy") else { return Ok(agent.busy) };
    Section::word(&word).map_err(|_| InvalidInput::new("busy", "must be reject, queue or interrupt"))
}

pub async fn run(context: &mut Context, agent: Option<&str>) -> Result<Response, Refusal> {
    let agent = context.agent(agent)?;
    check_limits(context, &agent)?;
    let mode = if context.query().flag("detach")? { Mode::Detached } else { Mode::Attached };
    let mut input =
        RunInput::parse(context.run_body(StatePlace::Top).await?, context.contract, context.config.limits.input)?;
    // Clients send `{}` when they have no state, so by itself it changes nothing.
    if context.query().flag("clearState")? {
        input.state.get_or_insert_with(|| State::of(&serde_json::json!({})));
    }
    start(context, agent, input, mode).await
}

pub async fn start(context: &Context, agent: Arc<Agent>, input: RunInput, mode: Mode) -> Result<Response, Refusal> {
    if let Some(event_id) = context.header("last-event-id")
        && let Some(response) = Box::pin(reattach(context, &input, event_id)).await?
    {
        return Ok(response);
    }
    if !input.extra.is_empty() {
        tracing::debug!(
            request_id = context.request_id,
            count = input.extra.len(),
            "the request has members that AG-UI 1.1 does not define"
        );
    }
    if input.unknown_parts > 0 {
        let (request_id, count) = (context.request_id.as_str(), input.unknown_parts);
        tracing::warn!(request_id, count, "skipped a content part: its type is unknown");
    }
    let purpose = if mode == Mode::Suggestion { Purpose::Suggestion } else { engine::purpose_of(&agent, &input) };
    let (dialect, busy) = (context.dialect(Some(&agent), input.versioned), busy(context, &agent)?);
    let origin = Origin {
        principal: &context.principal,
        headers: Arc::clone(&context.headers),
        limited_as: context.is_limited().then(|| context.principal.name_for_limits().to_owned()),
        purpose,
        is_detached: matches!(mode, Mode::Detached | Mode::CopilotKit) && purpose == Purpose::Chat,
        asked_at: context.asked_at,
        request_id: context.request_id.clone(),
        span: context.gateway.tracer.start_run(&context.headers),
        memory: context.memory.clone(),
    };
    let mut run = Box::new(RunContext::new(&context.gateway.engine, Arc::clone(&context.config), agent, input, origin));
    run.busy = busy;
    run.is_a_branch = context.query().flag("branch")?;
    run.is_from_copilotkit = mode == Mode::CopilotKit;
    let (subscriber, headers) = engine::submit(run, dialect).await?;
    Ok(reply::events(Some(subscriber), headers))
}

/// A client whose connection broke sends the same request again, and says how far it had got.
async fn reattach(context: &Context, input: &RunInput, event_id: &str) -> Result<Option<Response>, Refusal> {
    let feed = live::feed_of(event_id);
    let Some(thread) = threads::stored(context, &input.thread_id).await? else {
        // To run it again would repeat its tools, and bring back what has been deleted.
        return feed.map_or(Ok(None), |_| Err(Cause::NotFound.because("the thread is gone")));
    };
    let is_of_event = |run: RunRecord| feed.is_some_and(|uuid| run.is_named(uuid));
    let is_repeated = thread.last_run.as_deref().is_some_and(|run| run.id == input.run_id)
        || live::queued_run_of(event_id).is_some_and(|run_id| run_id == input.run_id)
        || context
            .store()
            .run(&thread, &input.run_id)
            .await?
            .and_then(|run| decode(&run.record))
            .is_some_and(is_of_event);
    if !is_repeated {
        return Ok(None);
    }
    threads::watch(context, thread, input.versioned, None, None).await.map(Some)
}
