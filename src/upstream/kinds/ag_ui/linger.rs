//! Waits for what may follow a terminal event. Servers end the body at once as a rule, but one that keeps it open must
//! not keep the run open too.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout};

use crate::upstream::{Body, UpstreamError};

/// For a late `RUN_ERROR`, after the run that was asked for.
const AFTER_ASKED_RUN_MS: u64 = 250;
/// For the next run, after one that may have been a replay.
const AFTER_OTHER_RUN_MS: u64 = 2000;

/// How many milliseconds to wait, or 0 while a run is open. The decoder sets it, and the body goes by it.
#[derive(Clone, Default)]
pub struct Linger(Arc<AtomicU64>);

impl Linger {
    pub fn start(&self, after_asked_run: bool) {
        self.0.store(if after_asked_run { AFTER_ASKED_RUN_MS } else { AFTER_OTHER_RUN_MS }, Relaxed);
    }

    pub fn stop(&self) {
        self.0.store(0, Relaxed);
    }

    /// `body`, ending cleanly if the wait runs out or the connection breaks during it.
    pub fn bound(&self, body: Body) -> Body {
        let bounded = Bounded { body, linger: self.clone(), since: None };
        stream::unfold(bounded, async |mut bounded| Some((bounded.next().await?, bounded))).fuse().boxed()
    }
}

struct Bounded {
    body: Body,
    linger: Linger,
    /// When the wait began. Keep-alive comments do not prolong it.
    since: Option<Instant>,
}

impl Bounded {
    async fn next(&mut self) -> Option<Result<Bytes, UpstreamError>> {
        let wait = Duration::from_millis(self.linger.0.load(Relaxed));
        if wait.is_zero() {
            self.since = None;
            return self.body.next().await;
        }
        let left = wait.checked_sub(self.since.get_or_insert_with(Instant::now).elapsed())?;
        timeout(left, self.body.next()).await.ok()?.filter(Result::is_ok)
    }
}
