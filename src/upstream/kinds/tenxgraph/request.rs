//! The body of `POST /v1/graph/stream`.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::thread::{Saved, Thread};
use super::{MAX_RECURSION_LIMIT, TenxGraph, is_private};
use crate::agui::{Answer, Content, Message, Part, Role, Source};
use crate::upstream::kinds::graph;
use crate::upstream::{Call, UpstreamError};

pub struct Plan {
    /// Results to save first, for calls that a run cannot answer because they are the server's own.
    pub not_run: Vec<Value>,
    pub body: Value,
}

/// What a run brings, and where it enters the graph if not where the last one left off.
#[derive(Default)]
struct Input {
    not_run: Vec<Value>,
    messages: Vec<Value>,
    resume: Option<Value>,
    entry: Option<&'static str>,
}

const START: &str = "__start__";
const END: &str = "__end__";

impl TenxGraph {
    pub(super) fn plan(&self, call: &Call<'_>, thread: &Thread) -> Result<Plan, UpstreamError> {
        let mut input = match (call.resume.first(), thread) {
            (Some(answer), _) => resume(answer, thread)?,
            (None, Thread::Missing) => restore(call),
            (None, Thread::Unreadable) => blind_turn(call),
            (None, Thread::Saved(saved)) => turn(call, saved),
        };
        if input.messages.is_empty() && input.resume.is_none() {
            input.messages.push(placeholder(call, thread));
        }

        let state = if matches!(thread, Thread::Missing) { call.state } else { call.client_state };
        let mut state =
            graph::changed_keys(state, thread.saved().map_or(&Map::new(), |saved| &saved.values), is_private);
        // The graph cannot lose a field, and checks each one's type.
        let removed = call.removed_keys.iter().filter_map(|key| thread.saved()?.values.get_key_value(key));
        let filled = removed.filter(|(key, held)| !is_private(key) && !graph::is_empty(held));
        state.extend(filled.map(|(key, held)| (key.clone(), graph::empty_like(held))));
        state.extend(input.entry.map(|node| ("current_node".to_owned(), node.into())));
        // The server goes on counting the steps of a run that did not complete.
        let spent = thread.saved().filter(|_| input.entry.is_some()).and_then(|saved| saved.execution.step);

        let mut body = json!({
            "messages": input.messages,
            "initial_state": state,
            "config": {
                "thread_id": call.thread,
                "run_id": call.run,
                "end_user": call.caller.user_id(),
                "ag_ui": {"context": call.context, "tools": call.tools, "forwarded_props": call.forwarded_props},
            },
            "recursion_limit": self.recursion_limit.saturating_add(spent.unwrap_or(0)).min(MAX_RECURSION_LIMIT),
            "response_granularity": self.granularity,
        });
        if let Some(answer) = input.resume {
            body["resume"] = answer;
        }
        Ok(Plan { not_run: input.not_run, body })
    }
}

/// The server's `resume` names no interrupt, so it would answer whichever is open.
fn resume(answer: &Answer, thread: &Thread) -> Result<Input, UpstreamError> {
    let is_open = match thread {
        Thread::Missing => false,
        Thread::Unreadable => true,
        Thread::Saved(saved) if graph::is_breakpoint(answer) => saved.execution.is_at_breakpoint(),
        Thread::Saved(_) => thread.open_interrupt().is_some_and(|open| open.id == answer.interrupt.id),
    };
    match (is_open, graph::is_breakpoint(answer)) {
        (false, _) => Err(graph::pause_lost()),
        (true, false) => Ok(Input { resume: Some(answer.payload.clone()), ..Input::default() }),
        // Left paused, the thread would let its next run through the breakpoint.
        (true, true) => Ok(Input { entry: (!graph::lets_pass(answer)).then_some(END), ..Input::default() }),
    }
}

