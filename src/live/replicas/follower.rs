//! Keeps a local copy of another replica's run, for as long as somebody here reads it.

use std::slice;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{OUTAGE, PIECE_POLL, RETRY_PAUSE};
use crate::agui::Cursor;
use crate::live::snapshots::{SnapshotSource, Snapshots};
use crate::live::subscriber::Place;
use crate::live::succession::{read_again, settle};
use crate::live::{Feed, Live};
use crate::memory::{Reservation, off_worker_when_large};
use crate::store::{Cluster, PIECE_SIZE, ReadError, Signal};
use crate::thread::Thread;

/// How long the last pieces of a run may trail the end of its lease.
const GRACE: Duration = Duration::from_secs(1);

/// How long the run's replica gets to renew its lease once the store is back.
const RECOVERY: Duration = Duration::from_secs(10);

/// How long a run may be silent before it is asked for again, in case the store has lost a piece.
const REMINDER: Duration = Duration::from_secs(3);

/// A local copy of another replica's run, which reaches at least to `place` if the run does. `None` if it is gone.
pub async fn follow(
    live: &Arc<Live>,
    thread: &Thread,
    run_uuid: &str,
    place: Option<Place>,
    memory: &Reservation,
) -> Result<Option<Arc<Feed>>, ReadError> {
    let Some(cluster) = live.store.cluster() else { return Ok(None) };
    let start = start_following(live, cluster, thread, run_uuid, memory);
    let Some(feed) = live.followed.get_or_make(&copy_name(thread, run_uuid), start).await? else { return Ok(None) };
    let is_short = || place.is_some_and(|place| !place.is_in_preamble && place.in_journal(&feed).is_none());
    let mut size = 0;
    let mut grew_at = Instant::now();
    while is_short() && !feed.is_ended() && !feed.is_closed() && grew_at.elapsed() < GRACE {
        sleep(PIECE_POLL).await;
        let size_now = feed.with_journal(<[u8]>::len);
        // A long journal comes a piece at a time.
        if size_now >= size + PIECE_SIZE {
            size = size_now;
            grew_at = Instant::now();
        }
    }
    Ok(Some(feed))
}

/// With the thread in it, so that what a reader of another thread is told about the run holds for nobody else.
pub fn copy_name(thread: &Thread, run_uuid: &str) -> String {
    format!("{} {run_uuid}", thread.uuid)
}

async fn start_following(
    live: &Arc<Live>,
    cluster: &dyn Cluster,
    thread: &Thread,
    run_uuid: &str,
    memory: &Reservation,
) -> Result<Option<Arc<Feed>>, ReadError> {
    let mut source = Source::new(run_uuid, memory.split_off(0));
    let mut pieces = Vec::new();
    // With the first piece of the journal, the copy has its `RUN_STARTED`.
    while pieces.len() < 2 {
        if pieces.is_empty() && thread.running.as_deref() != Some(run_uuid) && source.began_at.elapsed() > GRACE {
            return Ok(None);
        }
        let Some(more) = source.poll(cluster).await? else { return Ok(None) };
        pieces.extend(more);
    }
    let Some(preamble) = pieces[0].strip_prefix(format!("{}\n", thread.uuid).as_bytes()) else { return Ok(None) };
    let snapshots = preamble[Cursor::after_first_event(preamble).offset()..].to_vec();
    let snapshots = SnapshotSource::Encoded(Snapshots::new(snapshots, &source.memory));
    let feed = Feed::new(run_uuid.to_owned(), thread.uuid.clone()).with_snapshots(snapshots);
    let feed = Arc::new(feed.with_memory(source.memory.clone()));
    feed.publish(&pieces[1..].concat());

    let memory = source.memory.clone();
    let follower = Follower { live: Arc::clone(live), thread: thread.clone(), feed: Arc::downgrade(&feed), source };
    live.runs.tasks.spawn(off_worker_when_large(memory, Box::pin(follower.run())));
    Ok(Some(feed))
}

/// A run's pieces in the store.
struct Source {
    run_uuid: String,
    /// Covers the pieces so far.
    memory: Reservation,
    next: i64,
    began_at: Instant,
    ask_at: Instant,
    /// When the run counts as gone, unless it shows signs of life first.
    gone_at: Instant,
    is_leased: bool,
}

impl Source {
    fn new(run_uuid: &str, memory: Reservation) -> Self {
        let now = Instant::now();
        let run_uuid = run_uuid.to_owned();
        Self { run_uuid, memory, next: 0, began_at: now, ask_at: now, gone_at: now + GRACE, is_leased: true }
    }

    /// The next pieces, of which there may be none yet. `None` if the run has no lease and nothing more has come.
    async fn poll(&mut self, cluster: &dyn Cluster) -> Result<Option<Vec<Vec<u8>>>, ReadError> {
        if Instant::now() >= self.ask_at {
            let _turn = self.memory.turn_to_read().await?;
            cluster.signal(slice::from_ref(&self.run_uuid), Signal::Watch).await?;
            self.ask_at = Instant::now() + REMINDER;
        }
        sleep(PIECE_POLL).await;
        let turn = self.memory.turn_to_read().await?;
        let (pieces, leased) = cluster.pieces(&self.run_uuid, self.next).await?;
        self.memory.grow(pieces.iter().map(Vec::len).sum()).await?;
        self.memory.set_at_rest(self.memory.bytes());
        drop(turn);
        self.is_leased = leased;
        let now = Instant::now();
        if !pieces.is_empty() {
            self.next += pieces.len() as i64;
            self.ask_at = now + REMINDER;
        }
        if leased || !pieces.is_empty() {
            self.gone_at = self.gone_at.max(now + GRACE);
        }
        Ok((now < self.gone_at).then_some(pieces))
    }
}

/// When this is dropped, a copy that has not ended is closed and forgotten.
struct Follower {
    live: Arc<Live>,
    thread: Thread,
    feed: Weak<Feed>,
    source: Source,
}

impl Follower {
    async fn run(mut self) {
        let live = Arc::clone(&self.live);
        let Some(cluster) = live.store.cluster() else { return };
        let mut reached_at = Instant::now();
        while let Some(feed) = self.feed.upgrade().filter(|feed| !feed.is_ended() && !feed.is_closed()) {
            if self.copy_more(cluster, &feed).await.is_ok() {
                reached_at = Instant::now();
            } else if reached_at.elapsed() > OUTAGE {
                return;
            } else {
                self.source.gone_at = Instant::now() + RECOVERY;
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn copy_more(&mut self, cluster: &dyn Cluster, feed: &Feed) -> Result<(), ReadError> {
        if let Some(pieces) = self.source.poll(cluster).await? {
            feed.publish(&pieces.concat());
            if self.source.is_leased || !pieces.is_empty() || !self.has_passed_on(feed).await? {
                return Ok(());
            }
        }
        settle(&self.live, &self.thread, feed).await
    }

    /// If so, there are no last pieces to wait for.
    async fn has_passed_on(&self, feed: &Feed) -> Result<bool, ReadError> {
        if self.thread.recoverable_run().is_none() {
            return Ok(false);
        }
        let now = read_again(&self.live, &self.thread, feed).await?;
        Ok(now.is_some_and(|now| now.has_passed_on(&feed.run_uuid)))
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if let Some(feed) = self.feed.upgrade().filter(|feed| !feed.is_ended()) {
            feed.close();
            self.live.followed.forget(&copy_name(&self.thread, &feed.run_uuid));
        }
    }
}
