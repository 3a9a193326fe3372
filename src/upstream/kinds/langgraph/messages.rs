//! The `messages` of a run's input.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::checkpoint::{Checkpoint, Saved};
use super::input::to_langchain;
use super::wire::Author;
use crate::agui::{Message, Role};
use crate::upstream::Call;
use crate::upstream::kinds::graph;

/// The id that stands for every message in a removal.
const ALL: &str = "__remove_all__";

/// What turns the messages of `base` into the thread's, this run's input included. `shares_threads` says that others
/// may have used the server's thread before the gateway.
pub fn for_turn(call: &Call<'_>, base: &Checkpoint, shares_threads: bool) -> Vec<Value> {
    if !base.exists() {
        whole_history(call).collect()
    } else if call.rewound {
        rewound(call, base, shares_threads)
    } else if base.is_too_large {
        call.retried.iter().chain(call.input).filter_map(to_langchain).collect()
    } else {
        new_messages(call, base)
    }
}

fn remove(id: &str) -> Value {
    json!({"type": "remove", "id": id, "content": ""})
}

/// Removes the turns that have been set aside, and leaves the others as the server has them if they agree with ours.
fn rewound(call: &Call<'_>, base: &Checkpoint, shares_threads: bool) -> Vec<Value> {
    let known: HashSet<&str> = call.history.iter().map(|message| message.id.as_str()).collect();
    let first_known = base.messages.iter().position(|saved| known.contains(saved.id.as_str()));
    let older = if shares_threads { first_known.unwrap_or(0) } else { 0 };
    let is_input = |id: &str| call.input.iter().any(|message| message.id == id);
    let earlier: Vec<&Message> =
        call.history.iter().filter(|message| is_the_graphs(message) && !is_input(&message.id)).collect();

    let ours = &base.messages[older..];
    let earlier_turns = earlier.iter().filter(|message| message.role == Role::User).count();
    let mut turn_starts = (0..ours.len()).filter(|&at| ours[at].author == Author::Human);
    let cut = ours.iter().position(|saved| is_input(&saved.id)).or_else(|| turn_starts.nth(earlier_turns));
    let (staying, going) = ours.split_at(cut.unwrap_or(ours.len()));

    if base.is_too_large || !says_the_same(staying, &earlier) || going.iter().any(|saved| saved.id.is_empty()) {
        let mut older_messages = base.messages_as_input().unwrap_or_default();
        older_messages.truncate(older);
        return std::iter::once(remove(ALL)).chain(older_messages).chain(whole_history(call)).collect();
    }
    if going.is_empty() {
        return new_messages(call, base);
    }
    // A message that comes again under its id replaces the saved one.
    let removals = going.iter().filter(|saved| !is_input(&saved.id)).map(|saved| remove(&saved.id));
    removals.chain(call.input.iter().filter_map(to_langchain)).collect()
}

/// This goes by text, since a node may have rebuilt a reply under another id than it was streamed with.
fn says_the_same(saved: &[Saved], stored: &[&Message]) -> bool {
    let bare = |text: &str| text.split_whitespace().collect::<String>();
    let saved = saved.iter().filter(|saved| matches!(saved.author, Author::Human | Author::Ai));
    let stored = stored.iter().filter(|message| matches!(message.role, Role::User | Role::Assistant));
    let saved = saved.map(|saved| bare(&saved.text)).filter(|text| !text.is_empty());
    saved.eq(stored.map(|message| bare(&message.text())).filter(|text| !text.is_empty()))
}

/// A result for every call that the checkpoint leaves open, then the user messages that it lacks.
/// A message whose id it has would overwrite the saved one.
fn new_messages(call: &Call<'_>, checkpoint: &Checkpoint) -> Vec<Value> {
    let unsent = graph::unsent(call);
    let has_buried_calls = checkpoint.open_calls.iter().any(|open| open.is_buried);
    let rewritable = if has_buried_calls { checkpoint.messages_as_input() } else { None };
    let mut at_the_end = Vec::new();
    let mut in_between = Vec::new();
    for open in &checkpoint.open_calls {
        let result = unsent.iter().rfind(|message| message.tool_call_id.as_ref() == Some(&open.id));
        // Graphs act on a client's result when it is their last message, but CopilotKit's middleware drops it there.
        let can_go_last = !open.is_buried || (result.is_some() && !has_copilotkit_middleware(checkpoint));
        let Some(result) = result.map_or_else(|| to_langchain(&Message::not_run(&open.id)), |r| to_langchain(r)) else {
            continue;
        };
        if can_go_last || rewritable.is_none() {
            at_the_end.push(result);
        } else {
            in_between.push((open.at, result));
        }
    }
    graph::warn_of_stray_results(call, |id| checkpoint.open_calls.iter().any(|open| open.id == id));
    let saved: HashSet<&str> = checkpoint.messages.iter().map(|saved| saved.id.as_str()).collect();
    let said = unsent.iter().filter(|message| message.role == Role::User && !saved.contains(&*message.id));
    at_the_end.extend(said.filter_map(|message| to_langchain(message)));

    match rewritable {
        Some(saved) if !in_between.is_empty() => [with_results(saved, &in_between), at_the_end].concat(),
        _ => at_the_end,
    }
}

fn has_copilotkit_middleware(checkpoint: &Checkpoint) -> bool {
    checkpoint.values.get("copilotkit").is_some_and(|own| own.get("intercepted_tool_calls").is_some())
}

/// `saved` with each result behind the message at its position. Models refuse a result anywhere else, and the reducer
/// can put one there only by starting over.
fn with_results(saved: Vec<Value>, results: &[(usize, Value)]) -> Vec<Value> {
    let mut messages = vec![remove(ALL)];
    for (at, message) in saved.into_iter().enumerate() {
        messages.push(message);
        messages.extend(results.iter().filter(|(call_at, _)| *call_at == at).map(|(_, result)| result.clone()));
    }
    messages
}

fn whole_history(call: &Call<'_>) -> impl Iterator<Item = Value> {
    graph::paired(call.history, false)
        .into_iter()
        .filter(|message| is_the_graphs(message))
        .filter_map(|message| to_langchain(&message))
}

/// A subagent's messages are in no state but its own.
fn is_the_graphs(message: &Message) -> bool {
    message.subagent_run_id.is_none()
}
