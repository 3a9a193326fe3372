//! An MCP App's request. It is no run of the thread's, so the thread's status, last run, input and pause stay.

use std::pin::pin;

use parking_lot::Mutex;
use serde_json::Value;

use super::claim::Claim;
use super::memory::reserve_to_start;
use super::opening::Found;
use super::output::Output;
use super::saved::Saved;
use super::stops::{Abort, Stops};
use super::{RunContext, media, screening, state, trail};
use crate::agui::{Ending, Update};
use crate::policy::guard::OfTools;
use crate::refusal::Refusal;
use crate::store::{Conversation, Write};
use crate::thread::{CallOutcome, CallStatus, Calls, Phase, RunRecord, TurnInput};
use crate::tools::apps::{FrameRequest, PROXIED_REQUEST};
use crate::tools::{McpTool, Toolbox};

/// `None` if another request changed the thread first.
pub(super) async fn claim(context: &RunContext, stored: Conversation) -> Result<Option<(Box<Claim>, Found)>, Refusal> {
    let state = state::merged(context, &stored, stored.messages.len());
    let Conversation { mut thread, state: stored_state, messages, superseded, .. } = stored;
    let (agent, view) = (&context.agent, context.config.view_of(&thread));
    let saved = Saved::new(stored_state, thread.machine.calls.clone());
    let uploads = media::inlined_size(context, messages.iter()).await?;
    let only_for_sending = reserve_to_start(context, state.as_ref(), uploads).await?;

    // The gateway stores nothing of its own answer. An upstream may have its agent answer, and what that says is kept.
    let is_for_upstream = !agent.tools.has_own();
    let calls = &mut thread.machine.calls;
    if is_for_upstream {
        calls.close(|call| (call.status == CallStatus::Proposed).then_some(CallOutcome::Withdrawn));
    } else {
        *calls = Calls::default();
    }
    let run = RunRecord::new(&context.run_ids(), context.purpose);
    let mut claim = Claim::new(context, thread, run, TurnInput::aside(), saved);
    if is_for_upstream {
        let write = Write { asked_at: Some(context.asked_at), ..claim.first_write() };
        let max_concurrent = context.account.as_ref().and_then(|account| account.allowance.concurrent_runs);
        if !claim.take_thread(context, write, max_concurrent).await? {
            return Ok(None);
        }
    }
    Ok(Some((claim, Found { messages, superseded, state, view, only_for_sending, ..Found::default() })))
}

/// From the gateway's own MCP servers.
pub(super) async fn answer(
    context: &RunContext,
    claim: &mut Claim,
    out: &mut Output,
    toolbox: &Toolbox,
    stops: &mut Stops,
) -> Result<(), Abort> {
    if let (Some(user), Some(request)) = (&context.tool_user, context.input.prop(PROXIED_REQUEST)) {
        let events = Mutex::new(&mut claim.events);
        let on_call = &|tool: &McpTool, is_allowed| {
            events.lock().push(trail::tool_call(context, None, &tool.name, Some(&tool.server.name), is_allowed));
        };
        let frame = FrameRequest { agent: &context.agent.tools, toolbox, user, request, on_call };
        let mut result: OfTools<Value> = OfTools(stops.or(pin!(frame.answer())).await?);
        // A resource is the app's own code.
        if request["method"] != "resources/read" {
            screening::screen_output(context, &mut result, stops).await?;
        }
        out.sequencer.push(Update::Result(result.0))?;
    }
    claim.run.phase = Phase::Answered { ending: Ending::Success, is_unfinished: false, has_results: false };
    Ok(())
}
