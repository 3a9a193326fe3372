//! The output of one model call, from its first token until it is seen in the graph's state.

use super::wire::{Message, Meta, Piece};
use crate::agui::{Entity, Update, Violation};
use crate::upstream::Sink;

pub struct Draft {
    /// Its key. That is `streamed_as`, unless an attempt that was taken back has used it.
    pub id: String,
    pub streamed_as: String,
    pub is_a_subagents: bool,
    reasoning_id: String,
    is_reasoning: bool,
    pub shows_text: bool,
    pub shows_calls: bool,
    pub text: String,
    /// The index and key of each call.
    pub calls: Vec<(Option<u64>, String)>,
}

impl Draft {
    pub fn new(id: String, streamed_as: &str, meta: &Meta<'_>, is_a_subagents: bool) -> Self {
        Self {
            reasoning_id: format!("{id}-reasoning"),
            id,
            streamed_as: streamed_as.to_owned(),
            is_a_subagents,
            is_reasoning: false,
            shows_text: meta.shows_text(),
            shows_calls: meta.shows_calls(),
            text: String::new(),
            calls: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.calls.is_empty()
    }

    pub fn write(&mut self, message: &Message<'_>, meta: &Meta<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        if let Some(usage) = message.usage(meta) {
            out.push(Update::Usage(usage))?;
        }
        if !self.shows_text {
            return Ok(());
        }
        message.pieces().try_for_each(|piece| match piece {
            Piece::Text(text) => self.say(&text, out),
            Piece::Reasoning(delta) => {
                self.is_reasoning = true;
                out.push(Update::Reasoning { key: &self.reasoning_id, delta: &delta })
            }
        })
    }

    pub fn say(&mut self, delta: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        if !delta.is_empty() {
            self.end_reasoning(out)?;
            self.text.push_str(delta);
        }
        out.push(Update::Text { key: &self.id, delta })
    }

    pub fn end_reasoning(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        if std::mem::take(&mut self.is_reasoning) {
            out.push(Update::ReasoningEnd { key: &self.reasoning_id })
        } else {
            Ok(())
        }
    }

    pub fn take_back(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.close(out)?;
        out.push(Update::Withdraw(Entity::Reasoning(&self.reasoning_id)))?;
        out.push(Update::Withdraw(Entity::Message(&self.id)))?;
        self.calls.iter().try_for_each(|(_, key)| out.push(Update::Withdraw(Entity::ToolCall(key))))
    }

    pub fn close(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.end_reasoning(out)?;
        out.push(Update::TextEnd { key: &self.id })?;
        self.calls.iter().try_for_each(|(_, key)| out.push(Update::ToolCallEnd { key }))
    }
}
