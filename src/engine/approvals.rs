//! Every answer to an approval is read here, once, and put to the rules before anything is stored or sent.

use serde_json::{Map, Value, json};

use super::{RunContext, calls, referrals, trail};
use crate::agui::approval::{Decision, Proposal, Terms, unquoted};
use crate::agui::{Answer, Content, Interrupt, Message, Reason, ResumeEntry, ToolCall};
use crate::policy::approval;
use crate::policy::rules::Action;
use crate::store::AuditEvent;
use crate::thread::RunPlan;

pub(super) const DENIED: &str = "The call is not allowed.";
const CANNOT_BE_REFERRED: &str = "The call needs an approver, whom this agent cannot wait for, so it was not run.";
const NOT_EDITABLE: &str = "The user approved other arguments, with which this call cannot run.";

/// Gives the plan's answers their decisions, and returns their entries for the audit trail.
/// An error leaves the pause open. `history` is the thread's.
pub(super) fn read(context: &RunContext, plan: &mut RunPlan, history: &[Message]) -> Result<Vec<AuditEvent>, Reason> {
    let mut events = Vec::new();
    for answer in &mut plan.turn.answers {
        let interrupt = &answer.interrupt;
        let call = interrupt.tool_call_id.as_ref().and_then(|id| call_in(history, id));
        let terms = match interrupt.by_gateway {
            true => approval::terms(interrupt),
            false => context.agent.upstream.adapter.approval_terms(interrupt),
        };
        match terms {
            Some(terms) => read_approval(context, answer, terms, call, &mut events)?,
            None => read_question(context, answer, call, &mut events),
        }
    }
    if context.agent.upstream.abilities.approves_by_result {
        events.extend(plan.append.iter_mut().filter_map(|message| read_result(context, message, history)));
    }
    Ok(events)
}

/// The calls that an upstream's interrupt is about. There is at least one, which may have no name.
pub(super) fn calls_named(context: &RunContext, interrupt: &Interrupt, call: Option<&ToolCall>) -> Vec<Proposal> {
    let Some(mut terms) = context.agent.upstream.adapter.approval_terms(interrupt) else {
        return vec![call.map_or_else(|| proposal_in(interrupt), proposal_of)];
    };
    complete(&mut terms, call);
    terms.calls
}

/// LangChain's form of answer has one list with a decision for each call, and the gateway has an interrupt for each.
/// Returns entries that each have their own, or `None` if `resume` has no such list.
pub(super) fn spread_decisions(resume: &[ResumeEntry], open: &[Interrupt]) -> Option<Vec<ResumeEntry>> {
    let approvals: Vec<_> = open.iter().filter(|open| open.by_gateway && approval::terms(open).is_some()).collect();
    let is_for_all = |entry: &&ResumeEntry| {
        let payload = unquoted(&entry.payload);
        let count = payload.get("decisions").unwrap_or(&payload).as_array().map(Vec::len);
        approvals.len() > 1 && count == Some(approvals.len()) && approvals.iter().any(|it| it.id == entry.interrupt_id)
    };
    let first = resume.iter().find(is_for_all)?;
    let mut entries = resume.to_vec();
    for (nth, interrupt) in approvals.iter().enumerate() {
        let own = resume.iter().find(|entry| entry.interrupt_id == interrupt.id);
        let Some(source) = own.map_or(Some(first), |own| Some(own).filter(is_for_all)) else { continue };
        let mut payload = unquoted(&source.payload).into_owned();
        let list = if payload.is_array() { &mut payload } else { &mut payload["decisions"] };
        *list = json!([list[nth]]);
        entries.retain(|entry| entry.interrupt_id != interrupt.id);
        entries.push(ResumeEntry { interrupt_id: interrupt.id.clone(), payload, ..source.clone() });
    }
    Some(entries)
}

fn complete(terms: &mut Terms, call: Option<&ToolCall>) {
    if let ([lone], Some(stored)) = (&mut terms.calls[..], call.map(proposal_of)) {
        lone.tool = lone.tool.take().or(stored.tool);
        lone.arguments = lone.arguments.take().or(stored.arguments);
    }
}

fn read_approval(
    context: &RunContext,
    answer: &mut Answer,
    mut terms: Terms,
    call: Option<&ToolCall>,
    events: &mut Vec<AuditEvent>,
) -> Result<(), Reason> {
    complete(&mut terms, call);
    let mut decisions = match terms.read(answer) {
        Err(_) if answer.interrupt.by_gateway => vec![Decision::Decline(None)],
        read => read?,
    };
    for (asked, decision) in terms.calls.iter().zip(&mut decisions) {
        let (tool, arguments) = match &*decision {
            Decision::Edit { tool, arguments } => (tool.as_ref().or(asked.tool.as_ref()), Some(arguments)),
            _ => (asked.tool.as_ref(), asked.arguments.as_ref()),
        };
        let word = if answer.cancelled { "cancelled" } else { word_for(decision) };
        events.push(on_record(context, &answer.interrupt, tool, word));
        if decision.runs()
            && let Some(denial) = denial(context, &answer.interrupt, tool, arguments)
        {
            if !asked.choices.decline {
                return Err(Reason::UnsupportedAnswer);
            }
            events.push(denial);
            *decision = Decision::Decline(Some(DENIED.to_owned()));
        }
    }
    answer.decisions = decisions;
    Ok(())
}

