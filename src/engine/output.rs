//! The way from a decoder to a run's readers: the guards, the sequencer, and the feed.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::time::Instant;

use super::memory::{Holding, RunMemory};
use super::stops::{Abort, Stops};
use crate::agui::{
    Ending, Entity, Marks, Message, Reason, Receiver, Role, Sequencer, Transcript, Update, Usage, Violation,
};
use crate::clock;
use crate::live::Feed;
use crate::policy::guard::{Checks, Screen};
use crate::thread::{MAX_TIMED_CALLS, Times};
use crate::tools::{Cards, ToolResult};
use crate::upstream::{AnswerReader, UpstreamError};

pub(super) struct Output {
    pub(super) sequencer: Sequencer,
    pub(super) feed: Arc<Feed>,
    pub(super) memory: RunMemory,
    pub(super) first_output: Option<Instant>,
    /// What the upstream has said that it used, since the turn began or another model took it over.
    pub(super) turn_usage: Vec<Usage>,
    /// The bytes of text, reasoning and arguments that it has written in that time, whatever became of them.
    pub(super) turn_bytes: usize,
    /// From when a call was whole, or the gateway started it, until its result came.
    pub(super) call_times: HashMap<String, Times>,
    /// Present during an attempt, if a guard looks at output.
    screen: Option<Box<Screen>>,
    /// Present if A2UI is on.
    cards: Option<Box<Cards>>,
}

impl Output {
    pub(super) fn new(sequencer: Sequencer, cards: Option<Box<Cards>>, feed: Arc<Feed>, memory: RunMemory) -> Self {
        Self {
            sequencer,
            feed,
            memory,
            first_output: None,
            turn_usage: Vec::new(),
            turn_bytes: 0,
            call_times: HashMap::new(),
            screen: None,
            cards,
        }
    }

    /// `input` joins the thread.
    pub(super) fn begin_turn(&mut self, input: Vec<Message>) {
        self.sequencer.begin_turn(input);
        self.turn_usage.clear();
        self.turn_bytes = 0;
    }

    /// Gives readers what is new. Returns whether the one that paces the run now lags.
    #[inline]
    pub(super) fn publish(&mut self) -> bool {
        self.sequencer.hand_over(|bytes| self.feed.publish(bytes))
    }

    #[inline]
    pub(super) fn note_first_output(&mut self) {
        if self.first_output.is_none() && (self.size_in_guards() > 0 || !self.sequencer.journal().pending().is_empty())
        {
            self.first_output = Some(Instant::now());
        }
    }

    #[inline]
    pub(super) fn check_size(&self, reader: &AnswerReader, limit: usize) -> Result<(), UpstreamError> {
        let size = self.sequencer.output_size().max(self.size_in_guards()) + reader.held_bytes();
        if size > limit || self.sequencer.journal().left_out_an_event() {
            return Err(UpstreamError::new(
                Reason::OutputTooLarge,
                "over limits.run_output_size, or one event of 10 MB",
            ));
        }
        Ok(())
    }

    /// Ready once the run has the memory for what it holds, and for `incoming` bytes more of an answer.
    #[inline]
    pub(super) fn poll_room(&mut self, cx: &mut Context<'_>, held: usize, incoming: usize) -> Poll<Result<(), Abort>> {
        let holding = Holding { text: self.sequencer.output_size() + held + self.size_in_guards(), incoming };
        self.memory.poll_fit(cx, holding, &self.sequencer).map_err(Abort::from)
    }

    /// Returns the id of the result.
    pub(super) fn answer_call(&mut self, call_id: &str, result: &ToolResult) -> String {
        self.time_call(call_id, true);
        let id = self.sequencer.answer_call(call_id, &result.content, result.outcome.error());
        self.draw_cards();
        id
    }

    /// Notes that the call starts now, or ends.
    pub(super) fn time_call(&mut self, call_id: &str, has_ended: bool) {
        if self.call_times.len() < MAX_TIMED_CALLS || self.call_times.contains_key(call_id) {
            let times = self.call_times.entry(call_id.to_owned()).or_default();
            if times.end.is_none() {
                *(if has_ended { &mut times.end } else { &mut times.start }) = Some(clock::now());
            }
        }
    }

    /// See [`Sequencer::seal`].
    pub(super) fn seal(&mut self, ending: Ending) -> Ending {
        // After a panic, whatever the guards still hold is dropped.
        self.screen = None;
        let ending = self.sequencer.seal(ending, false);
        self.draw_cards();
        ending
    }

    pub(super) fn seal_run(&mut self, ending: Ending, always_snapshot: bool) -> Ending {
        if let Some(cards) = self.cards.take() {
            cards.give_up(&mut self.sequencer);
        }
        self.sequencer.seal(ending, always_snapshot)
    }

    pub(super) fn finish(self, ending: Ending) {
        self.memory.after_storing(self.sequencer.journal().size());
        self.feed.publish(&self.sequencer.finish(ending, None));
    }

    /// Puts the guards in the way of one attempt's answer.
    pub(super) fn start_screening(&mut self, checks: Option<Arc<Checks>>) {
        self.screen = checks.and_then(|checks| Screen::new(&checks, &self.sequencer));
    }

    #[inline]
    pub(super) fn is_screened(&self) -> bool {
        self.screen.is_some()
    }

