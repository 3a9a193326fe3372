//! A thread as the API shows it.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::agui::{Contract, Dialect, Ending, State};
use crate::front::context::Context;
use crate::front::period::Time;
use crate::refusal::Refusal;
use crate::thread::{Figures, Referral, Status, Thread, ThreadSummary};

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListedThread {
    id: String,
    name: Option<String>,
    /// The start of its first user message.
    preview: String,
    pub agent_id: String,
    status: Status,
    archived: bool,
    created_at: Time,
    updated_at: Time,
}

impl From<ThreadSummary> for ListedThread {
    fn from(thread: ThreadSummary) -> Self {
        let ThreadSummary { id, name, preview, agent, status, archived, created_at, updated_at, .. } = thread;
        let (created_at, updated_at) = (created_at.into(), updated_at.into());
        Self { id, name, preview, agent_id: agent, status, archived, created_at, updated_at }
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Thread")]
pub struct Details {
    #[serde(flatten)]
    listed: ListedThread,
    #[schemars(with = "Value")]
    state: State,
    /// The open ones, each an AG-UI `Interrupt`.
    interrupts: Vec<Value>,
    /// Calls that wait for the page's result.
    pending_tool_call_ids: Vec<String>,
    approvals: Vec<AwaitedApproval>,
    queued_run_ids: Vec<String>,
    last_run: Option<LastRun>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct AwaitedApproval {
    id: String,
    tool: String,
    tool_call_id: Option<String>,
    /// The permission that it takes to answer.
    approver: String,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct LastRun {
    id: String,
    request_id: String,
    figures: Option<Figures>,
    /// Absent until it has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finish_reason: Option<&'static str>,
}

impl Details {
    pub async fn of(context: &Context, thread: &Thread) -> Result<Self, Refusal> {
        let state = context.config.view_of(thread).state(context.store().state(thread).await?.as_ref());
        let (mut listed, mut queued_run_ids) = (ListedThread::from(thread.summary()), Vec::new());
        if thread.has_queue {
            queued_run_ids = context.store().in_turn(context.gateway.store.queued_ids(thread)).await?;
            // The last one has begun since the thread was read.
            if queued_run_ids.is_empty() {
                listed.status = Status::Running;
            }
        }
        Ok(Self {
            listed,
            state: state.unwrap_or_else(|| State::of(&json!({}))),
            interrupts: interrupts(thread),
            pending_tool_call_ids: thread.machine.calls.for_page().map(str::to_owned).collect(),
            approvals: thread.machine.referrals.open.iter().map(awaited).collect(),
            queued_run_ids,
            last_run: last_run(thread),
        })
    }
}

fn awaited(referral: &Referral) -> AwaitedApproval {
    let Referral { id, tool, call, permission, .. } = referral.clone();
    AwaitedApproval { id, tool, tool_call_id: call, approver: permission }
}

fn last_run(thread: &Thread) -> Option<LastRun> {
    let run = thread.last_run.as_deref()?;
    let mut shown =
        LastRun { id: run.id.clone(), request_id: run.request_id.clone(), figures: run.figures, ..LastRun::default() };
    // Until a run ends, it is on record as lost.
    if thread.unfinished_run().is_some() {
        return Some(shown);
    }
    let ending = run.ending();
    shown.outcome = Some(if thread.machine.is_paused() && ending.is_complete() { "interrupt" } else { ending.label() });
    match ending {
        Ending::Failed(reason) => (shown.reason, shown.message) = (Some(reason.name()), Some(reason.message())),
        Ending::TokenLimit => shown.finish_reason = Some("length"),
        _ => {}
    }
    Some(shown)
}

pub fn interrupts(thread: &Thread) -> Vec<Value> {
    let dialect = Dialect::new(Contract::V1, true);
    thread.machine.interrupts().iter().map(|interrupt| interrupt.to_wire(dialect, None)).collect()
}