/// The answer goes on untouched, unless it could let a call run that a rule denies.
fn read_question(context: &RunContext, answer: &mut Answer, call: Option<&ToolCall>, events: &mut Vec<AuditEvent>) {
    let asked = call.map_or_else(|| proposal_in(&answer.interrupt), proposal_of);
    let decision = Decision::of(&answer.payload, &asked);
    let word = match &decision {
        _ if answer.cancelled => "cancelled",
        // Nothing says that the asker takes edits.
        None | Some(Decision::Edit { .. }) => "answered",
        Some(decision) => word_for(decision),
    };
    events.push(on_record(context, &answer.interrupt, asked.tool.as_ref(), word));

    let edited = if let Some(Decision::Edit { arguments, .. }) = &decision { Some(arguments) } else { None };
    let mut could_run_with = [asked.arguments.as_ref()].into_iter().chain(edited.map(Some));
    if !answer.cancelled
        && let Some(denial) =
            could_run_with.find_map(|arguments| denial(context, &answer.interrupt, asked.tool.as_ref(), arguments))
    {
        events.push(denial);
        *answer = Answer::cancelling(&answer.interrupt);
    }
}

/// Agno raises no interrupt. It leaves the call open, and takes `{"accepted": ...}` as its result, with no edits.
fn read_result(context: &RunContext, result: &mut Message, history: &[Message]) -> Option<AuditEvent> {
    let call = call_in(history, result.tool_call_id.as_ref()?)?;
    let is_accepted = result.as_confirmation()?;
    let (payload, asked): (Value, _) = (serde_json::from_str(&result.text()).ok()?, proposal_of(call));
    let obstacle = if denial(context, &Interrupt::default(), asked.tool.as_ref(), asked.arguments.as_ref()).is_some() {
        Some(DENIED)
    } else {
        let arguments = asked.arguments.clone().unwrap_or_default();
        referrals::approver_of(context, &call.function.name, &arguments).map(|_| CANNOT_BE_REFERRED)
    };
    // Values that the tool has asked for are no approval, but they do let it run.
    if obstacle.is_none() && !payload["accepted"].is_boolean() {
        return None;
    }
    let is_approved = is_accepted && obstacle.is_none() && Decision::of(&payload, &asked) == Some(Decision::Approve);
    if is_accepted && !is_approved {
        let note = obstacle.unwrap_or(NOT_EDITABLE);
        result.content = Some(Content::Text(json!({"accepted": false, "note": note}).to_string()));
    }
    let word = if is_approved { "approved" } else { "declined" };
    Some(trail::approval(context, None, Some(&call.id), Some(&call.function.name), word))
}

/// The audit event, if the rules deny an upstream's call. The gateway's own calls meet them when they are due.
pub(super) fn denial(
    context: &RunContext,
    interrupt: &Interrupt,
    tool: Option<&String>,
    arguments: Option<&Map<String, Value>>,
) -> Option<AuditEvent> {
    let (tool, user) = tool.zip(context.tool_user.as_ref()).filter(|_| !interrupt.by_gateway)?;
    let (rules, none) = (&context.agent.tools.rules, Map::new());
    let action = rules.decide(std::slice::from_ref(tool), Action::Allow, arguments.unwrap_or(&none), &user.caller);
    (action == Action::Deny).then(|| trail::tool_call(context, interrupt.tool_call_id.as_deref(), tool, None, false))
}

fn on_record(context: &RunContext, interrupt: &Interrupt, tool: Option<&String>, word: &'static str) -> AuditEvent {
    trail::approval(context, Some(&interrupt.id), interrupt.tool_call_id.as_deref(), tool.map(String::as_str), word)
}

fn word_for(decision: &Decision) -> &'static str {
    match decision {
        Decision::Approve => "approved",
        Decision::Edit { .. } => "edited",
        Decision::Decline(_) => "declined",
        Decision::Respond(_) => "answered",
    }
}

pub(super) fn call_in<'h>(history: &'h [Message], id: &str) -> Option<&'h ToolCall> {
    history.iter().rev().flat_map(|message| &message.tool_calls).find(|call| call.id == id)
}

fn proposal_of(call: &ToolCall) -> Proposal {
    Proposal { tool: Some(call.function.name.clone()), arguments: calls::arguments_of(call), ..Proposal::default() }
}

/// Mastra, for one, describes the call in the interrupt and never streams it.
fn proposal_in(interrupt: &Interrupt) -> Proposal {
    let mut parts = interrupt.value.iter().chain(interrupt.metadata.values());
    let described = parts.find(|part| part["toolName"].is_string());
    described.map(|call| Proposal::new(&call["toolName"], &call["args"])).unwrap_or_default()
}
