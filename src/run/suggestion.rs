//! CopilotKit's suggestions: a run on a throwaway thread, of which nothing is stored.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;

use serde_json::{Value, json};

use super::first_commit::RunStart;
use super::guard::RunGuard;
use super::{Request, Runner};
use crate::agui::{Content, InvalidInput, Message, Role, RunInput, SUGGEST_TOOL, mint_id};
use crate::store::Thread;
use crate::thread::{StateMachine, Turn};

/// Pages that do not use the route for suggestions send them as ordinary runs.
pub fn asks_for_suggestions(input: &RunInput) -> bool {
    let forced = input.forwarded_props.as_ref().and_then(|props| props.pointer("/toolChoice/function/name"));
    forced.is_some_and(|name| name == SUGGEST_TOOL) && input.tools.iter().any(|tool| tool.name == SUGGEST_TOOL)
}

pub(super) fn open_unstored(runner: &Arc<Runner>, request: &mut Request) -> Result<RunStart, InvalidInput> {
    let message = as_one_message(take(&mut request.input.messages))?;
    // Its own id, so that even with `pass_thread_ids` it can never be a thread that the upstream has.
    let mut thread = Thread::new(&mint_id(), &request.caller.owner, &request.agent.id);
    thread.machine = StateMachine::asking(&message);
    Ok(RunStart {
        ignores_a_change: false,
        guard: RunGuard::without_lease(Arc::clone(runner), thread, request.run_ids()),
        messages: vec![message],
        superseded: HashSet::new(),
        state: request.input.state.clone(),
        turn: Turn::default(),
        is_newly_adopted: false,
    })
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
