//! Thoughts as reasoning, each once. They come in statuses and again in the artifact that sums those up.

use crate::agui::{Update, Violation, mint_id};
use crate::upstream::Sink;

#[derive(Default)]
pub struct Thoughts {
    /// The key of the reasoning that is open.
    key: Option<String>,
    all: String,
    /// Where in `all` the latest reasoning begins.
    latest: usize,
}

impl Thoughts {
    /// A thought that follows the last one, unless it sums up the latest reasoning.
    pub fn add(&mut self, thought: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        if thought.is_empty() || thought == &self.all[self.latest..] {
            return Ok(());
        }
        if self.key.is_none() {
            self.latest = self.all.len();
        }
        self.all.push_str(thought);
        out.push(Update::Reasoning { key: self.key.get_or_insert_with(mint_id), delta: thought })
    }

    /// Thoughts of which some or all may have been told before.
    pub fn restate(&mut self, thoughts: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        if self.all.contains(thoughts) {
            return Ok(());
        }
        self.add(thoughts.strip_prefix(&self.all).unwrap_or(thoughts), out)
    }

    pub fn end(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.key.take().map_or(Ok(()), |key| out.push(Update::ReasoningEnd { key: &key }))
    }
}
