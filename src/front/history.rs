//! Run history, from the runs' records: a thread's for its owner, and everybody's for an operator.

use schemars::JsonSchema;
use serde::Serialize;

use super::context::Context;
use super::paging::{cursor, next_cursor, time_and_key};
use super::period::{Period, Time};
use super::reply::{self, Response};
use super::threads;
use super::usage::Usage;
use crate::agui::{Ending, InvalidInput, View, Warning};
use crate::config::Config;
use crate::memory::COPIES;
use crate::refusal::Refusal;
use crate::store::{self, RunOutcome, RunQuery, StoredRun};
use crate::thread::{CallOutcome, RunRecord, TimedCall, Totals, TurnRecord};

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Runs {
    runs: Vec<Run>,
    next_cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    id: String,
    agent_id: String,
    thread_id: String,
    caller: String,
    outcome: RunOutcome,
    /// Why it failed.
    reason: Option<&'static str>,
    started_at: Time,
    /// Unknown for a run that is under way or was lost.
    ended_at: Option<Time>,
    duration_ms: Option<i64>,
    request_id: String,
    trace_id: Option<String>,
    usage: Usage,
    warnings: Vec<Warning>,
    turns: Vec<Turn>,
    calls: Vec<Call>,
}

/// One exchange with the upstream.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Turn {
    number: u32,
    model: Option<String>,
    started_at: Option<Time>,
    ended_at: Option<Time>,
    usage: Usage,
}

/// A tool call, as it stood when the run ended.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Call {
    id: String,
    tool: String,
    /// Who runs it: `page`, `upstream`, `mcp`, `built_in` or `nobody`.
    executor: &'static str,
    /// Its MCP server.
    server: Option<String>,
    /// `null` while it waits.
    outcome: Option<CallOutcome>,
    started_at: Option<Time>,
    ended_at: Option<Time>,
}

pub async fn of_thread(context: &Context, id: &str) -> Result<Response, Refusal> {
    let thread = threads::own(context, id).await?;
    let view = context.config.view_of(&thread);
    // With its owner, in case the id has just gone to another's thread.
    let query = RunQuery { thread: Some(thread.id), caller: Some(thread.owner), ..RunQuery::default() };
    page(context, query, Some(&view)).await
}

pub async fn of_all(context: &Context, caller: Option<String>) -> Result<Response, Refusal> {
    let agents = context.query().get("agentId").map(|id| context.ids_of_agent(id));
    page(context, RunQuery { caller, agents, thread: context.query().get("threadId"), ..RunQuery::default() }, None)
        .await
}

async fn page(context: &Context, whose: RunQuery, view: Option<&View>) -> Result<Response, Refusal> {
    let query = context.query();
    let (period, limit) = (Period::of(query)?, query.limit(50, 200)?);
    let place = cursor(query, |text| time_and_key(text).and_then(|(time, thread)| Some((time, thread.parse().ok()?))))?;
    let slower_than = query.get("slowerThan").map(|text| humantime::parse_duration(&text.to_lowercase())).transpose();
    let slower_than = slower_than.map_err(|_| InvalidInput::new("slowerThan", "must be a time such as 500ms or 2s"))?;
    let wanted = RunQuery {
        outcome: query.choice("outcome", "success, interrupt, cancelled, error or running")?,
        rating: query.choice("rating", "up or down")?,
        from: period.first,
        least_duration: slower_than.map(|time| time.as_millis().try_into().unwrap_or(i64::MAX)),
        before: place.into_iter().chain([(period.end(), 0)]).min(),
        limit: limit + 1,
        ..whose
    };
    let mut found = context.store().in_turn(store::runs(&*context.gateway.store, wanted)).await?;
    context.memory.grow(found.iter().map(|run| run.record.len() * COPIES).sum()).await?;
    let next_cursor = next_cursor(&mut found, limit, |last| format!("{}_{}", last.place.0, last.place.1));
    let runs = found.into_iter().map(|stored| Run::of(stored, &context.config, view)).collect();
    Ok(reply::json(&Runs { runs, next_cursor }))
}

impl Run {
    /// Without a `view`, hidden calls are shown too.
    pub fn of(stored: StoredRun, config: &Config, view: Option<&View>) -> Self {
        let StoredRun { place: (started_at, _), thread, caller, mut agent, is_running, record, booked } = stored;
        config.follow_rename(&mut agent);
        let mut run: RunRecord = store::decode(&record).unwrap_or_else(RunRecord::damaged);
        // The estimate for a turn that has not been metered yet is only in the bill, as its last charge.
        let metered = run.turns().filter(|turn| !turn.used.is_zero()).count();
        if let Some(estimate) = booked.into_iter().nth(metered) {
            run.turn.used = Totals { runs: 0, estimated_runs: 0, ..estimate.used };
            run.turn.model = estimate.model;
        }
        let (outcome, reason) = match run.ending() {
            _ if is_running && !run.has_ended() => (RunOutcome::Running, None),
            Ending::Success | Ending::TokenLimit => (RunOutcome::Success, None),
            Ending::Interrupted(_) => (RunOutcome::Interrupt, None),
            Ending::Cancelled => (RunOutcome::Cancelled, None),
            Ending::Failed(reason) => (RunOutcome::Error, Some(reason.name())),
        };
        let mut used = Totals::default();
        run.turns().for_each(|turn| used.add(&turn.used));
        let is_shown = |call: &&TimedCall| view.is_none_or(|view| !call.is_hidden && !view.hides_tool(&call.tool));
        Self {
            agent_id: agent,
            thread_id: thread,
            caller,
            outcome,
            reason,
            started_at: started_at.into(),
            ended_at: run.duration_ms().map(|duration| started_at.saturating_add(duration).into()),
            duration_ms: run.duration_ms(),
            usage: used.into(),
            turns: run
                .turns()
                .filter(|turn| turn.times.start.is_some() || !turn.used.is_zero())
                .map(Turn::of)
                .collect(),
            calls: run.calls.iter().filter(is_shown).map(Call::of).collect(),
            id: run.id,
            request_id: run.request_id,
            trace_id: run.trace_id,
            warnings: run.warnings,
        }
    }
}

impl Turn {
    fn of(turn: &TurnRecord) -> Self {
        Self {
            number: turn.number,
            model: Some(turn.model.clone()).filter(|model| !model.is_empty()),
            started_at: turn.times.start.map(Time::from),
            ended_at: turn.times.end.map(Time::from),
            usage: turn.used.into(),
        }
    }
}

impl Call {
    fn of(call: &TimedCall) -> Self {
        Self {
            id: call.id.clone(),
            tool: call.tool.clone(),
            executor: call.executor.name(),
            server: call.executor.server().map(str::to_owned),
            outcome: call.outcome,
            started_at: call.times.start.map(Time::from),
            ended_at: call.times.end.map(Time::from),
        }
    }
}
