//! The `messages` of the graph's state, which have the last word over what was streamed.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use serde_json::value::RawValue;

use super::replies::Replies;
use super::wire::{Author, Message, Meta};
use crate::agui::{self, Content, Role, ToolCall, Update, Violation};
use crate::upstream::Sink;
use crate::upstream::kinds::graph::lenient;

/// The keys of those of the run's messages and calls that are in some state.
type Keys = HashSet<String>;

#[derive(Default)]
pub struct Record {
    /// Digests of each message's content and calls, as the state last had them.
    digests: HashMap<String, [u64; 2]>,
    hasher: RandomState,
    /// `None` if the state has no messages, or some without an id: it cannot then say what is missing.
    in_state: Option<Keys>,
    /// By namespace: what is on its way to the state when the graph pauses. That is the state of each subgraph that
    /// has not ended, and what nodes have written in the step that is under way.
    on_its_way: HashMap<String, Keys>,
}

impl Record {
    /// The messages that the graph starts with.
    pub fn start(&mut self, messages: &RawValue, out: &mut Sink<'_>) {
        let (messages, all_have_ids) = identified(messages);
        for message in &messages {
            self.note(message, out);
        }
        // The JavaScript approval middleware edits calls in place, before this frame has been written.
        let last_reply = messages.iter().rfind(|message| message.author() == Author::Ai);
        if let Some([_, calls]) = last_reply.and_then(|reply| self.digests.get_mut(reply.id())) {
            *calls = 0;
        }
        self.in_state = all_have_ids.then(Keys::new);
    }

    /// The messages after a step. Whatever has changed is rewritten at once, so that it holds if the run then fails.
    pub fn follow(&mut self, messages: &RawValue, replies: &mut Replies, out: &mut Sink<'_>) -> Result<(), Violation> {
        let (messages, all_have_ids) = identified(messages);
        for message in &messages {
            replies.saved(message, out)?;
            let [content_changed, calls_changed] = self.note(message, out);
            if calls_changed {
                announce_added_calls(message, replies, out)?;
            }
            if content_changed || calls_changed {
                rewrite(message, content_changed, replies, out)?;
            }
        }
        self.in_state = all_have_ids.then(|| messages.iter().flat_map(|message| keys_of(message, replies)).collect());
        Ok(())
    }

    /// Messages that a node has written, or that a subgraph holds.
    pub fn expect(&mut self, namespace: &str, messages: &RawValue, replies: &Replies) {
        let keys = Message::list(messages).flat_map(|message| keys_of(&message, replies));
        self.on_its_way.entry(namespace.to_owned()).or_default().extend(keys);
    }

    /// A step of the graph has ended, with all its subgraphs.
    pub fn step_ended(&mut self) {
        self.on_its_way.clear();
    }

    /// Takes back what the run streamed and the state does not have, such as a router's or a subagent's model call.
    pub fn withdraw_the_rest(&self, replies: &Replies, out: &mut Sink<'_>) -> Result<(), Violation> {
        let Some(in_state) = &self.in_state else { return Ok(()) };
        replies.withdraw(|key| in_state.contains(key) || self.on_its_way.values().any(|keys| keys.contains(key)), out)
    }

    /// Says whether the message's content and its calls differ from when it was last seen.
    fn note(&mut self, message: &Message<'_>, out: &mut Sink<'_>) -> [bool; 2] {
        let now = [message.content, message.tool_calls].map(|raw| self.hasher.hash_one(raw.map(RawValue::get)));
        let Some(known) = self.digests.get_mut(message.id()) else {
            out.hold(message.id().len());
            self.digests.insert(message.id().to_owned(), now);
            return [true, true];
        };
        let before = std::mem::replace(known, now);
        [before[0] != now[0], before[1] != now[1]]
    }
}

/// The messages of a list that have an id, and whether that is all of its entries.
fn identified(list: &RawValue) -> (Vec<Message<'_>>, bool) {
    let entries = Message::entries(list);
    let messages = entries.iter().filter_map(|entry| lenient::<Message<'_>>(entry));
    let messages: Vec<Message<'_>> = messages.filter(|message| !message.id().is_empty()).collect();
    let is_all = messages.len() == entries.len();
    (messages, is_all)
}

fn keys_of(message: &Message<'_>, replies: &Replies) -> Vec<String> {
    let Some(draft) = replies.draft_of(message.id()) else { return Vec::new() };
    let mut keys = vec![draft.id.clone()];
    for call in message.calls() {
        match call.id.as_deref() {
            Some(id) if !id.is_empty() => keys.push(id.to_owned()),
            _ => keys.extend(draft.calls.iter().map(|(_, key)| key.clone())),
        }
    }
    keys
}

/// Middleware may add a call to a reply that has been saved already.
fn announce_added_calls(message: &Message<'_>, replies: &mut Replies, out: &mut Sink<'_>) -> Result<(), Violation> {
    let Some(draft) = replies.draft_of(message.id()).filter(|draft| draft.shows_calls) else { return Ok(()) };
    let parent = draft.id.clone();
    for call in message.calls().iter().filter(|call| call.id.is_some()) {
        replies.call(call, Some(&parent), &Meta::default(), out)?;
    }
    Ok(())
}

fn rewrite(message: &Message<'_>, with_content: bool, replies: &Replies, out: &mut Sink<'_>) -> Result<(), Violation> {
    let draft = replies.draft_of(message.id());
    let key = draft.map_or(message.id(), |draft| &draft.id);
    let mut record = match (message.author(), message.tool_call_id.as_deref()) {
        (Author::Human, _) => agui::Message::new(key, Role::User, Some(Content::Text(message.text()))),
        (Author::Ai, _) => agui::Message::new(key, Role::Assistant, Some(Content::Text(message.text()))),
        (Author::Tool, Some(call)) => agui::Message::tool_result(key, call, message.result()),
        _ => return Ok(()),
    };
    if !with_content || draft.is_some_and(|draft| !draft.shows_text) {
        record.content = None;
    }
    for call in message.calls() {
        record.tool_calls.extend(call.id.as_deref().map(|id| ToolCall::new(id, call.name(), &*call.arguments())));
    }
    out.push(Update::Rewrite(Box::new(record)))
}
