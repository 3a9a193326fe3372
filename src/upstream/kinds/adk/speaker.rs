//! One agent's output. Partial events are deltas, and a final event then repeats all of them.

use super::event::{Counts, Event};
use crate::agui::{Content, Entity, Message, Role, Update, Violation, mint_id};
use crate::upstream::Sink;

pub struct Speaker {
    pub author: String,
    pub branch: String,
    /// The key of the message that text and calls go to.
    pub message: String,
    thought: String,
    /// Whether `message` is finished, so that more text starts another. Calls may still join it.
    closed: bool,
    streamed_text: bool,
    streamed_thought: bool,
    /// Whether partial events still lack their final one.
    pub unfinished: bool,
    model: Option<String>,
    /// Counts of a model call that may yet be repeated: ADK can split its answer into two final events.
    held_counts: Option<Counts>,
}

impl Speaker {
    pub fn new(event: &Event<'_>) -> Self {
        Self {
            author: event.author.to_string(),
            branch: event.branch.to_string(),
            message: mint_id(),
            thought: mint_id(),
            closed: false,
            streamed_text: false,
            streamed_thought: false,
            unfinished: false,
            model: None,
            held_counts: None,
        }
    }

    /// Parallel agents are on branches that part ways. Any other agent speaks before or after this one.
    pub fn runs_beside(&self, branch: &str) -> bool {
        self.branch.split('.').zip(branch.split('.')).any(|(a, b)| a != b && !a.is_empty() && !b.is_empty())
    }

    /// Passes on the event's text and thoughts, unless it only repeats them.
    pub fn speak(&mut self, event: &Event<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        let partial = event.partial == Some(true);
        if self.model.is_none() {
            self.model = event.model_version.present().map(str::to_owned);
        }
        for part in event.parts().iter().filter(|part| !part.text.is_empty()) {
            if self.closed {
                self.next_message(out)?;
            }
            let is_thought = part.thought == Some(true);
            let streamed = if is_thought { &mut self.streamed_thought } else { &mut self.streamed_text };
            if *streamed && !partial {
                continue;
            }
            *streamed |= partial;
            if is_thought {
                out.push(Update::Reasoning { key: &self.thought, delta: &part.text })?;
            } else {
                out.push(Update::ReasoningEnd { key: &self.thought })?;
                out.push(Update::Text { key: &self.message, delta: &part.text })?;
            }
        }
        if partial {
            self.unfinished |= !event.parts().is_empty();
            return Ok(());
        }
        if !event.parts().is_empty() || event.trouble().is_some() {
            self.follow_final_text(event, out)?;
            self.close(out)?;
        }
        if let Some(counts) = event.usage_metadata {
            if self.held_counts.is_some_and(|held| held.prompt_token_count != counts.prompt_token_count) {
                self.report_usage(out)?;
            }
            self.held_counts = Some(counts);
        }
        Ok(())
    }

    /// The session keeps only the final event, which a callback or a plugin may have changed.
    fn follow_final_text(&self, event: &Event<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        if !self.streamed_text || event.parts().is_empty() {
            return Ok(());
        }
        let text: String = event.parts().iter().filter(|part| part.thought != Some(true)).map(|p| &*p.text).collect();
        if text.is_empty() {
            return out.push(Update::Withdraw(Entity::Message(&self.message)));
        }
        out.push(Update::Rewrite(Box::new(Message::new(&self.message, Role::Assistant, Some(Content::Text(text))))))
    }

    /// What follows belongs to another call of the model.
    pub fn next_message(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.close(out)?;
        self.message = mint_id();
        self.thought = mint_id();
        self.closed = false;
        self.report_usage(out)
    }

    pub fn report_usage(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.held_counts.take().map_or(Ok(()), |counts| out.push(Update::Usage(counts.usage(self.model.clone()))))
    }

    fn close(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.closed = true;
        self.unfinished = false;
        self.streamed_text = false;
        self.streamed_thought = false;
        out.push(Update::ReasoningEnd { key: &self.thought })?;
        out.push(Update::TextEnd { key: &self.message })
    }
}
