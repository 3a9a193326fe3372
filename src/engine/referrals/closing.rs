//! Stores how a referral has ended, together with the run that is to carry that out.

use serde_json::Value;

use crate::agui::{InvalidInput, mint_id};
use crate::audit;
use crate::config::Config;
use crate::engine::Engine;
use crate::lifecycle::announce;
use crate::policy::guard::{Checks, Direction, OfTools, Subject};
use crate::refusal::Refusal;
use crate::store::{AuditEvent, Closing, Metered, QueuedRun, StoredApproval, decode, encode};
use crate::thread::{ApprovalRequest, QueuedRecord, Ruling, Work};

/// `by` is who acts. Returns false if the approval was closed already.
pub async fn close_approval(
    engine: &Engine,
    config: &Config,
    approval: &StoredApproval,
    ruling: Ruling,
    by: &str,
    request_id: &str,
) -> Result<bool, Refusal> {
    let Some(sequel) = engine.store.sequel_of(&approval.id).await? else { return Ok(false) };
    let Some(mut thread) = engine.store.thread(&approval.thread).await? else { return Ok(false) };
    config.follow_rename(&mut thread.agent);
    let (request, ruling) = match decode::<ApprovalRequest>(&approval.request) {
        Some(request) => (request, ruling),
        // Nobody can have seen what they would approve.
        None => (ApprovalRequest::default(), Ruling::Expired),
    };

    let (id, decision) = (approval.id.clone(), ruling.word());
    let ApprovalRequest { run, call, tool, .. } = &request;
    let about = announce::Approval { id: &id, run, call: call.as_deref(), tool, permission: &approval.permission };
    let event =
        AuditEvent { run: Some(run.clone()), ..audit::thread_event("approval", by, &thread, about.details(decision)) };
    let hook_events = about.decided(config, &thread, decision);

    let ends_pause = request.is_of_pause;
    let record = QueuedRecord {
        request_id: request_id.to_owned(),
        recovery: decode(&sequel).unwrap_or_default(),
        work: Work::Ruling { approval: id.clone(), request, ruling },
    };
    let run = QueuedRun { id: mint_id(), ends_pause, record: encode(&record) };
    let is_first =
        engine.store.close_approval(&thread, Closing { id, decision, run, audit: event.clone(), hook_events }).await?;
    if is_first {
        audit::log(&[event]);
        engine.has_runs_to_adopt.notify_one();
    }
    Ok(is_first)
}

/// An approver's arguments and reason reach the model, so they pass the guards as a user's would.
pub async fn screen_ruling(
    config: &Config,
    store: Metered<'_>,
    approval: &StoredApproval,
    ruling: &mut Ruling,
    (caller, request_id): (&str, &str),
) -> Result<(), Refusal> {
    let Some(agent) = config.agent(Some(&approval.agent)).filter(|agent| !agent.guards.is_empty()) else {
        return Ok(());
    };
    let (caller, request_id) = (caller.to_owned(), request_id.to_owned());
    let subject = Subject { caller, agent: agent.id.clone(), thread: approval.thread.clone(), request_id };
    let checks = Checks::new(&agent.guards, subject);
    let checked = match ruling {
        Ruling::Edited(arguments) => {
            let mut edited = OfTools(Value::Object(arguments.clone()));
            let checked = checks.check(Direction::Input, &mut edited, store).await;
            *arguments = edited.0.as_object().cloned().unwrap_or_default();
            checked
        }
        Ruling::Declined(reason) => checks.check(Direction::Input, reason, store).await,
        Ruling::Approved | Ruling::Expired | Ruling::Withdrawn => Ok(false),
    };
    checked.map(drop).map_err(|_| InvalidInput::new("", "was blocked by a content policy").into())
}
