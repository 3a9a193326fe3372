//! An upstream's pause that names a call. The gateway holds its answers until the approvers have decided.
//!
//! An interrupt that is all about approvers' calls is never put to the user. One that has other calls too is, and so
//! is one whose call needs an approver only after the user's edit. There the user's yes passes the call on.

use std::mem::take;
use std::slice;

use serde_json::{Map, Value, json};

use super::Asking;
use crate::agui::approval::{Decision, Proposal};
use crate::agui::{Answer, Message, ResumeEntry, Transcript};
use crate::engine::RunContext;
use crate::engine::approvals::{self, DENIED};
use crate::engine::claim::{Claim, Notes};
use crate::policy::rules::Approver;
use crate::thread::{ApprovalRequest, Referral, Referrals, Ruling, RunPlan, Subject, Thread};

/// For the interrupts that a turn has left open.
pub(in crate::engine) fn refer_pause(context: &RunContext, claim: &mut Claim, transcript: &Transcript) {
    for interrupt in claim.thread.machine.interrupts().to_vec().iter().filter(|interrupt| !interrupt.by_gateway) {
        let call = interrupt.tool_call_id.as_ref().and_then(|id| transcript.call(id)).map(|(call, _)| call);
        let asked = approvals::calls_named(context, interrupt, call);
        let mut yes = Answer::new(interrupt, &ResumeEntry::resolving(&interrupt.id, json!({"approved": true})));
        yes.decisions = vec![Decision::Approve; asked.len()];
        let (mut referrals, mut notes) = (claim.thread.machine.referrals.clone(), Notes::default());
        refer_calls(context, &claim.thread, &mut yes, &asked, &mut referrals, &mut notes);
        if notes.effects.requested.len() == asked.len() {
            claim.thread.machine.referrals = referrals;
            claim.thread.machine.hold(yes);
            claim.note(notes);
        }
    }
}

/// For the user's answers, which have been read.
pub(in crate::engine) fn refer_answers(
    context: &RunContext,
    thread: &Thread,
    history: &[Message],
    plan: &mut RunPlan,
    notes: &mut Notes,
) {
    let has_approvers = context.agent.tools.rules.has_approvers();
    for answer in plan.turn.answers.iter_mut().filter(|it| has_approvers && !it.interrupt.by_gateway && !it.cancelled) {
        let call = answer.interrupt.tool_call_id.as_ref().and_then(|id| approvals::call_in(history, id));
        let asked = approvals::calls_named(context, &answer.interrupt, call);
        if let ([lone], []) = (&asked[..], &answer.decisions[..]) {
            // Whatever is no clear no to a question could let its call run.
            let read = Decision::of(&answer.payload, lone).filter(|read| !matches!(read, Decision::Respond(_)));
            let mut as_approval = Answer { decisions: vec![read.unwrap_or(Decision::Approve)], ..answer.clone() };
            refer_calls(context, thread, &mut as_approval, &asked, &mut plan.machine.referrals, notes);
            *answer = Answer { decisions: Vec::new(), ..as_approval };
        } else {
            refer_calls(context, thread, answer, &asked, &mut plan.machine.referrals, notes);
        }
    }
    plan.machine.hold_or_release(&mut plan.turn);
}

/// Refers each call that `answer` would let run and that needs an approver. One that cannot be referred is declined.
fn refer_calls(
    context: &RunContext,
    thread: &Thread,
    answer: &mut Answer,
    asked: &[Proposal],
    referrals: &mut Referrals,
    notes: &mut Notes,
) {
    for (nth, proposal) in asked.iter().enumerate() {
        let (tool, arguments) = match answer.decisions.get(nth) {
            Some(Decision::Approve) => (proposal.tool.clone(), proposal.arguments.clone().unwrap_or_default()),
            Some(Decision::Edit { tool, arguments }) => (tool.clone().or(proposal.tool.clone()), arguments.clone()),
            Some(Decision::Decline(_) | Decision::Respond(_)) | None => continue,
        };
        let Some((tool, approver)) =
            tool.as_ref().and_then(|tool| Some((tool, approver_of(context, tool, &arguments)?)))
        else {
            continue;
        };
        let call = answer.interrupt.tool_call_id.as_deref().filter(|_| asked.len() == 1);
        let subject = Subject::Pause { interrupt: answer.interrupt.id.clone(), nth };
        let asking = Asking { approver, call, tool, arguments, is_editable: proposal.choices.edit, subject };
        if let Err(why_not) = asking.refer(context, thread, referrals, notes) {
            decline(context, answer, nth, why_not.to_owned());
        }
    }
}

/// The rules see the `arguments` that were approved, and may deny them or want another approver.
pub(super) fn carry_out(
    context: &RunContext,
    thread: &Thread,
    referral: &Referral,
    (request, arguments, ruling): (&ApprovalRequest, &Map<String, Value>, &Ruling),
    plan: &mut RunPlan,
    notes: &mut Notes,
) -> bool {
    let Subject::Pause { interrupt, nth } = &referral.subject else { return false };
    let referrals = &mut plan.machine.referrals;
    let mut held = take(&mut referrals.held);
    let Some(answer) = held.iter_mut().find(|answer| answer.interrupt.id == *interrupt) else { return false };
    let tool = &referral.tool;
    if let (Ruling::Edited(_), Some(decision)) = (ruling, answer.decisions.get_mut(*nth)) {
        let other_tool = if let Decision::Edit { tool, .. } = decision { tool.take() } else { None };
        *decision = Decision::Edit { tool: other_tool, arguments: arguments.clone() };
    }
    let mut refusal = ruling.refusal();
    if refusal.is_none() {
        if let Some(denial) = approvals::denial(context, &answer.interrupt, Some(tool), Some(arguments)) {
            notes.events.push(denial);
            refusal = Some(DENIED.to_owned());
        } else if let Some(approver) =
            approver_of(context, tool, arguments).filter(|it| it.permission != referral.permission)
        {
            let (call, subject, is_editable) =
                (referral.call.as_deref(), referral.subject.clone(), request.is_editable);
            let asking = Asking { approver, call, tool, arguments: arguments.clone(), is_editable, subject };
            refusal = asking.refer(context, thread, referrals, notes).err().map(str::to_owned);
        }
    }
    if let Some(refusal) = refusal {
        decline(context, answer, *nth, refusal);
    }
    referrals.held = held;
    plan.machine.hold_or_release(&mut plan.turn);
    true
}

/// The only no that an interrupt without terms is sure to take is to be cancelled.
fn decline(context: &RunContext, answer: &mut Answer, nth: usize, reason: String) {
    match answer.decisions.get_mut(nth) {
        Some(decision) if context.agent.upstream.adapter.approval_terms(&answer.interrupt).is_some() => {
            *decision = Decision::Decline(Some(reason));
        }
        _ => *answer = Answer::cancelling(&answer.interrupt),
    }
}

pub(in crate::engine) fn approver_of<'c>(
    context: &'c RunContext,
    tool: &String,
    arguments: &Map<String, Value>,
) -> Option<&'c Approver> {
    context.agent.tools.rules.approver(slice::from_ref(tool), arguments, &context.tool_user.as_ref()?.caller)
}
