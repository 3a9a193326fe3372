//! The approvers' routes. An approver sees the call, and nothing else of the thread.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use super::context::Context;
use super::paging::{cursor, next_cursor, time_and_key};
use super::period::Time;
use super::reply::{self, Response};
use crate::agui::approval::{Decision, Proposal};
use crate::agui::{InvalidInput, json};
use crate::clock::{self, Millis};
use crate::config::Config;
use crate::engine::{close_approval, screen_ruling};
use crate::memory::COPIES;
use crate::refusal::{Cause, Refusal};
use crate::store::{ApprovalQuery, StoredApproval, decode};
use crate::thread::{ApprovalRequest, Ruling};

const MAX_ANSWER: usize = 256 << 10;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Approvals {
    approvals: Vec<Approval>,
    next_cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    id: String,
    agent_id: String,
    thread_id: String,
    caller: String,
    tool: String,
    args: Map<String, Value>,
    /// Whether an answer may have `editedArgs`.
    editable: bool,
    /// The permission that it takes to answer.
    approver: String,
    requested_at: Time,
    expires_at: Time,
}

#[derive(Serialize, JsonSchema)]
pub struct Decided {
    id: String,
    decision: &'static str,
}

pub async fn list(context: &Context) -> Result<Response, Refusal> {
    let (query, principal) = (context.query(), &context.principal);
    let (limit, after) = (query.limit(50, 200)?, cursor(query, time_and_key)?.unwrap_or((Millis::MIN, String::new())));
    let mut page = Vec::new();
    if principal.caller.is_signed_in() && !principal.permissions.is_empty() {
        let (caller, permissions) = (principal.caller.owner.clone(), principal.permissions.clone());
        let wanted = ApprovalQuery::Answerable { caller, permissions, after, limit: limit + 1 };
        page = context.store().in_turn(context.gateway.store.approvals(wanted)).await?;
    }
    context.memory.grow(page.iter().map(|approval| approval.request.len() * COPIES).sum()).await?;
    let next_cursor = next_cursor(&mut page, limit, |last| format!("{}_{}", last.requested_at, last.id));
    let approvals = page.iter().map(|approval| shown(&context.config, approval)).collect();
    Ok(reply::json(&Approvals { approvals, next_cursor }))
}

pub fn shown(config: &Config, approval: &StoredApproval) -> Approval {
    let request: ApprovalRequest = decode(&approval.request).unwrap_or_default();
    let mut agent = approval.agent.clone();
    config.follow_rename(&mut agent);
    Approval {
        id: approval.id.clone(),
        agent_id: agent,
        thread_id: approval.thread.clone(),
        caller: approval.owner.clone(),
        tool: request.tool,
        args: request.arguments,
        editable: request.is_editable,
        approver: approval.permission.clone(),
        requested_at: approval.requested_at.into(),
        expires_at: approval.expires_at.into(),
    }
}

pub async fn answer(context: &mut Context, id: &str) -> Result<Response, Refusal> {
    let approval = find(context, id).await?;
    let caller = &context.principal.caller;
    if !caller.is_signed_in() || caller.owner == approval.owner {
        return Err(Cause::Forbidden.because("an approver must be signed in, and not be the thread's owner"));
    }
    context.principal.require(Some(&approval.permission))?;
    let body = context.json().await?;
    require_open(&approval)?;
    let mut ruling = read_answer(&body, decode(&approval.request).unwrap_or_default())?;
    let who = (context.principal.caller.owner.as_str(), context.request_id.as_str());
    screen_ruling(&context.config, context.store(), &approval, &mut ruling, who).await?;
    let decision = ruling.word();
    close(context, &approval, ruling).await?;
    Ok(reply::json(&Decided { id: approval.id, decision }))
}

pub async fn withdraw(context: &Context, id: &str) -> Result<Response, Refusal> {
    let approval = find(context, id).await?;
    if context.principal.caller.owner != approval.owner {
        return Err(Cause::Forbidden.because("only the thread's owner can withdraw a request for approval"));
    }
    require_open(&approval)?;
    close(context, &approval, Ruling::Withdrawn).await.map(|()| reply::no_content())
}

async fn find(context: &Context, id: &str) -> Result<StoredApproval, Refusal> {
    let mut found = context.store().in_turn(context.gateway.store.approvals(ApprovalQuery::Id(id.to_owned()))).await?;
    found.pop().ok_or_else(|| Cause::NotFound.because("there is no such approval"))
}

fn require_open(approval: &StoredApproval) -> Result<(), Refusal> {
    let has_expired = (approval.expires_at <= clock::now()).then(|| Ruling::Expired.word());
    match approval.decision.as_deref().or(has_expired) {
        Some(decision) => Err(Cause::AlreadyDecided.because(format!("the request is closed: {decision}"))),
        None => Ok(()),
    }
}

async fn close(context: &Context, approval: &StoredApproval, ruling: Ruling) -> Result<(), Refusal> {
    let (engine, by) = (&context.gateway.engine, &context.principal.caller.owner);
    match close_approval(engine, &context.config, approval, ruling, by, &context.request_id).await? {
        true => Ok(()),
        false => Err(Cause::AlreadyDecided.because("the request has just been closed by another answer")),
    }
}

/// With the reader of a user's answers, so a change that cannot be used never lets the original run.
fn read_answer(body: &Value, request: ApprovalRequest) -> Result<Ruling, InvalidInput> {
    if json::size(body) > MAX_ANSWER {
        return Err(InvalidInput::new("", format!("must be at most {MAX_ANSWER} bytes")));
    }
    let call = Proposal { tool: Some(request.tool), arguments: Some(request.arguments), ..Proposal::default() };
    match Decision::of(body, &call) {
        Some(Decision::Approve) => Ok(Ruling::Approved),
        Some(Decision::Decline(reason)) => Ok(Ruling::Declined(reason)),
        Some(Decision::Edit { tool: None, arguments }) if request.is_editable => Ok(Ruling::Edited(arguments)),
        Some(Decision::Edit { .. }) => {
            Err(InvalidInput::new("editedArgs", "cannot be used: this call takes only a yes or a no"))
        }
        Some(Decision::Respond(_)) | None => Err(InvalidInput::new(
            "approved",
            "must be true or false, with any other arguments as an object in editedArgs",
        )),
    }
}
