//! Keeps a run's reservation in step with what the run holds.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;

use super::RunContext;
use crate::agui::{Sequencer, State};
use crate::memory::{COPIES, Overdraft, Reservation, Shortage};

/// Reserved before a run starts, and enough for most answers.
const ANSWER_ROOM: usize = 48 << 10;

/// The reservation keeps this far ahead of the output, so that a token costs no lock.
const STEP: usize = 16 << 10;

/// An answer that needs no more than this waits for memory for as long as it takes, and never fails for want of it.
const MODEST_ANSWER: usize = 1 << 20;

/// Any change to a state larger than this can be too much work for a worker thread.
const SMALL_STATE: usize = 128 << 10;

pub(super) struct RunMemory {
    pub(super) reservation: Reservation,
    /// What it takes to build a request to the upstream.
    for_sending: usize,
    /// What the thread and the caller's request take in between.
    for_keeping: usize,
    journal_at_start: usize,
    growing: Option<Growing>,
    overdraft: Option<Overdraft>,
}

type Growing = Pin<Box<dyn Future<Output = Result<Option<Overdraft>, Shortage>> + Send + Sync>>;

/// In bytes, of one copy.
pub(super) struct Holding {
    /// The journal, and what decoders and guards keep back.
    pub(super) text: usize,
    /// A frame that has not ended, with the piece of it that is read next.
    pub(super) incoming: usize,
}

/// Reserves what the upstream's request and an ordinary answer need, while the run can still be refused with a status.
/// Returns how much of that is only for the request.
pub(super) async fn reserve_to_start(
    context: &RunContext,
    stored_state: Option<&State>,
    uploads: usize,
) -> Result<usize, Shortage> {
    /// The tree that an adapter parses, and its copy in the request.
    const STATE_TREES: usize = 2;
    let mut bytes = uploads * COPIES;
    if context.agent.upstream.abilities.parses_state {
        let states = stored_state.into_iter().chain(&context.input.state);
        bytes += states.map(|state| state.shape().tree_size).max().unwrap_or(0) * STATE_TREES;
    }
    context.memory.grow_for_new_run(bytes + ANSWER_ROOM).await?;
    Ok(bytes)
}

impl RunMemory {
    /// `only_for_sending` is from [`reserve_to_start`]. Of the input's share, half is for copies that do not last.
    pub(super) fn new(reservation: Reservation, only_for_sending: usize, journal_size: usize) -> Self {
        let for_sending = reservation.bytes().saturating_sub(ANSWER_ROOM);
        Self {
            reservation,
            for_sending,
            for_keeping: for_sending.saturating_sub(only_for_sending) / 2 + journal_size,
            journal_at_start: journal_size,
            growing: None,
            overdraft: None,
        }
    }

    pub(super) async fn before_sending(&mut self, output_size: usize) -> Result<(), Shortage> {
        self.reservation.set_at_rest(0);
        let answer = self.copies_of(output_size);
        if self.for_sending + answer <= self.reservation.bytes() {
            self.reservation.move_if_large().await;
            return Ok(());
        }
        let overdraft = self.grow_to(self.for_sending + answer, answer).await?;
        self.overdraft = self.overdraft.take().or(overdraft);
        Ok(())
    }

    /// Ready once the reservation covers the run as it now is, and the task is on a thread that is fit for that.
    #[inline]
    pub(super) fn poll_fit(
        &mut self,
        cx: &mut Context<'_>,
        holding: Holding,
        out: &Sequencer,
    ) -> Poll<Result<(), Shortage>> {
        if self.growing.is_none() {
            let text = self.copies_of(holding.text);
            let answer = text + out.tree_weight() + holding.incoming * COPIES;
            let (needed, reserved) = (self.for_keeping + answer, self.reservation.bytes());
            let wanted = self.for_keeping + (answer + STEP).max(ANSWER_ROOM);
            if (needed..wanted + 2 * STEP).contains(&reserved) {
                return Poll::Ready(Ok(()));
            }
            self.reservation.set_at_rest(if out.state_size() > SMALL_STATE { 0 } else { self.for_keeping + text });
            if wanted < reserved {
                self.reservation.shrink_to(wanted);
                return Poll::Ready(Ok(()));
            }
            self.growing = Some(self.grow_to(wanted, answer));
        }
        let grown = ready!(self.growing.as_mut().map_or(Poll::Ready(Ok(None)), |growing| growing.poll_unpin(cx)));
        self.growing = None;
        self.overdraft = self.overdraft.take().or(grown?);
        Poll::Ready(Ok(()))
    }

    /// Storing a run works on all of it.
    pub(super) async fn before_storing(&mut self) {
        self.growing = None;
        self.reservation.set_at_rest(0);
        self.reservation.move_if_large().await;
    }

    /// Leaves what the run's feed holds.
    pub(super) fn after_storing(self, journal_size: usize) {
        self.reservation.end_run();
        self.reservation.shrink_to(self.for_keeping + journal_size.saturating_sub(self.journal_at_start));
    }

    fn copies_of(&self, text: usize) -> usize {
        text.saturating_sub(self.journal_at_start) * COPIES
    }

    /// `answer` is the part of `bytes` that the upstream's output takes.
    fn grow_to(&self, bytes: usize, answer: usize) -> Growing {
        let (reservation, has_overdraft) = (self.reservation.clone(), self.overdraft.is_some());
        let more = bytes.saturating_sub(reservation.bytes());
        Box::pin(async move {
            match answer <= MODEST_ANSWER && more <= MODEST_ANSWER {
                true => reservation.grow_without_fail(more, has_overdraft).await,
                false => reservation.grow(more).await.map(|()| None),
            }
        })
    }
}
