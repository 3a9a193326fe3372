//! Graphs that a tool invokes, as deepagents' `task` does. Their messages never reach the main graph's state.

use serde_json::Value;
use serde_json::value::RawValue;

use super::wire::{Author, Message};
use crate::agui::{Role, Subagent, SubagentEnd, ToolCall, Update, Violation};
use crate::upstream::Sink;

#[derive(Default)]
pub struct Subagents {
    /// The id of each that has not ended, and the call that started it, where that can be told.
    running: Vec<(String, Option<String>)>,
}

/// The id of the subagent that acts in a namespace: its part up to the innermost task of a tool node.
/// It is the same when a paused run goes on.
#[inline]
pub fn acting_in(namespace: &str) -> Option<&str> {
    let task = namespace.rfind("|tools:").map(|at| at + 1).or(namespace.starts_with("tools:").then_some(0))?;
    Some(&namespace[..namespace[task..].find('|').map_or(namespace.len(), |length| task + length)])
}

impl Subagents {
    /// Announces a subagent by the messages that it starts with.
    pub fn start(&mut self, id: &str, messages: &RawValue, out: &mut Sink<'_>) -> Result<(), Violation> {
        if self.running.iter().any(|(running, _)| running == id) {
            return Ok(());
        }
        let parent = id.rsplit_once('|').and_then(|(outer, _)| acting_in(outer));
        let task = Message::list(messages).find(|message| message.author() == Author::Human).map(|first| first.text());
        let call = self.starting_call(parent, task.as_deref(), out);
        let name = call.as_ref().map_or_else(|| "subagent".to_owned(), name_in);
        let call = call.map(|call| call.id);
        out.push(Update::SubagentStart(Subagent {
            id,
            name: &name,
            description: None,
            parent_subagent: parent,
            parent_call: call.as_deref(),
            parent_message: None,
        }))?;
        self.running.push((id.to_owned(), call));
        Ok(())
    }

    /// Ends the subagent of a call whose result has come.
    pub fn end_for(&mut self, call: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        let call = out.renamed_calls().get(call).map_or(call, String::as_str).to_owned();
        let mut ended = self.running.extract_if(.., |(_, own)| own.as_ref() == Some(&call));
        ended.try_for_each(|(id, _)| {
            out.push(Update::SubagentEnd { id: &id, end: SubagentEnd::Finished { result: None } })
        })
    }

    /// No frame names it. It is the parent's only open call, or the one that has the subagent's task as an argument.
    fn starting_call(&self, parent: Option<&str>, task: Option<&str>, out: &Sink<'_>) -> Option<ToolCall> {
        let transcript = out.transcript();
        let turn = transcript.all().rev().take_while(|message| message.role != Role::User);
        let calls = turn.filter(|message| message.subagent_run_id.as_deref() == parent).flat_map(|m| &m.tool_calls);
        let is_taken = |call: &ToolCall| self.running.iter().any(|(_, own)| own.as_ref() == Some(&call.id));
        let open: Vec<&ToolCall> = calls.filter(|call| !transcript.is_answered(&call.id) && !is_taken(call)).collect();
        let gives_the_task = |call: &&ToolCall| {
            arguments(call).as_object().is_some_and(|all| task.is_some_and(|task| all.values().any(|one| one == task)))
        };
        if let [only] = open[..] { Some(only.clone()) } else { open.into_iter().find(gives_the_task).cloned() }
    }
}

fn name_in(call: &ToolCall) -> String {
    arguments(call)["subagent_type"].as_str().unwrap_or(&call.function.name).to_owned()
}

fn arguments(call: &ToolCall) -> Value {
    serde_json::from_str(&call.function.arguments).unwrap_or_default()
}
