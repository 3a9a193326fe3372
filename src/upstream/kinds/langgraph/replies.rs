//! The messages of a run. The server reports each up to three times, and a node may rebuild one under a new id.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::calls::{Call, CallPiece};
use super::draft::Draft;
use super::wire::{Author, Message, Meta};
use crate::agui::{Entity, Update, Violation, mint_id};
use crate::upstream::Sink;
use crate::upstream::kinds::graph::lenient;

#[derive(Default)]
pub struct Replies {
    /// Messages that need nothing more: those of earlier runs, and those that have been seen in the graph's state.
    settled: HashSet<String>,
    /// Model output that has not been seen in the graph's state, and may never be.
    drafts: Vec<Draft>,
    /// Drafts that have been seen there, by the id that they have there.
    saved: HashMap<String, Draft>,
    /// Whether each is a subagent's.
    announced_calls: HashMap<String, bool>,
    /// The ids of the drafts of attempts that the server has given up.
    taken_back: HashSet<String>,
    /// The call whose arguments the client is turning into state.
    predicted_call: Option<String>,
}

impl Replies {
    pub fn new(settled: HashSet<String>) -> Self {
        Self { settled, ..Self::default() }
    }

    pub fn is_predicting(&self) -> bool {
        self.predicted_call.is_some()
    }

    /// Notes a message that was there before the run.
    pub fn pass_over(&mut self, message: &Message<'_>, out: &mut Sink<'_>) {
        if !self.settled.contains(message.id()) && self.find_draft(message.id()).is_none() {
            self.settle(message.id(), out);
        }
    }

