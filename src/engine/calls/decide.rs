//! The one place where the agent's rules meet a call: it may run, waits for somebody, or gets its result at once.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{arguments_of, calls_where, give_result, list_tools};
use crate::agui::a2ui;
use crate::agui::{Ending, Interrupt, Sequencer, ToolCall};
use crate::engine::claim::Claim;
use crate::engine::output::Output;
use crate::engine::stops::{Abort, Stops};
use crate::engine::{RunContext, referrals, trail};
use crate::policy::approval;
use crate::policy::rules::{Action, Approver};
use crate::thread::{CallOutcome, CallRecord, CallStatus, Executor, Phase, Purpose, Wait};
use crate::tools::state::{StateWriter, is_state_tool};
use crate::tools::{AgentTools, Cards, ToolResult, ToolUser, Toolbox};

/// The most calls of one turn that the gateway carries out.
const MAX_CALLS: usize = 64;

const CANNOT_BE_HELD: &str = "The call needs approval, which a tool of the page cannot wait for, so it was not run.";

enum Verdict {
    Run,
    Ask(Box<Interrupt>),
    Refer(Approver, Map<String, Value>),
    Leave(Wait),
    Answer(ToolResult),
    WriteState(Map<String, Value>),
    /// The card is the answer, so the model need not go on.
    Drawn,
}

pub(in crate::engine) async fn decide(
    context: &RunContext,
    claim: &mut Claim,
    out: &mut Output,
    toolbox: &mut Option<Arc<Toolbox>>,
    stops: &mut Stops,
) -> Result<(), Abort> {
    // A call is judged by the list that the model was given, if this process gave it one.
    if toolbox.is_none() {
        list_tools(context, toolbox, stops).await?;
    }
    let toolbox = toolbox.as_deref();
    let is_due = |call: &CallRecord| {
        matches!(call.status, CallStatus::Proposed | CallStatus::Answered(_) | CallStatus::Declined(_))
    };
    for (nth, mut record) in calls_where(claim, is_due).into_iter().enumerate() {
        // The thread shows the call as it really runs.
        if let Some(edited) = record.approval.as_ref().and_then(|approval| approval.edited.clone()) {
            out.sequencer.edit_arguments(&record.id, Value::Object(edited).to_string());
        }
        let transcript = out.sequencer.transcript();
        let Some((call, _)) = transcript.call(&record.id).filter(|_| !transcript.is_answered(&record.id)) else {
            claim.thread.machine.calls.set_status(&record.id, CallStatus::Done(CallOutcome::Withdrawn));
            continue;
        };
        if record.status == CallStatus::Proposed {
            record.executor = executor_of(context, toolbox, &record, &call.function.name, &claim.run.phase);
        }
        let verdict = match record.executor {
            _ if let CallStatus::Declined(reason) = &record.status => {
                Verdict::Answer(ToolResult::declined(reason.as_deref()))
            }
            Executor::Upstream => Verdict::Leave(Wait::Upstream),
            Executor::Page | Executor::Nobody => judge_others(context, &record, call),
            _ if nth >= MAX_CALLS && record.status == CallStatus::Proposed => {
                Verdict::Answer(ToolResult::failed(format!("At most {MAX_CALLS} tools can be called at once.")))
            }
            Executor::Mcp { .. } | Executor::BuiltIn => judge_own(context, toolbox, &record, call),
        };
        record.tool.clone_from(&call.function.name);
        carry_out(context, claim, out, record, verdict);
    }
    Ok(())
}

fn executor_of(
    context: &RunContext,
    toolbox: Option<&Toolbox>,
    call: &CallRecord,
    name: &str,
    phase: &Phase,
) -> Executor {
    let agent = &context.agent;
    let pages_tools = if agent.allow_client_tools { &context.input.tools[..] } else { &[] };
    let is_offered = pages_tools.iter().chain(&agent.remote_tools).any(|tool| tool.name == name);
    let is_model = agent.upstream.adapter.model().is_some();
    let (is_paused, is_unfinished) = match phase {
        Phase::Answered { ending, is_unfinished, .. } => (matches!(ending, Ending::Interrupted(_)), *is_unfinished),
        Phase::Asking | Phase::Ended(_) => (false, false),
    };
    let own = toolbox.filter(|toolbox| toolbox.has(&agent.tools, name));
    if let Some(toolbox) = own.filter(|_| !is_paused) {
        let mcp = toolbox.named(name).map(|tool| (tool.server.name.clone(), tool.listed.name.clone()));
        mcp.map_or(Executor::BuiltIn, |(server, tool)| Executor::Mcp { server, tool })
    } else if agent.server_tools.iter().any(|tool| tool == name) || own.is_some() {
        Executor::Upstream
    } else if is_offered && !call.is_hidden {
        Executor::Page
    } else if !is_offered && (is_paused || is_unfinished || (call.is_hidden && !is_model)) {
        // An upstream that has not finished may yet run it.
        Executor::Upstream
    } else if call.is_hidden || (toolbox.is_some() && agent.tools.has_own()) {
        Executor::Nobody
    } else {
        // A browser runs any unanswered call that it has a handler for.
        Executor::Page
    }
}

fn judge_others(context: &RunContext, record: &CallRecord, call: &ToolCall) -> Verdict {
    let action = context.tool_user.as_ref().map_or(Action::Allow, |user| action_for(&context.agent.tools, user, call));
    if action == Action::Deny {
        Verdict::Answer(ToolResult::denied())
    } else if action == Action::Ask && record.executor == Executor::Page && context.purpose == Purpose::Chat {
        // A page runs a call as soon as it has it, so there is no holding one.
        context.hint("a rule asked about a page's own tool, which was denied", "action = \"allow\" in an earlier rule");
        Verdict::Answer(ToolResult { outcome: CallOutcome::Denied, ..ToolResult::failed(CANNOT_BE_HELD) })
    } else if record.executor == Executor::Page {
        Verdict::Leave(Wait::Page)
    } else {
        Verdict::Answer(ToolResult::failed("There is no such tool at present."))
    }
}

