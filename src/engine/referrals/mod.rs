//! Calls that need an approver. A run refers one, `closing.rs` stores the decision, and a queued run carries that out.

mod closing;
mod own_calls;
mod pauses;

use serde_json::{Map, Value};

pub use self::closing::{close_approval, screen_ruling};
pub(super) use self::own_calls::{keep_decisions, refer_own_call};
pub(super) use self::pauses::{approver_of, refer_answers, refer_pause};
use super::claim::Notes;
use super::{RunContext, trail};
use crate::agui::{Message, json, mint_id};
use crate::clock;
use crate::lifecycle::announce;
use crate::policy::rules::Approver;
use crate::store::{NewApproval, encode};
use crate::thread::{ApprovalRequest, Referral, Referrals, Ruling, RunPlan, Subject, Thread};

/// The most that one thread may have waiting, and the most bytes of one call's arguments and of a page's other input.
const MAX_OPEN: usize = 64;
const MAX_SIZE: usize = 256 << 10;

/// A call, as it is put to an approver.
struct Asking<'a> {
    approver: &'a Approver,
    call: Option<&'a str>,
    tool: &'a str,
    arguments: Map<String, Value>,
    is_editable: bool,
    subject: Subject,
}

impl Asking<'_> {
    /// Returns the approval's id, or what the model is told if the call cannot be referred.
    fn refer(
        self,
        context: &RunContext,
        thread: &Thread,
        referrals: &mut Referrals,
        notes: &mut Notes,
    ) -> Result<String, &'static str> {
        let Self { approver, call, tool, arguments, is_editable, subject } = self;
        if referrals.open.len() >= MAX_OPEN {
            return Err("Too many calls wait for approval already, so the tool was not run.");
        }
        if json::size(&arguments) > MAX_SIZE {
            return Err("The arguments are too large to put to an approver, so the tool was not run.");
        }
        let (id, permission, run) = (mint_id(), &approver.permission, &context.input.run_id);
        let requested_at = clock::now();
        let expires_at = requested_at.saturating_add_unsigned(approver.expires_after.as_millis() as u64);
        let about = announce::Approval { id: &id, run, call, tool, permission };
        notes.events.push(trail::referral(context, about.details("requested")));
        notes.effects.hook_events.extend(about.requested(&context.config, thread, clock::timestamp(expires_at)));

        let is_of_pause = matches!(subject, Subject::Pause { .. });
        let mut sequel = context.as_recovery();
        // No page will be there to run a tool. A paused upstream is resumed as it was begun.
        if !is_of_pause {
            sequel.input.tools.clear();
        }
        if let Some(Value::Object(props)) = &mut sequel.input.forwarded_props {
            props.retain(|name, _| !["command", "a2uiAction"].contains(&name.as_str()));
        }
        if json::size(&sequel.input) > MAX_SIZE {
            sequel.input = Default::default();
        }
        let (call, tool) = (call.map(str::to_owned), tool.to_owned());
        let request = ApprovalRequest {
            run: run.clone(),
            call: call.clone(),
            tool: tool.clone(),
            arguments,
            is_editable,
            is_of_pause,
        };
        notes.effects.requested.push(NewApproval {
            id: id.clone(),
            permission: permission.clone(),
            requested_at,
            expires_at,
            request: encode(&request),
            sequel: encode(&sequel),
        });
        referrals.open.push(Referral {
            id: id.clone(),
            permission: permission.clone(),
            run: run.clone(),
            tool,
            call,
            subject,
        });
        Ok(id)
    }
}

/// Withdraws the requests whose calls the plan sets aside.
pub(super) fn withdraw_outdated(
    context: &RunContext,
    thread: &Thread,
    stored: &[Message],
    plan: &mut RunPlan,
    notes: &mut Notes,
) {
    for referral in plan.machine.referrals.take_outdated(&stored[..plan.keep]) {
        let about = announce::Approval::from(&referral);
        let word = Ruling::Withdrawn.word();
        notes.events.push(trail::referral(context, about.details(word)));
        notes.effects.hook_events.extend(about.decided(&context.config, thread, word));
        notes.effects.withdrawn.push(referral.id);
    }
}

/// Adds a decision to the plan of the run that carries it out. False if its request has been withdrawn meanwhile.
pub(super) fn carry_out(
    context: &RunContext,
    thread: &Thread,
    (approval, request, ruling): (&str, &ApprovalRequest, &Ruling),
    plan: &mut RunPlan,
    notes: &mut Notes,
) -> bool {
    let Some(referral) = plan.machine.referrals.take(approval) else { return false };
    let arguments = if let Ruling::Edited(edited) = ruling { edited } else { &request.arguments };
    match &referral.subject {
        Subject::OwnCall { executor, .. } => {
            own_calls::carry_out(context, &referral, executor, arguments, ruling, plan);
            true
        }
        Subject::Pause { .. } => {
            pauses::carry_out(context, thread, &referral, (request, arguments, ruling), plan, notes)
        }
    }
}