/// The server takes no tool calls from outside, so only the text of a conversation can be put back.
fn restore(call: &Call<'_>) -> Input {
    let is_text = |message: &&Message| match message.role {
        Role::Assistant => !message.text().is_empty(),
        role => role == Role::User || role.instructs(),
    };
    Input { messages: call.history.iter().filter(is_text).map(to_wire).collect(), ..Input::default() }
}

fn blind_turn(call: &Call<'_>) -> Input {
    let only_results = !call.input.is_empty() && call.input.iter().all(|message| message.role == Role::Tool);
    let entry = (!only_results).then_some(START);
    Input { messages: call.input.iter().map(to_wire).collect(), entry, ..Input::default() }
}

fn turn(call: &Call<'_>, saved: &Saved) -> Input {
    let unsent = graph::unsent(call);
    let mut input = Input::default();
    for open in &saved.open_calls {
        match unsent.iter().rfind(|message| message.tool_call_id.as_ref() == Some(&open.id)) {
            Some(result) if saved.execution.awaits_client_tools() => input.messages.push(to_wire(result)),
            Some(result) => input.not_run.push(to_wire(result)),
            // The server only appends, and models refuse a result that is away from its call.
            None if open.is_buried => {}
            None => input.not_run.push(to_wire(&Message::not_run(&open.id))),
        }
    }
    graph::warn_of_stray_results(call, |id| saved.open_calls.iter().any(|open| open.id == id));
    let results = input.messages.len();
    let held: HashSet<&String> = saved.message_ids.iter().collect();
    let said = unsent.into_iter().filter(|message| message.role == Role::User && !held.contains(&message.id));
    input.messages.extend(said.map(to_wire));

    // Left alone, a run would start at the node where the last one failed or was cut off.
    let only_results = results > 0 && input.messages.len() == results;
    input.entry = (!only_results && saved.execution.status.as_deref() != Some("completed")).then_some(START);
    input
}

/// A run needs a message. The server drops one whose id it has, provided that it is not a user's.
fn placeholder(call: &Call<'_>, thread: &Thread) -> Value {
    let last_said = call.history.iter().rfind(|message| message.role == Role::User).map(|message| &message.id);
    let held = thread.saved().map_or(&[][..], |saved| &saved.message_ids);
    let content = json!([{"type": "text", "text": "Continue."}]);
    match last_said.filter(|id| held.is_empty() || held.contains(id)).or(held.last()) {
        Some(id) => json!({"message_id": id, "role": "assistant", "content": content}),
        // An empty run on a new thread. This one stays, and the graph should not take it for words of its own.
        None => json!({"role": "user", "content": content}),
    }
}

fn to_wire(message: &Message) -> Value {
    let content = match (&message.tool_call_id, &message.content) {
        (Some(call), _) => {
            let (text, failed) = (message.text(), message.error.is_some());
            let output = message.error.as_deref().filter(|_| text.is_empty()).unwrap_or(&text);
            let status = if failed { "failed" } else { "completed" };
            json!([{"type": "tool_result", "call_id": call, "output": output, "is_error": failed, "status": status}])
        }
        (None, Some(Content::Parts(parts))) => parts.iter().map(to_block).collect(),
        (None, _) => json!([{"type": "text", "text": message.text()}]),
    };
    let role = if message.role.instructs() { Role::System } else { message.role };
    json!({"message_id": message.id, "role": role, "content": content})
}

fn to_block(part: &Part) -> Value {
    let Some((kind, media)) = part.media() else { return json!({"type": "text", "text": part.text()}) };
    let (source, field) = match media.source {
        Source::Data { .. } => ("data", "data_base64"),
        Source::Url { .. } => ("url", "url"),
        Source::File { .. } => ("file_id", "file_id"),
    };
    let (mime_type, filename) = (media.source.mime_type(), media.filename());
    json!({"type": kind, "media": {"kind": source, field: media.source.value(), "mime_type": mime_type, "filename": filename}})
}
