//! CopilotKit's suggestions: a run on a throwaway thread, of which nothing is stored.

use std::mem::take;
use std::sync::Arc;

use serde_json::{Value, json};

use super::RunContext;
use super::claim::Claim;
use super::memory::reserve_to_start;
use super::opening::{Found, Opened, open};
use super::saved::Saved;
use super::screening::Screened;
use super::stored_answer::answer_from_store;
use crate::agui::{Content, InvalidInput, Message, Role, RunInput, SUGGEST_TOOL, WarningCode, mint_id};
use crate::live::Feed;
use crate::policy::quota::Permit;
use crate::refusal::Refusal;
use crate::store::Conversation;
use crate::thread::{Plan, RunRecord, StateMachine, Thread, TurnInput};

/// Pages that do not use the route for suggestions send them as ordinary runs.
pub(super) fn asks_for_suggestions(input: &RunInput) -> bool {
    let forced = input.forwarded_props.as_ref().and_then(|props| props.pointer("/toolChoice/function/name"));
    forced.is_some_and(|name| name == SUGGEST_TOOL) && input.tools.iter().any(|tool| tool.name == SUGGEST_TOOL)
}

/// An upstream that is not offered the tool would only act on the quoted conversation once more.
pub(super) fn can_be_made(context: &RunContext) -> bool {
    let (agent, names) = (&context.agent, [SUGGEST_TOOL.to_owned()]);
    let abilities = &agent.upstream.abilities;
    let is_denied = context.tool_user.as_ref().is_some_and(|user| agent.tools.rules.rules_out(&names, &user.caller));
    let is_offered = agent.allow_client_tools || agent.remote_tools.iter().any(|tool| tool.name == SUGGEST_TOOL);
    abilities.client_tools && !abilities.declares_client_tools && is_offered && !is_denied
}

/// A run that suggests nothing, and calls no upstream.
pub(super) fn none(mut context: Box<RunContext>) -> Arc<Feed> {
    context.warnings.add(WarningCode::ToolsIgnored, None);
    context.input.messages.clear();
    context.input.state = None;
    let thread = Thread::new(&context.input.thread_id, &context.principal.caller.owner, &context.agent.id);
    answer_from_store(&mut context, Conversation::of(thread), &Plan::NothingNew)
}

pub(super) async fn open_unstored(
    mut context: Box<RunContext>,
    screened: Screened,
    permit: Permit,
) -> Result<Box<Opened>, Refusal> {
    let message = as_one_message(take(&mut context.input.messages))?;
    let only_for_sending = reserve_to_start(&context, None, 0).await?;
    // Its own id, so that even with `pass_thread_ids` it can never be a thread that the upstream has.
    let mut thread = Thread::new(&mint_id(), &context.principal.caller.owner, &context.agent.id);
    thread.machine = StateMachine::asking(&message);
    thread.machine.keep_user(context.principal.caller.user_id());
    let (state, view) = (context.input.state.clone(), context.config.view_of(&thread));
    let run = RunRecord::new(&context.run_ids(), context.purpose);
    let claim = Claim::new(&context, thread, run, TurnInput::default(), Saved::default());
    let found = Found { messages: vec![message], state, view, screened, only_for_sending, ..Found::default() };
    Ok(open(context, claim, found, permit))
}

/// The page's instruction, after the conversation as quoted text: the page's copy is not the agent's own word.
fn as_one_message(mut messages: Vec<Message>) -> Result<Message, InvalidInput> {
    let Some(instruction) = messages.pop().filter(|last| last.role == Role::User) else {
        return Err(InvalidInput::new("messages", "must end with a user message that asks for suggestions"));
    };
    let quoted: Vec<String> = messages.iter().filter_map(quote).map(|line| line.to_string()).collect();
    let mut text = String::new();
    if !quoted.is_empty() {
        text += "The conversation so far, as the user's page reports it, one JSON object to a line:\n";
        text += &quoted.join("\n");
        text += "\n\n";
    }
    text += &instruction.text();
    let id = if instruction.id.is_empty() { mint_id() } else { instruction.id };
    Ok(Message::new(id, Role::User, Some(Content::Text(text))))
}

fn quote(message: &Message) -> Option<Value> {
    if !matches!(message.role, Role::User | Role::Assistant | Role::Tool) {
        return None;
    }
    let mut line = json!({"role": message.role, "text": message.text()});
    if !message.tool_calls.is_empty() {
        line["calls"] = message.tool_calls.iter().map(|call| json!(call.function)).collect();
    }
    Some(line)
}
