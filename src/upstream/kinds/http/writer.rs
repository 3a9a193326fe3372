//! Puts the text, reasoning and calls of a reply into messages.

use std::collections::HashMap;
use std::mem::{replace, take};

use crate::agui::{Content, Entity, Message, Role, Update, Violation, mint_id};
use crate::upstream::Sink;

/// About what a lane takes besides its name and text.
const LANE_SIZE: usize = 256;

pub struct Writer {
    lane: Lane,
    lane_name: String,
    other_lanes: HashMap<String, Lane>,
    /// The key of the reasoning message that is open.
    thought: Option<String>,
    remembers_text: bool,
}

/// The text that the service gives one name. A call splits it into messages.
struct Lane {
    message: String,
    earlier_messages: Vec<String>,
    has_call: bool,
    /// The text of all its messages, if that is remembered.
    said: String,
    /// Where in `said` the current message starts.
    start: usize,
}

impl Lane {
    fn new() -> Self {
        Self { message: mint_id(), earlier_messages: Vec::new(), has_call: false, said: String::new(), start: 0 }
    }
}

impl Writer {
    /// `remembers_text` is what [`Writer::restate`] needs.
    pub fn new(remembers_text: bool) -> Self {
        Self { lane: Lane::new(), lane_name: String::new(), other_lanes: HashMap::new(), thought: None, remembers_text }
    }

    pub fn message_key(&self) -> &str {
        &self.lane.message
    }

    /// Goes on with the lane of this name.
    pub fn switch_to(&mut self, name: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        if name == self.lane_name {
            return Ok(());
        }
        out.push(Update::TextEnd { key: &self.lane.message })?;
        let lane = self.other_lanes.remove(name).unwrap_or_else(|| {
            out.hold(name.len() + LANE_SIZE);
            Lane::new()
        });
        self.other_lanes.insert(replace(&mut self.lane_name, name.to_owned()), replace(&mut self.lane, lane));
        Ok(())
    }

    #[inline]
    pub fn say(&mut self, delta: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        if delta.is_empty() {
            return Ok(());
        }
        self.stop_thinking(out)?;
        self.leave_calls_behind();
        if self.remembers_text {
            self.lane.said.push_str(delta);
        }
        out.push(Update::Text { key: &self.lane.message, delta })
    }

    /// `whole` is all the text so far, or all since the last call. If it is neither, it replaces what has been said.
    pub fn restate(&mut self, whole: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        let Lane { said, start, has_call, .. } = &self.lane;
        if let Some(rest) = whole.strip_prefix(said.as_str()).or_else(|| whole.strip_prefix(&said[*start..])) {
            return self.say(rest, out);
        }
        if *has_call || whole.is_empty() {
            return self.say(whole, out);
        }
        out.hold(whole.len().saturating_sub(said.len()));
        for key in take(&mut self.lane.earlier_messages) {
            out.push(Update::Withdraw(Entity::Message(&key)))?;
        }
        whole.clone_into(&mut self.lane.said);
        self.lane.start = 0;
        let record = Message::new(&self.lane.message, Role::Assistant, Some(Content::Text(whole.to_owned())));
        out.push(Update::Rewrite(Box::new(record)))
    }

    /// Takes back all text, whichever message or lane has it, and says `whole` instead. Calls stay.
    pub fn replace_all(&mut self, whole: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        if !self.lane.has_call
            && self.lane.earlier_messages.is_empty()
            && self.other_lanes.is_empty()
            && !whole.is_empty()
        {
            return self.restate(whole, out);
        }
        let lanes = take(&mut self.other_lanes).into_values().chain([replace(&mut self.lane, Lane::new())]);
        for key in lanes.flat_map(|lane| lane.earlier_messages.into_iter().chain([lane.message])) {
            out.push(Update::TextEnd { key: &key })?;
            out.push(Update::Withdraw(Entity::Message(&key)))?;
        }
        self.say(whole, out)
    }

    #[inline]
    pub fn think(&mut self, delta: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        if delta.is_empty() {
            return Ok(());
        }
        out.push(Update::Reasoning { key: self.thought.get_or_insert_with(mint_id), delta })
    }

    pub fn call(&mut self, key: &str, name: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.stop_thinking(out)?;
        self.lane.has_call = true;
        out.push(Update::TextEnd { key: &self.lane.message })?;
        out.push(Update::ToolCall { key, name, parent: Some(&self.lane.message) })
    }

    /// Text that follows a call is a new message, so that it stands after the call's result.
    #[inline]
    fn leave_calls_behind(&mut self) {
        let lane = &mut self.lane;
        if take(&mut lane.has_call) {
            lane.earlier_messages.push(replace(&mut lane.message, mint_id()));
            lane.start = lane.said.len();
        }
    }

    #[inline]
    fn stop_thinking(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        match self.thought.take() {
            Some(key) => out.push(Update::ReasoningEnd { key: &key }),
            None => Ok(()),
        }
    }
}
