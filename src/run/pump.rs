//! The token path: upstream bytes in, journal bytes out.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, ready};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::{Instant, sleep_until};

use super::feed::Feed;
use crate::agui::{Ending, Reason, Sequencer};
use crate::upstream::{Body, Flow, Reading, UpstreamError};

/// Journal bytes that are handed over even though more input is ready: a few hundred tokens.
const BATCH: usize = 4 << 10;

pub(super) struct Pump<'a> {
    pub(super) body: &'a mut Body,
    pub(super) reading: &'a mut Reading,
    pub(super) out: &'a mut Sequencer,
    pub(super) feed: &'a Feed,
    pub(super) first_byte_by: Instant,
    pub(super) idle_timeout: Duration,
    pub(super) output_limit: usize,
    pub(super) first_output: &'a mut Option<Instant>,
}

impl Pump<'_> {
    /// Reads the answer to its end. The caller polls [`Feed::poll_stop`] alongside, which is also how a reader that
    /// has caught up wakes this.
    pub(super) async fn run(self) -> Result<Ending, UpstreamError> {
        let Self { body, reading, out, feed, first_byte_by, idle_timeout, output_limit, first_output } = self;
        let mut silent_by = first_byte_by;
        let mut silence = pin!(sleep_until(first_byte_by.min(Instant::now() + idle_timeout)));
        let (mut heard, mut yielded, mut lagging) = (false, false, false);
        poll_fn(|cx| {
            loop {
                if lagging {
                    ready!(feed.poll_room());
                    (lagging, heard) = (false, true);
                }
                let more = match body.poll_next_unpin(cx) {
                    Poll::Ready(None) => return Poll::Ready(reading.finish(out)),
                    Poll::Ready(Some(chunk)) => {
                        let flow = reading.feed(&chunk?, out)?;
                        if first_output.is_none() && !out.journal().pending().is_empty() {
                            *first_output = Some(Instant::now());
                        }
                        if out.journal().size() > output_limit || out.journal().left_out_an_event() {
                            let detail = "over limits.run_output_size, or one event of 10 MB";
                            return Poll::Ready(Err(UpstreamError::new(Reason::OutputTooLarge, detail)));
                        }
                        if let Flow::End(ending) = flow {
                            return Poll::Ready(Ok(ending));
                        }
                        (heard, yielded) = (true, false);
                        true
                    }
                    Poll::Pending => false,
                };
                let pending = out.journal().pending().len();
                if pending > 0 && !more && !yielded {
                    // The connection's task hands over one chunk at a time. Giving it one more turn finds out, without
                    // a timer, whether it has more, so that all that is ready goes out in one write.
                    yielded = true;
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                if pending >= BATCH || (pending > 0 && !more) {
                    lagging = out.hand_over(|bytes| feed.publish(bytes));
                }
                if !more && !lagging {
                    break;
                }
            }
            if std::mem::take(&mut heard) {
                silent_by = Instant::now() + idle_timeout;
            }
            // The timer is moved when it fires, not on every token.
            loop {
                ready!(silence.as_mut().poll(cx));
                let now = Instant::now();
                if now >= silent_by {
                    return Poll::Ready(Err(UpstreamError::new(
                        Reason::Timeout,
                        "silent for first_byte_timeout or idle_timeout",
                    )));
                }
                silence.as_mut().reset(silent_by.min(now + idle_timeout));
            }
        })
        .await
    }
}
