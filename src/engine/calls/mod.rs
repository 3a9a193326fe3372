//! A run's tool calls: who runs each, what the rules and the user say to it, and its result.

mod answers;
mod decide;
mod execute;

use std::pin::pin;
use std::sync::Arc;

use serde_json::{Map, Value};

pub(super) use self::answers::take_answers;
pub(super) use self::decide::{cards, decide};
pub(super) use self::execute::execute;
use super::RunContext;
use super::claim::Claim;
use super::output::Output;
use super::stops::{Abort, Stops};
use crate::agui::{Ending, Role, ToolCall, WarningCode};
use crate::thread::{CallRecord, CallStatus, Purpose};
use crate::tools::{ToolResult, Toolbox};

/// Once for each run, and again when a server says that its tools have changed.
pub(super) async fn list_tools(
    context: &RunContext,
    toolbox: &mut Option<Arc<Toolbox>>,
    stops: &mut Stops,
) -> Result<(), Abort> {
    let agent = &context.agent;
    let has_tools =
        context.purpose == Purpose::Chat || (context.purpose == Purpose::AppRequest && agent.tools.has_own());
    let Some(user) = context.tool_user.as_ref().filter(|_| has_tools) else { return Ok(()) };
    if toolbox.is_some() && !user.has_stale_tools() {
        return Ok(());
    }
    Box::pin(async {
        let taken = agent.declared_tool_names();
        let gathered = stops.or(pin!(Toolbox::gather(&agent.tools, user, &taken))).await?;
        for (server, cause) in &gathered.failures {
            context.warnings.add(WarningCode::ToolsUnavailable, None);
            tracing::warn!(request_id = context.request_id, server, cause, "an MCP server's tools are left out");
        }
        *toolbox = Some(Arc::new(gathered));
        Ok(())
    })
    .await
}

/// Ends the turn's output. If the turn did not complete, no call is left waiting for the gateway.
pub(super) fn seal(context: &RunContext, claim: &mut Claim, out: &mut Output, ending: Ending) -> Ending {
    if ending.is_complete() {
        return out.seal(ending);
    }
    // Sealing withdraws the run's calls that have no result, and one that may have run has to stay.
    for call in calls_where(claim, |call| call.status == CallStatus::Started) {
        give_result(context, claim, out, &call.id, &ToolResult::cancelled());
    }
    let ending = out.seal(ending);
    claim.observe_calls(&out.sequencer);
    for call in calls_where(claim, CallRecord::awaits_gateway) {
        let result = match &call.status {
            CallStatus::Declined(reason) => ToolResult::declined(reason.as_deref()),
            _ => ToolResult::not_run(),
        };
        give_result(context, claim, out, &call.id, &result);
    }
    ending
}

fn calls_where(claim: &Claim, is_wanted: impl Fn(&CallRecord) -> bool) -> Vec<CallRecord> {
    claim.thread.machine.calls.iter().filter(|call| is_wanted(call)).cloned().collect()
}

/// Every result of the gateway's goes through here, so a call's record and its message agree.
fn give_result(context: &RunContext, claim: &mut Claim, out: &mut Output, call_id: &str, result: &ToolResult) {
    let id = out.answer_call(call_id, result);
    claim.thread.machine.calls.set_status(call_id, CallStatus::Done(result.outcome));
    if context.agent.upstream.abilities.side_effects {
        claim.turn.owed_results.push(id);
    } else {
        keep_for_retry(claim, out, call_id);
    }
}

/// From here on a retry keeps the call, so the model never makes it anew for want of knowing about it.
fn keep_for_retry(claim: &mut Claim, out: &Output, call_id: &str) {
    let question = out.sequencer.transcript().all().rfind(|message| message.role == Role::User);
    claim.thread.machine.take_up_call(call_id, question.map(|message| message.id.as_str()));
}

/// The rules and the tool both read them through this, and so see the same.
pub(super) fn arguments_of(call: &ToolCall) -> Option<Map<String, Value>> {
    match call.function.arguments.trim() {
        "" | "null" => Some(Map::new()),
        text => serde_json::from_str(text).ok(),
    }
}
