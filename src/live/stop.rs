//! Stops a thread's run from outside, and waits for one that is stopping.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Live;
use super::feed::Feed;
use crate::agui::Ending;
use crate::store::{self, Signal, Thread};

const POLL: Duration = Duration::from_millis(10);

/// How long a request waits for a run that has been told to stop.
const STOP_WAIT: Duration = Duration::from_secs(10);

/// Stops the thread's run, wherever it is, and waits for its end. Returns whether there was one.
pub async fn cancel(live: &Live, thread: &Thread) -> store::Result<bool> {
    let Some(run_uuid) = &thread.running else { return Ok(false) };
    if let Some(cluster) = live.store.cluster().filter(|_| live.runs.own(run_uuid).is_none()) {
        cluster.signal(run_uuid, Signal::Cancel).await?;
    }
    await_end(live, thread, |feed| feed.stop(Ending::Cancelled)).await?;
    Ok(true)
}

/// A client that stops a run and sends its next message at once should not find the thread busy.
/// Returns whether the thread's run has now ended.
pub async fn await_stopping(live: &Live, thread: &Thread) -> store::Result<bool> {
    match thread.running.as_deref().and_then(|run_uuid| live.runs.own(run_uuid)) {
        Some(feed) if feed.stop_requested().is_some() => await_end(live, thread, |_| ()).await,
        Some(_) => Ok(false),
        // It is on another replica, or has ended since the thread was read.
        None => has_moved_on(live, thread).await,
    }
}

async fn has_moved_on(live: &Live, thread: &Thread) -> store::Result<bool> {
    Ok(live.store.thread(&thread.id).await?.is_none_or(|now| now.running != thread.running))
}

async fn await_end(live: &Live, thread: &Thread, if_here: impl Fn(&Feed)) -> store::Result<bool> {
    let give_up = Instant::now() + STOP_WAIT;
    let mut pause = POLL / 8;
    while Instant::now() < give_up {
        let here = thread.running.as_deref().and_then(|run_uuid| live.runs.own(run_uuid)).inspect(|feed| if_here(feed));
        sleep(pause).await;
        pause = (pause * 2).min(POLL * 8);
        // A feed ends after the thread is free, once the run's place in the limits is too.
        let has_ended = match here {
            Some(feed) => feed.is_ended(),
            None => has_moved_on(live, thread).await?,
        };
        if has_ended {
            return Ok(true);
        }
    }
    Ok(false)
}
