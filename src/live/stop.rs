//! Stops a thread's run from outside, and waits for one that is stopping.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Live;
use super::replicas::OVERDUE;
use crate::agui::Ending;
use crate::refusal::{Cause, Refusal};
use crate::store::{self, LEASE, Load, Parts, Signal};
use crate::thread::{QueuedRecord, RunRecord, Thread, Work};

/// How long a request waits for a run that has been told to stop.
const STOP_WAIT: Duration = Duration::from_secs(10);

/// How long it may take for word of a stop to get from one replica to another.
const RELAY_TIME: Duration = Duration::from_secs(1);

/// Stops the thread's run, wherever it is, and waits until the thread is free. Returns whether there was one.
pub async fn cancel(live: &Live, thread: &Thread) -> Result<bool, Refusal> {
    let cluster = live.store.cluster();
    if thread.unfinished_run().is_none() {
        // A run whose lease has expired reads as failed, but its replica may yet come back.
        if let Some(cluster) = cluster
            && thread.last_run.as_deref().is_some_and(RunRecord::has_failed)
        {
            cluster.revoke(thread, LEASE).await?;
        }
        return Ok(false);
    }
    let mut thread = thread.clone();
    // A run that has lost its process is taken over first, since only then can its upstream be told.
    while let Some(run_uuid) = thread.unfinished_run() {
        let is_recoverable = thread.recoverable_run().is_some();
        if let Some(cluster) = cluster
            && (is_recoverable || live.runs.own(run_uuid).is_none())
        {
            cluster.signal(&[run_uuid.to_owned()], Signal::Stop).await?;
        }
        if !stop_and_wait(live, &thread, run_uuid).await? {
            return Err(Cause::ThreadBusy.because("the run has been told to stop, and has not ended yet"));
        }
        let now = if is_recoverable { live.store.thread(&thread.id).await? } else { None };
        let Some(passed_on) = now.filter(|now| now.has_passed_on(run_uuid)) else { break };
        thread = passed_on;
    }
    Ok(true)
}

/// Takes a message out of the queue, but no approver's decision. Returns whether it was there.
pub async fn cancel_queued(live: &Live, thread: &Thread, run_id: &str) -> store::Result<bool> {
    let record = live.store.queued_record(thread, run_id).await?;
    let Some(QueuedRecord { work: Work::Messages { .. }, .. }) = record.as_deref().and_then(store::decode) else {
        return Ok(false);
    };
    live.store.drop_queued(thread, Some(run_id)).await?;
    live.changes.note(&thread.uuid);
    Ok(true)
}

/// As [`cancel`], for a thread that is to be deleted: its queued runs go first, or the next would begin at once.
pub async fn clear(live: &Live, thread: &Thread) -> Result<bool, Refusal> {
    if thread.has_queue {
        live.store.drop_queued(thread, None).await?;
        live.changes.note(&thread.uuid);
    }
    cancel(live, thread).await
}

/// A client that stops a run and sends its next message at once should not find the thread busy.
/// Returns whether the thread's run has now ended.
pub async fn await_stopping(live: &Live, thread: &Thread) -> store::Result<bool> {
    let Some(run_uuid) = &thread.running else { return Ok(!thread.awaits_takeover()) };
    let mut pauses = Pauses::within(RELAY_TIME);
    loop {
        if let Some(feed) = live.runs.own(run_uuid) {
            if feed.stop_requested().is_none() {
                return Ok(feed.is_ended());
            }
            break;
        }
        if has_moved_on(live, thread).await? {
            return Ok(true);
        }
        let Some(cluster) = live.store.cluster() else { return Ok(false) };
        if cluster.is_stopping(run_uuid).await? {
            break;
        }
        if !pauses.next().await {
            return Ok(false);
        }
    }
    stop_and_wait(live, thread, run_uuid).await
}

/// A run on another replica must have been signalled already. Returns whether the run has ended.
async fn stop_and_wait(live: &Live, thread: &Thread, run_uuid: &str) -> store::Result<bool> {
    let began_at = Instant::now();
    let mut pauses = Pauses::within(STOP_WAIT);
    loop {
        // Looked up each time, since a run that is just beginning has no feed yet.
        let here = live.runs.own(run_uuid);
        if let Some(feed) = &here {
            feed.stop(Ending::Cancelled);
        } else if let Some(cluster) = live.store.cluster()
            && began_at.elapsed() > RELAY_TIME
        {
            // A replica that neither obeys nor renews is dead or cut off, and its lease need not be waited out.
            cluster.revoke(thread, OVERDUE).await?;
        }
        if !pauses.next().await {
            return Ok(false);
        }
        // A feed ends after the thread is free, once the run's place in the limits is too.
        let has_ended = match here {
            Some(feed) => feed.is_ended(),
            None => has_moved_on(live, thread).await?,
        };
        if has_ended {
            return Ok(true);
        }
    }
}

async fn has_moved_on(live: &Live, thread: &Thread) -> store::Result<bool> {
    let now = live.store.load(Load::new(&thread.id, Parts::Machine, 0)).await?;
    let Some(now) = now.map(|now| now.thread) else { return Ok(true) };
    Ok(if thread.running.is_some() { now.running != thread.running } else { now.version != thread.version })
}

/// Pauses between looks at something that most often happens at once.
struct Pauses {
    next: Duration,
    give_up: Instant,
}

impl Pauses {
    fn within(limit: Duration) -> Self {
        Self { next: Duration::from_millis(1), give_up: Instant::now() + limit }
    }

    /// Returns false, without pausing, once the time is up.
    async fn next(&mut self) -> bool {
        const LONGEST: Duration = Duration::from_millis(100);
        if Instant::now() >= self.give_up {
            return false;
        }
        sleep(self.next).await;
        self.next = (self.next * 2).min(LONGEST);
        true
    }
}
