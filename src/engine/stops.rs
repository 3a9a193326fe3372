//! What cuts a step short: a stop from outside, or a failure.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use tokio::time::Instant;

use crate::agui::{Ending, Reason, Violation};
use crate::alarm::Alarm;
use crate::live::Feed;
use crate::memory::Shortage;
use crate::policy::guard::Blocked;
use crate::store::StoreError;
use crate::upstream::UpstreamError;

/// Why a step did not reach its own end.
pub(super) enum Abort {
    /// By a cancel, a closed connection, a limit or a shutdown.
    Stopped(Ending),
    Upstream(UpstreamError),
    /// The gateway could not go on, or would not. The text is for the log.
    Gateway(Reason, String),
}

impl Abort {
    pub(super) fn ending(&self) -> Ending {
        match self {
            Self::Stopped(ending) => ending.clone(),
            Self::Upstream(error) => Ending::Failed(error.reason),
            Self::Gateway(reason, _) => Ending::Failed(*reason),
        }
    }

    pub(super) fn is(&self, reason: Reason) -> bool {
        self.ending() == Ending::Failed(reason)
    }
}

impl From<UpstreamError> for Abort {
    fn from(error: UpstreamError) -> Self {
        Self::Upstream(error)
    }
}

impl From<Violation> for Abort {
    fn from(violation: Violation) -> Self {
        Self::Upstream(violation.into())
    }
}

impl From<Blocked> for Abort {
    fn from(blocked: Blocked) -> Self {
        Self::Gateway(Reason::Blocked, blocked.to_string())
    }
}

impl From<Shortage> for Abort {
    fn from(shortage: Shortage) -> Self {
        Self::Gateway(Reason::OutputTooLarge, shortage.to_string())
    }
}

impl From<StoreError> for Abort {
    fn from(error: StoreError) -> Self {
        Self::Gateway(Reason::StoreUnavailable, error.to_string())
    }
}

/// Watches for all that can stop a run from outside.
pub(super) struct Stops {
    feed: Arc<Feed>,
    time_limit: Instant,
    alarm: Alarm,
    /// Another process could go on from here, so a request to leave counts as a shutdown.
    pub(super) may_leave: bool,
}

impl Stops {
    /// A stop wakes the task that calls this.
    pub(super) async fn new(feed: &Arc<Feed>, time_limit: Instant) -> Self {
        feed.set_run_waker(&poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
        Self { feed: Arc::clone(feed), time_limit, alarm: Alarm::default(), may_leave: false }
    }

    /// Drives `work` until it is done or the run is stopped. Once the run is stopped, `work` is not even begun.
    pub(super) async fn or<T>(&mut self, mut work: Pin<&mut impl Future<Output = T>>) -> Result<T, Abort> {
        poll_fn(|cx| {
            if let Some(ending) = self.feed.stop_requested() {
                return Poll::Ready(Err(Abort::Stopped(ending.clone())));
            }
            if self.may_leave && self.feed.is_asked_to_leave() {
                return Poll::Ready(Err(Abort::Stopped(Ending::Failed(Reason::Shutdown))));
            }
            if self.alarm.poll(cx, Instant::now(), self.time_limit).is_ready() {
                return Poll::Ready(Err(Abort::Stopped(Ending::Failed(Reason::RunTooLong))));
            }
            work.as_mut().poll(cx).map(Ok)
        })
        .await
    }
}
