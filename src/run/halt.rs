//! What cuts a run's work short from outside: a cancel, a closed connection, the time limit or a shutdown.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::Instant;

use crate::agui::{Ending, Reason};
use crate::alarm::Alarm;
use crate::live::Feed;
use crate::upstream::UpstreamError;

/// Why some work did not reach its own end.
pub(super) enum Cut {
    Halted(Ending),
    Failed(UpstreamError),
}

impl From<UpstreamError> for Cut {
    fn from(error: UpstreamError) -> Self {
        Self::Failed(error)
    }
}

pub(super) struct Halt {
    feed: Arc<Feed>,
    time_limit: Instant,
    alarm: Alarm,
    /// Another process could go on from here, so a request to leave counts as a shutdown.
    pub(super) may_leave: bool,
}

impl Halt {
    /// A stop wakes the task that calls this.
    pub(super) async fn new(feed: Arc<Feed>, run_duration: Duration) -> Self {
        feed.set_run_waker(&poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
        Self { feed, time_limit: Instant::now() + run_duration, alarm: Alarm::default(), may_leave: false }
    }

    /// Drives `work` until it is done or the run is halted. Once the run is halted, `work` is not even begun.
    pub(super) async fn unless_halted<T>(
        &mut self,
        mut work: Pin<&mut impl Future<Output = Result<T, UpstreamError>>>,
    ) -> Result<T, Cut> {
        poll_fn(|cx| {
            if let Some(ending) = self.feed.stop_requested() {
                return Poll::Ready(Err(Cut::Halted(ending.clone())));
            }
            if self.may_leave && self.feed.is_asked_to_leave() {
                return Poll::Ready(Err(Cut::Halted(Ending::Failed(Reason::Shutdown))));
            }
            if self.alarm.poll(cx, Instant::now(), self.time_limit).is_ready() {
                return Poll::Ready(Err(Cut::Halted(Ending::Failed(Reason::RunTooLong))));
            }
            work.as_mut().poll(cx).map_err(Cut::Failed)
        })
        .await
    }
}