/// The call is the one in the store, whatever the page now says that it was.
fn judge_own(context: &RunContext, toolbox: Option<&Toolbox>, record: &CallRecord, call: &ToolCall) -> Verdict {
    let (tools, name) = (&context.agent.tools, &call.function.name);
    let mcp = match &record.executor {
        Executor::Mcp { server, tool } => toolbox.and_then(|toolbox| toolbox.of_server(server, tool)),
        _ => None,
    };
    let is_built_in = record.executor == Executor::BuiltIn && tools.is_built_in(name);
    let Some(user) = context.tool_user.as_ref().filter(|_| mcp.is_some() || is_built_in) else {
        return Verdict::Answer(ToolResult::unavailable());
    };
    let Some(arguments) = arguments_of(call) else {
        return Verdict::Answer(ToolResult::failed("The arguments are not a JSON object, so the tool was not run."));
    };
    let action = match mcp {
        Some(tool) => tool.decide(tools, &arguments, user),
        None => tools.rules.decide(std::slice::from_ref(name), Action::Allow, &arguments, &user.caller),
    };
    // No approval but that of the approver whom these very arguments call for will do.
    let approved_as = record.approval.as_ref().and_then(|approval| approval.permission.as_ref());
    let approver =
        tools.rules.approver(mcp.map_or(std::slice::from_ref(name), |tool| &tool.rule_names), &arguments, &user.caller);
    let approver = approver.filter(|approver| approved_as != Some(&approver.permission));
    let needs_approval = approver.is_some() || (action == Action::Ask && record.status == CallStatus::Proposed);
    if action == Action::Deny {
        Verdict::Answer(ToolResult::denied())
    } else if is_built_in && !is_state_tool(name) {
        // It has been drawn as it streamed, so there is nothing left to approve.
        let problem = a2ui::operations_for_call(&call.function.arguments, "").err();
        problem.map_or(Verdict::Drawn, |problem| Verdict::Answer(ToolResult::failed(problem)))
    } else if needs_approval && record.is_hidden {
        context.hint("a hidden tool needed approval, and was denied", "action = \"allow\" in its rule");
        Verdict::Answer(ToolResult::denied())
    } else if let Some(approver) = approver {
        Verdict::Refer(approver.clone(), arguments)
    } else if needs_approval {
        Verdict::Ask(Box::new(approval::interrupt(call, arguments)))
    } else if is_built_in {
        Verdict::WriteState(arguments)
    } else {
        Verdict::Run
    }
}

fn carry_out(context: &RunContext, claim: &mut Claim, out: &mut Output, mut record: CallRecord, verdict: Verdict) {
    let server = if let Executor::Mcp { server, .. } = &record.executor { Some(server.as_str()) } else { None };
    let mut result = None;
    match verdict {
        Verdict::Run => {
            claim.events.push(trail::tool_call(context, Some(&record.id), &record.tool, server, true));
            let replies = if let CallStatus::Answered(replies) = record.status { replies } else { Vec::new() };
            record.status = CallStatus::Allowed(replies);
        }
        Verdict::Ask(interrupt) => {
            record.status = CallStatus::Waiting(Wait::Approval(interrupt.id.clone()));
            claim.run.interrupts.push(*interrupt);
        }
        Verdict::Refer(approver, arguments) => {
            claim.run.note_result();
            result = Some(referrals::refer_own_call(context, claim, &record, arguments, &approver));
        }
        Verdict::Leave(wait) => record.status = CallStatus::Waiting(wait),
        Verdict::Answer(answer) => {
            if answer.outcome == CallOutcome::Denied {
                claim.events.push(trail::tool_call(context, Some(&record.id), &record.tool, None, false));
            }
            claim.run.note_result();
            result = Some(answer);
        }
        Verdict::WriteState(arguments) => {
            let hidden_keys = &context.agent.hidden_state_keys;
            let writer = StateWriter { out: &mut out.sequencer, hidden_keys, memory: &context.memory };
            claim.run.note_result();
            result = Some(writer.call(&record.tool, arguments));
        }
        Verdict::Drawn => result = Some(ToolResult::text(r#"{"status":"rendered"}"#)),
    }
    let id = record.id.clone();
    if let Some(stored) = claim.thread.machine.calls.get_mut(&id) {
        *stored = record;
    }
    if let Some(result) = result {
        give_result(context, claim, out, &id, &result);
    }
}

/// For a tool that is no MCP server's.
fn action_for(tools: &AgentTools, user: &ToolUser, call: &ToolCall) -> Action {
    tools.rules.decide_for_others(&call.function.name, &arguments_of(call).unwrap_or_default(), &user.caller)
}

/// `None` unless A2UI is on.
pub(in crate::engine) fn cards(context: &RunContext, out: &mut Sequencer) -> Option<Box<Cards>> {
    let user = context.tool_user.clone().filter(|_| context.agent.tools.a2ui)?;
    let agent = Arc::clone(&context.agent);
    let is_denied = Box::new(move |call: &ToolCall| action_for(&agent.tools, &user, call) == Action::Deny);
    Some(Box::new(Cards::new(a2ui::catalog_id(&context.input.context), is_denied, out)))
}