    /// Gives the sequencer what the guards let through. Ready once nothing waits for a web hook.
    pub(super) fn poll_guards(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Abort>> {
        let Some(screen) = &mut self.screen else { return Poll::Ready(Ok(())) };
        let (passed, progress) = screen.poll_pass(cx)?;
        for item in passed {
            item.report(&mut |update, marks| self.emit_unless_growing(update, marks))?;
        }
        self.release_grown(false)?;
        progress.map(Ok)
    }

    fn emit_unless_growing(&mut self, update: Update<'_>, marks: Marks<'_>) -> Result<(), Violation> {
        let Some(screen) = &mut self.screen else { return Ok(()) };
        let passed = screen.growing.hold(update, marks, &self.sequencer, &self.memory.reservation)?;
        passed.map_or(Ok(()), |update| self.emit(update, marks))
    }

    fn release_grown(&mut self, is_complete: bool) -> Result<(), Violation> {
        let Some(screen) = &mut self.screen else { return Ok(()) };
        let mut released = screen.growing.release(&self.sequencer, is_complete).into_iter();
        released.try_for_each(|item| item.report(&mut |update, marks| self.emit(update, marks)))
    }

    /// Lets through what the guards still hold of an attempt. If the answer broke off, what they hold is
    /// dropped, since it may be the start of something to mask.
    pub(super) async fn finish_screening(
        &mut self,
        mut result: Result<Ending, Abort>,
        stops: &mut Stops,
    ) -> Result<Ending, Abort> {
        if let Some(screen) = self.screen.as_mut().filter(|_| result.as_ref().is_ok_and(Ending::is_complete)) {
            screen.draft.complete();
        }
        if !result.as_ref().is_err_and(|abort| abort.is(Reason::Blocked)) {
            let released = stops.or(pin!(poll_fn(|cx| self.poll_guards(cx)))).await.flatten();
            result = result.and_then(|ending| released.map(|()| ending));
        }
        if result.as_ref().is_ok_and(Ending::is_complete) {
            result = self.release_grown(true).map_err(Abort::from).and(result);
        }
        for _ in 0..self.screen.take().map_or(0, |screen| screen.draft.repairs()) {
            self.sequencer.count_repair();
        }
        result
    }

    /// Withdraws these of the turn's answers.
    pub(super) fn take_back(&mut self, is_unwanted: impl Fn(&Message) -> bool) {
        let turn = self.sequencer.transcript().this_turn().iter().filter(|message| is_unwanted(message));
        let said = turn.filter(|message| matches!(message.role, Role::Assistant | Role::Reasoning));
        for id in said.map(|message| message.id.clone()).collect::<Vec<_>>() {
            self.sequencer.push(Update::Withdraw(Entity::Message(&id))).ok();
        }
    }

    #[inline]
    fn size_in_guards(&self) -> usize {
        self.screen.as_ref().map_or(0, |screen| screen.draft.size() + screen.growing.size())
    }

    #[inline]
    fn emit(&mut self, update: Update<'_>, marks: Marks<'_>) -> Result<(), Violation> {
        // A small patch can make the sequencer parse a large part of the state.
        if let Update::StatePatch(patch) = &update {
            let weight = self.sequencer.weight_to_patch(patch);
            self.memory.reservation.try_grow(weight).map_err(|shortage| Violation::NoRoom(shortage.into()))?;
        }
        let call = match &update {
            Update::ToolCall { key, .. } | Update::ToolCallEnd { key } => Some((*key, false)),
            Update::ToolResult { call, .. } => Some((*call, true)),
            _ => None,
        };
        self.sequencer.push_marked(update, marks)?;
        if let Some((key, has_ended)) = call {
            let id = self.sequencer.renamed_calls().get(key).map_or(key, String::as_str).to_owned();
            self.time_call(&id, has_ended);
        }
        self.draw_cards();
        Ok(())
    }

    #[inline]
    fn draw_cards(&mut self) {
        if let Some(cards) = &mut self.cards {
            cards.catch_up(&mut self.sequencer);
        }
    }

    /// What the decoder reads back is what it has reported, whatever the guards make of that.
    fn decoders_side(&self) -> &dyn Receiver {
        self.screen.as_ref().map_or(&self.sequencer, |screen| &screen.draft)
    }
}

impl Receiver for Output {
    fn receive(&mut self, update: Update<'_>, marks: Marks<'_>) -> Result<(), Violation> {
        match &update {
            Update::Text { delta, .. } | Update::Reasoning { delta, .. } | Update::ToolArgs { delta, .. } => {
                self.turn_bytes += delta.len();
            }
            // It counts even if the rest is blocked.
            Update::Usage(usage) => {
                Usage::tally(&mut self.turn_usage, usage.clone());
                return self.sequencer.push(update);
            }
            _ => {}
        }
        match &mut self.screen {
            Some(screen) => screen.draft.receive(update, marks),
            None => self.emit(update, marks),
        }
    }

    fn count_repair(&mut self) {
        match &mut self.screen {
            Some(screen) => screen.draft.count_repair(),
            None => self.sequencer.count_repair(),
        }
    }

    fn transcript(&self) -> &Transcript {
        self.decoders_side().transcript()
    }

    fn renamed_calls(&self) -> &HashMap<String, String> {
        self.decoders_side().renamed_calls()
    }
}
