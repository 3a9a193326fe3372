//! The token path: upstream bytes in, journal bytes out.

use std::future::poll_fn;
use std::task::{Poll, ready};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::Instant;

use crate::agui::{Ending, Reason, Sequencer};
use crate::alarm::Alarm;
use crate::live::Feed;
use crate::upstream::{AnswerReader, Body, Flow, UpstreamError};

pub(super) struct Pump<'a> {
    pub(super) body: &'a mut Body,
    pub(super) reading: &'a mut AnswerReader,
    pub(super) out: &'a mut Sequencer,
    pub(super) feed: &'a Feed,
    pub(super) first_byte_by: Instant,
    pub(super) idle_timeout: Duration,
    pub(super) output_limit: usize,
    pub(super) first_output: &'a mut Option<Instant>,
}

impl Pump<'_> {
    /// Reads the answer to its end.
    pub(super) fn run(self) -> impl Future<Output = Result<Ending, UpstreamError>> {
        let Self { body, reading, out, feed, first_byte_by: mut silent_by, idle_timeout, output_limit, first_output } =
            self;
        let (mut silence, mut lagging) = (Alarm::default(), false);
        poll_fn(move |cx| {
            let mut heard = false;
            loop {
                if lagging {
                    ready!(feed.poll_room());
                    heard = true;
                }
                let Poll::Ready(next) = body.poll_next_unpin(cx) else { break };
                let Some(chunk) = next else { return Poll::Ready(reading.finish(out)) };
                let flow = reading.feed(&chunk?, out);
                if first_output.is_none() && !out.journal().pending().is_empty() {
                    *first_output = Some(Instant::now());
                }
                check_output(out, reading, output_limit)?;
                if let Flow::End(ending) = flow? {
                    return Poll::Ready(Ok(ending));
                }
                (heard, lagging) = (true, out.hand_over(|bytes| feed.publish(bytes)));
            }
            lagging = false;
            let now = Instant::now();
            if heard {
                silent_by = now + idle_timeout;
            }
            ready!(silence.poll(cx, now, silent_by));
            Poll::Ready(Err(UpstreamError::new(Reason::Timeout, "silent for first_byte_timeout or idle_timeout")))
        })
    }
}

pub(super) fn check_output(out: &Sequencer, reader: &AnswerReader, limit: usize) -> Result<(), UpstreamError> {
    if out.journal().size() + reader.held_bytes() > limit || out.journal().left_out_an_event() {
        return Err(UpstreamError::new(Reason::OutputTooLarge, "over limits.run_output_size, or one event of 10 MB"));
    }
    Ok(())
}
