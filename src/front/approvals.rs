//! The approvers' routes. An approver sees the call, and nothing else of the thread.

use serde_json::{Value, json};

use super::context::Context;
use super::period::timestamp;
use super::reply::{self, Response};
use super::threads::cursor;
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

pub async fn list(context: &Context) -> Result<Response, Refusal> {
    let (query, principal) = (context.query(), &context.principal);
    let parse = |text: &str| text.split_once('_').and_then(|(time, id)| Some((time.parse().ok()?, id.to_owned())));
    let (limit, after) = (query.limit(50, 200)?, cursor(query, parse)?.unwrap_or((Millis::MIN, String::new())));
    let mut page = Vec::new();
    if principal.caller.is_signed_in() && !principal.permissions.is_empty() {
        let (caller, permissions) = (principal.caller.owner.clone(), principal.permissions.clone());
        let wanted = ApprovalQuery::Answerable { caller, permissions, after, limit: limit + 1 };
        page = context.store().in_turn(context.gateway.store.approvals(wanted)).await?;
    }
    context.memory.grow(page.iter().map(|approval| approval.request.len() * COPIES).sum()).await?;
    let has_more = page.len() > limit as usize;
    page.truncate(limit as usize);
    let next = page.last().filter(|_| has_more).map(|last| format!("{}_{}", last.requested_at, last.id));
    let approvals: Vec<Value> = page.iter().map(|approval| shown(&context.config, approval)).collect();
    Ok(reply::json(&json!({"approvals": approvals, "nextCursor": next})))
}

pub fn shown(config: &Config, approval: &StoredApproval) -> Value {
    let request: ApprovalRequest = decode(&approval.request).unwrap_or_default();
    let mut agent = approval.agent.clone();
    config.follow_rename(&mut agent);
    json!({
        "id": approval.id,
        "agentId": agent,
        "threadId": approval.thread,
        "caller": approval.owner,
        "tool": request.tool,
        "args": request.arguments,
        "editable": request.is_editable,
        "approver": approval.permission,
        "requestedAt": timestamp(approval.requested_at),
        "expiresAt": timestamp(approval.expires_at),
    })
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
    Ok(reply::json(&json!({"id": approval.id, "decision": decision})))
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
