//! The token path: upstream bytes in, journal bytes out.

use std::future::poll_fn;
use std::mem::take;
use std::task::{Poll, ready};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::Instant;

use super::memory::RunMemory;
use crate::agui::{Ending, Reason, Sequencer};
use crate::alarm::{Alarm, yield_turn};
use crate::guard::Screen;
use crate::live::Feed;
use crate::upstream::{AnswerReader, Body, Flow, UpstreamError};

/// After this many bytes in a row, the other runs of the thread get their turn.
const TURN_SIZE: usize = 64 << 10;

/// Reading stops when it is this many bytes ahead of a guard's web hook.
const MAX_UNCHECKED: usize = 256 << 10;

pub(super) struct Pump<'a> {
    pub(super) body: &'a mut Body,
    pub(super) reader: &'a mut AnswerReader,
    pub(super) out: &'a mut Sequencer,
    pub(super) screen: Option<&'a mut Screen>,
    pub(super) feed: &'a Feed,
    pub(super) memory: &'a mut RunMemory,
    pub(super) next_byte_by: &'a mut Instant,
    pub(super) next_save: Option<NextSave>,
    pub(super) idle_timeout: Duration,
    pub(super) output_limit: usize,
    pub(super) first_output: &'a mut Option<Instant>,
}

/// When an unfinished answer is due to be stored.
#[derive(Clone, Copy)]
pub(super) struct NextSave {
    pub(super) at: Instant,
    /// Only if the output has grown beyond this.
    pub(super) saved_size: usize,
    /// And at once, when the upstream has named its run.
    pub(super) awaits_handle: bool,
}

impl Pump<'_> {
    /// Reads the answer to its end, or gives `None` when a save is due.
    pub(super) fn run(self) -> impl Future<Output = Result<Option<Ending>, UpstreamError>> {
        let Self {
            body,
            reader,
            out,
            mut screen,
            feed,
            memory,
            next_byte_by,
            next_save,
            idle_timeout,
            output_limit,
            first_output,
        } = self;
        let mut silence = Alarm::default();
        let mut caller_lags = false;
        // Time spent waiting for the caller or for memory is not the upstream's silence.
        let mut was_busy = false;
        let mut unchecked = 0;
        poll_fn(move |cx| {
            let mut bytes_read = 0;
            loop {
                if let Some(screen) = &mut screen {
                    if screen.poll_release(cx, out)?.is_ready() {
                        unchecked = 0;
                    }
                    check_output(out, reader, output_limit)?;
                    if !out.journal().pending().is_empty() {
                        caller_lags = out.hand_over(|bytes| feed.publish(bytes));
                    }
                    if unchecked > MAX_UNCHECKED {
                        return Poll::Pending;
                    }
                }
                if bytes_read >= TURN_SIZE {
                    return yield_turn(cx);
                }
                if caller_lags {
                    ready!(feed.poll_room());
                    caller_lags = false;
                }
                ready!(memory.poll_fit(cx, out, reader, screen.as_ref().map_or(0, |screen| screen.size())))?;
                let Poll::Ready(next) = body.poll_next_unpin(cx) else { break };
                let target = decoders_out(screen.as_deref_mut(), out);
                let Some(chunk) = next else { return Poll::Ready(reader.finish(target).map(Some)) };
                was_busy = true;
                let chunk = chunk?;
                bytes_read += chunk.len();
                unchecked += chunk.len();
                let flow = reader.feed(&chunk, target);
                if first_output.is_none() && !target.journal().pending().is_empty() {
                    *first_output = Some(Instant::now());
                }
                check_output(target, reader, output_limit)?;
                if let Flow::End(ending) = flow? {
                    return Poll::Ready(Ok(Some(ending)));
                }
                if screen.is_none() {
                    caller_lags = out.hand_over(|bytes| feed.publish(bytes));
                }
            }
            let now = Instant::now();
            if take(&mut was_busy) {
                *next_byte_by = now + idle_timeout;
            }
            let save_at = next_save.and_then(|save| {
                let has_handle = save.awaits_handle && reader.can_cancel();
                if has_handle { Some(now) } else { (out.output_size() > save.saved_size).then_some(save.at) }
            });
            if let Some(save_at) = save_at.filter(|at| *at < *next_byte_by) {
                return silence.poll(cx, now, save_at).map(|()| Ok(None));
            }
            ready!(silence.poll(cx, now, *next_byte_by));
            Poll::Ready(Err(UpstreamError::new(Reason::Timeout, "silent for first_byte_timeout or idle_timeout")))
        })
    }
}

/// Where a decoder reports to.
pub(super) fn decoders_out<'o>(screen: Option<&'o mut Screen>, out: &'o mut Sequencer) -> &'o mut Sequencer {
    screen.map_or(out, |screen| &mut screen.draft)
}

pub(super) fn check_output(out: &Sequencer, reader: &AnswerReader, limit: usize) -> Result<(), UpstreamError> {
    if out.output_size() + reader.held_bytes() > limit || out.journal().left_out_an_event() {
        return Err(UpstreamError::new(Reason::OutputTooLarge, "over limits.run_output_size, or one event of 10 MB"));
    }
    Ok(())
}
