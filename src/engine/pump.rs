//! The token path: upstream bytes in, journal bytes out.

use std::future::poll_fn;
use std::mem::take;
use std::task::{Poll, ready};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::Instant;

use super::output::Output;
use super::stops::Abort;
use crate::agui::{Ending, Reason};
use crate::alarm::{Alarm, yield_turn};
use crate::upstream::{AnswerReader, Body, Flow, UpstreamError};

/// After this many bytes in a row, the other runs of the thread get their turn.
const TURN_SIZE: usize = 64 << 10;

/// Reading stops when it is this many bytes ahead of a guard's web hook.
const MAX_UNCHECKED: usize = 256 << 10;

pub(super) struct Pump<'a> {
    pub(super) body: &'a mut Body,
    pub(super) reader: &'a mut AnswerReader,
    pub(super) out: &'a mut Output,
    pub(super) next_byte_by: &'a mut Instant,
    pub(super) next_save: Option<NextSave>,
    pub(super) idle_timeout: Duration,
    pub(super) output_limit: usize,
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
    pub(super) fn run(self) -> impl Future<Output = Result<Option<Ending>, Abort>> {
        let Self { body, reader, out, next_byte_by, next_save, idle_timeout, output_limit } = self;
        let mut silence = Alarm::default();
        let mut caller_lags = false;
        // Time spent waiting for the caller or for memory is not the upstream's silence.
        let mut was_busy = false;
        let mut unchecked = 0;
        poll_fn(move |cx| {
            let mut bytes_read = 0;
            loop {
                if out.is_screened() {
                    if out.poll_guards(cx)?.is_ready() {
                        unchecked = 0;
                    }
                    out.check_size(reader, output_limit)?;
                    caller_lags |= out.publish();
                    if unchecked > MAX_UNCHECKED {
                        return Poll::Pending;
                    }
                }
                if bytes_read >= TURN_SIZE {
                    return yield_turn(cx);
                }
                if caller_lags {
                    ready!(out.feed.poll_room());
                    caller_lags = false;
                }
                ready!(out.poll_room(cx, reader.held_bytes(), reader.incoming_bytes()))?;
                let Poll::Ready(next) = body.poll_next_unpin(cx) else { break };
                let Some(chunk) = next else { return Poll::Ready(Ok(Some(reader.finish(out)?))) };
                was_busy = true;
                let chunk = chunk?;
                bytes_read += chunk.len();
                unchecked += chunk.len();
                let flow = reader.feed(&chunk, out);
                out.note_first_output();
                out.check_size(reader, output_limit)?;
                if let Flow::End(ending) = flow? {
                    return Poll::Ready(Ok(Some(ending)));
                }
                caller_lags = out.publish();
            }
            let now = Instant::now();
            if take(&mut was_busy) {
                *next_byte_by = now + idle_timeout;
            }
            let save_at = next_save.and_then(|save| {
                let has_handle = save.awaits_handle && reader.can_cancel();
                if has_handle { Some(now) } else { (out.sequencer.output_size() > save.saved_size).then_some(save.at) }
            });
            if let Some(save_at) = save_at.filter(|at| *at < *next_byte_by) {
                return silence.poll(cx, now, save_at).map(|()| Ok(None));
            }
            ready!(silence.poll(cx, now, *next_byte_by));
            Poll::Ready(
                Err(UpstreamError::new(Reason::Timeout, "silent for first_byte_timeout or idle_timeout").into()),
            )
        })
    }
}