    /// A message of the `messages` stream.
    pub fn streamed(&mut self, message: &Message<'_>, meta: &Meta<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        if message.author() != Author::Ai {
            return self.saved(message, out);
        }
        if !message.is_chunk() {
            return self.whole(message, meta, out).map(drop);
        }
        let at = self.find_draft(message.id()).unwrap_or_else(|| self.start_draft(message.id(), meta, out));
        self.drafts[at].write(message, meta, out)?;
        for piece in message.tool_call_chunks.iter().flatten() {
            self.call_piece(at, piece, meta, out)?;
        }
        if message.chunk_position.as_deref() == Some("last") {
            self.drafts[at].close(out)?;
        }
        Ok(())
    }

    /// A message that a node has written to the state. One without an id gets it from the reducer, and comes again.
    pub fn saved(&mut self, message: &Message<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        if message.id().is_empty() || self.settled.contains(message.id()) {
            return Ok(());
        }
        match (message.author(), message.tool_call_id.as_deref()) {
            (Author::Ai, _) => {
                if let Some(at) = self.whole(message, &Meta::default(), out)? {
                    let draft = self.drafts.remove(at);
                    self.settled.insert(draft.streamed_as.clone());
                    self.saved.insert(message.id().to_owned(), draft);
                }
            }
            (Author::Tool, Some(call)) => {
                self.predicted_call.take_if(|predicted| predicted == call);
                out.push(Update::ToolResult { call, key: Some(message.id()), content: message.result() })?;
            }
            _ => {}
        }
        self.settle(message.id(), out);
        Ok(())
    }

    /// The draft that this run made the state's message `id` from.
    pub fn draft_of(&self, id: &str) -> Option<&Draft> {
        self.saved.get(id).or_else(|| Some(&self.drafts[self.find_draft(id)?]))
    }

    /// Takes back what has been streamed and not saved.
    pub fn take_back_drafts(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.predicted_call = None;
        for mut draft in std::mem::take(&mut self.drafts) {
            draft.take_back(out)?;
            self.announced_calls.retain(|key, _| draft.calls.iter().all(|(_, own)| own != key));
            self.taken_back.insert(draft.streamed_as);
        }
        Ok(())
    }

    /// Takes back every text and call of this run whose key `is_kept` does not accept. A subagent's stay, as its own.
    pub fn withdraw(&self, is_kept: impl Fn(&str) -> bool, out: &mut Sink<'_>) -> Result<(), Violation> {
        for draft in
            self.drafts.iter().chain(self.saved.values()).filter(|draft| !draft.is_a_subagents && !is_kept(&draft.id))
        {
            out.push(Update::Withdraw(Entity::Message(&draft.id)))?;
        }
        let mut left_out =
            self.announced_calls.iter().filter(|&(key, is_a_subagents)| !is_a_subagents && !is_kept(key));
        left_out.try_for_each(|(key, _)| out.push(Update::Withdraw(Entity::ToolCall(key))))
    }

    /// Text that a graph sends to the client by hand.
    pub fn say(&mut self, id: &str, text: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        let at = self.start_draft(id, &Meta::default(), out);
        self.drafts[at].say(text, out)?;
        self.drafts[at].close(out)
    }

    /// A whole call, unless the client has it already.
    pub fn call(
        &mut self,
        call: &Call<'_>,
        parent: Option<&str>,
        meta: &Meta<'_>,
        out: &mut Sink<'_>,
    ) -> Result<(), Violation> {
        let key = &call.id.as_deref().map_or_else(mint_id, str::to_owned);
        if !self.announced_calls.contains_key(key) {
            self.announce(key, call.name(), parent, meta, out)?;
            out.push(Update::ToolArgs { key, delta: &call.arguments() })?;
            out.push(Update::ToolCallEnd { key })?;
        }
        Ok(())
    }

    /// Sends what the client lacks of a whole message, and gives the position of its draft.
    fn whole(
        &mut self,
        message: &Message<'_>,
        meta: &Meta<'_>,
        out: &mut Sink<'_>,
    ) -> Result<Option<usize>, Violation> {
        if self.settled.contains(message.id()) {
            return Ok(None);
        }
        let at = match self.find_draft(message.id()).or_else(|| self.find_original(message, out)) {
            Some(at) if self.drafts[at].is_empty() => self.fill(at, message, out)?,
            Some(at) => at,
            None => {
                let at = self.start_draft(message.id(), meta, out);
                self.drafts[at].write(message, meta, out)?;
                at
            }
        };
        self.drafts[at].close(out)?;
        if self.drafts[at].shows_calls {
            let parent = self.drafts[at].id.clone();
            let streamed_without_id = !self.drafts[at].calls.is_empty();
            for call in message.calls().iter().filter(|call| call.id.is_some() || !streamed_without_id) {
                self.call(call, Some(&parent), meta, out)?;
            }
        }
        Ok(Some(at))
    }

    /// On the Responses API a reply's id comes in an empty chunk, and the rest streams under an id of LangChain's.
    /// Gives the position of the draft that has that rest, or else puts the text into the empty one.
    fn fill(&mut self, empty: usize, message: &Message<'_>, out: &mut Sink<'_>) -> Result<usize, Violation> {
        let calls = message.calls();
        let has_call =
            |draft: &Draft| draft.calls.iter().any(|(_, key)| calls.iter().any(|call| call.id.as_deref() == Some(key)));
        if let Some(rest) = self.drafts.iter().rposition(has_call).or_else(|| self.find_original(message, out)) {
            return Ok(rest);
        }
        if self.drafts[empty].shows_text {
            self.drafts[empty].say(&message.text(), out)?;
        }
        Ok(empty)
    }

    fn call_piece(
        &mut self,
        at: usize,
        piece: &CallPiece<'_>,
        meta: &Meta<'_>,
        out: &mut Sink<'_>,
    ) -> Result<(), Violation> {
        let draft = &mut self.drafts[at];
        if !draft.shows_calls {
            return Ok(());
        }
        let id = piece.id.as_deref().filter(|id| !id.is_empty());
        let known = draft.calls.iter().rposition(|(index, key)| id.map_or(*index == piece.index, |id| id == key));
        if known.is_none() {
            // Tools that the provider runs itself stream arguments without ever being named.
            let Some(name) = piece.name.as_deref().filter(|name| !name.is_empty()) else { return Ok(()) };
            let (key, parent) = (id.map_or_else(mint_id, str::to_owned), draft.id.clone());
            draft.end_reasoning(out)?;
            draft.calls.push((piece.index, key.clone()));
            self.announce(&key, name, Some(&parent), meta, out)?;
        }
        let calls = &self.drafts[at].calls;
        let key = &calls[known.unwrap_or(calls.len() - 1)].1;
        out.push(Update::ToolArgs { key, delta: piece.args.as_deref().unwrap_or_default() })
    }

    fn announce(
        &mut self,
        key: &str,
        name: &str,
        parent: Option<&str>,
        meta: &Meta<'_>,
        out: &mut Sink<'_>,
    ) -> Result<(), Violation> {
        let predictions: Vec<Value> = meta.predictions().and_then(lenient).unwrap_or_default();
        if predictions.iter().any(|prediction| prediction["tool"] == name) {
            self.predicted_call = Some(key.to_owned());
            out.push(Update::Custom { name: "PredictState", value: &predictions.into() })?;
        }
        self.announced_calls.insert(key.to_owned(), out.is_a_subagents());
        out.push(Update::ToolCall { key, name, parent })
    }

    fn find_draft(&self, id: &str) -> Option<usize> {
        self.drafts.iter().rposition(|draft| draft.streamed_as == id)
    }

    /// The draft that `message` is a copy of. Hidden text that a node repeats is meant to be seen.
    fn find_original(&self, message: &Message<'_>, out: &Sink<'_>) -> Option<usize> {
        let text = message.text();
        let same = |draft: &Draft| {
            draft.shows_text && draft.is_a_subagents == out.is_a_subagents() && draft.text.trim() == text.trim()
        };
        if text.is_empty() { None } else { self.drafts.iter().rposition(same) }
    }

    fn start_draft(&mut self, id: &str, meta: &Meta<'_>, out: &mut Sink<'_>) -> usize {
        out.hold(size_of::<Draft>() + 3 * id.len());
        let key = if self.taken_back.contains(id) { mint_id() } else { id.to_owned() };
        self.drafts.push(Draft::new(key, id, meta, out.is_a_subagents()));
        self.drafts.len() - 1
    }

    fn settle(&mut self, id: &str, out: &mut Sink<'_>) {
        out.hold(id.len());
        self.settled.insert(id.to_owned());
    }
}
