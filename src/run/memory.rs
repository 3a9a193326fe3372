//! Keeps a run's reservation in step with what the run holds.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;

use super::Request;
use crate::agui::json::Shape;
use crate::agui::{Sequencer, State};
use crate::memory::{COPIES, Reservation, Shortage};
use crate::upstream::AnswerReader;

/// The reservation follows the output in steps of this, so that a token costs no lock.
const STEP: usize = 64 << 10;

/// Any change to a state larger than this can be too much work for a worker thread.
const SMALL_STATE: usize = 128 << 10;

pub(super) struct RunMemory {
    reservation: Reservation,
    /// What it takes to build a request to the upstream.
    for_sending: usize,
    /// What the thread and the caller's request take in between.
    for_keeping: usize,
    journal_at_start: usize,
    growing: Option<Growing>,
}

type Growing = Pin<Box<dyn Future<Output = Result<(), Shortage>> + Send + Sync>>;

/// Reserves what only the upstream's request needs, before the run begins and can no longer be refused with a status.
/// Returns how much that is.
pub(super) async fn reserve_for_sending(
    request: &Request,
    stored_state: Option<&State>,
    uploads: usize,
) -> Result<usize, Shortage> {
    /// The tree that an adapter parses, and its copy in the request.
    const STATE_TREES: usize = 2;
    let mut bytes = uploads * COPIES;
    if request.agent.upstream.abilities.parses_state {
        let states = stored_state.into_iter().chain(&request.input.state);
        bytes += states.map(|state| Shape::of(state.text().as_bytes()).tree_size).max().unwrap_or(0) * STATE_TREES;
    }
    request.memory.grow(bytes).await?;
    Ok(bytes)
}

impl RunMemory {
    /// `only_for_sending` is from [`reserve_for_sending`]. Of the rest, half is for copies that do not last.
    pub(super) fn new(reservation: Reservation, only_for_sending: usize, out: &Sequencer) -> Self {
        let for_sending = reservation.bytes();
        Self {
            reservation,
            for_sending,
            for_keeping: for_sending.saturating_sub(only_for_sending) / 2 + out.journal().size(),
            journal_at_start: out.journal().size(),
            growing: None,
        }
    }

    pub(super) async fn before_sending(&self, out: &Sequencer) -> Result<(), Shortage> {
        self.reservation.set_at_rest(0);
        self.reservation.grow_to(self.for_sending + self.output(out)).await
    }

    /// Ready once the reservation covers the run as it now is, and the task is on a thread that is fit for that.
    pub(super) fn poll_fit(
        &mut self,
        cx: &mut Context<'_>,
        out: &Sequencer,
        reader: &AnswerReader,
        held_by_guards: usize,
    ) -> Poll<Result<(), Shortage>> {
        if self.growing.is_none() {
            let kept = self.for_keeping + self.output(out) + (reader.held_bytes() + held_by_guards) * COPIES;
            let wanted = kept + out.tree_weight() + reader.partial_frame_size() * COPIES;
            let reserved = self.reservation.bytes();
            if wanted.abs_diff(reserved) < STEP {
                return Poll::Ready(Ok(()));
            }
            self.reservation.set_at_rest(if out.state_size() > SMALL_STATE { 0 } else { kept });
            if wanted < reserved {
                self.reservation.shrink_to(wanted);
                return Poll::Ready(Ok(()));
            }
            let reservation = self.reservation.clone();
            self.growing = Some(Box::pin(async move { reservation.grow_to(wanted).await }));
        }
        let grown = ready!(self.growing.as_mut().map_or(Poll::Ready(Ok(())), |growing| growing.poll_unpin(cx)));
        self.growing = None;
        Poll::Ready(grown)
    }

    /// Storing a run works on all of it.
    pub(super) async fn before_storing(&mut self) {
        self.growing = None;
        self.reservation.set_at_rest(0);
        self.reservation.move_if_large().await;
    }

    /// Leaves what the run's feed holds.
    pub(super) fn after_storing(&self, journal_size: usize) {
        self.reservation.shrink_to(self.for_keeping + journal_size.saturating_sub(self.journal_at_start));
    }

    fn output(&self, out: &Sequencer) -> usize {
        (out.output_size() - self.journal_at_start) * COPIES
    }
}
