//! Keeps a local copy of another replica's run, for as long as somebody here reads it.

use std::collections::HashMap;
use std::slice;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{OUTAGE, PIECE_POLL, RETRY_PAUSE};
use crate::agui::{Ending, Journal, Outcome, Reason, RunIds, visible_state};
use crate::live::subscriber::Place;
use crate::live::watch::{hidden_state_keys, reload};
use crate::live::{Feed, Live};
use crate::store::{self, Cluster, LEASE, Signal, Thread};

/// How long the last pieces of a run may trail the end of its lease.
const GRACE: Duration = Duration::from_secs(1);

/// How long the run's replica gets to renew its lease once the store is back.
const RECOVERY: Duration = Duration::from_secs(10);

/// How long a run may be silent before it is asked for again, in case the store has lost a piece.
const REMINDER: Duration = Duration::from_secs(3);

/// The copies, by run. Their readers own them.
#[derive(Default)]
pub struct Followed(Mutex<HashMap<String, Weak<Feed>>>);

impl Followed {
    fn get(&self, run_uuid: &str) -> Option<Arc<Feed>> {
        self.0.lock().get(run_uuid)?.upgrade().filter(|feed| !feed.is_closed())
    }

    /// Closes every copy without a terminal event: the runs go on, and readers can continue through another replica.
    pub fn close_all(&self) {
        let feeds: Vec<_> = self.0.lock().values().filter_map(Weak::upgrade).collect();
        feeds.iter().for_each(|feed| feed.close());
    }
}

/// A local copy of another replica's run, which reaches at least to `place` if the run does. `None` if it is gone.
pub async fn follow(
    live: &Arc<Live>,
    thread: &Thread,
    run_uuid: &str,
    place: Option<Place>,
) -> store::Result<Option<Arc<Feed>>> {
    let Some(cluster) = live.store.cluster() else { return Ok(None) };
    let feed = match live.followed.get(run_uuid) {
        Some(feed) => Some(feed),
        None => start_following(live, cluster, thread, run_uuid).await?,
    };
    let Some(feed) = feed else { return Ok(None) };
    let give_up = Instant::now() + GRACE;
    while place.is_some_and(|place| !place.is_in(&feed)) && !feed.is_ended() && Instant::now() < give_up {
        sleep(PIECE_POLL).await;
    }
    Ok(Some(feed))
}

async fn start_following(
    live: &Arc<Live>,
    cluster: &dyn Cluster,
    thread: &Thread,
    run_uuid: &str,
) -> store::Result<Option<Arc<Feed>>> {
    let mut source = Source::new(run_uuid);
    let mut pieces = Vec::new();
    // With the first piece of the journal, the copy has its `RUN_STARTED`.
    while pieces.len() < 2 {
        if thread.running.as_deref() != Some(run_uuid) && source.began_at.elapsed() > GRACE {
            return Ok(None);
        }
        let Some(more) = source.poll(cluster).await? else { return Ok(None) };
        pieces.extend(more);
    }
    let Some(preamble) = pieces[0].strip_prefix(format!("{}\n", thread.uuid).as_bytes()) else { return Ok(None) };
    let feed = Arc::new(Feed::new(run_uuid.to_owned(), thread.uuid.clone(), None).with_preamble(preamble.to_vec()));
    feed.publish(&pieces[1..].concat());

    live.followed.0.lock().insert(run_uuid.to_owned(), Arc::downgrade(&feed));
    let follower = Follower { live: Arc::clone(live), thread: thread.clone(), feed: Arc::downgrade(&feed), source };
    live.runs.tasks.spawn(follower.run());
    Ok(Some(feed))
}

/// A run's pieces in the store.
struct Source {
    run_uuid: String,
    next: i64,
    began_at: Instant,
    ask_at: Instant,
    /// When the run counts as gone, unless it shows signs of life first.
    gone_at: Instant,
}

impl Source {
    fn new(run_uuid: &str) -> Self {
        let now = Instant::now();
        let run_uuid = run_uuid.to_owned();
        Self { run_uuid, next: 0, began_at: now, ask_at: now, gone_at: now + GRACE }
    }

    /// The next pieces, of which there may be none yet. `None` if the run has no lease and nothing more has come.
    async fn poll(&mut self, cluster: &dyn Cluster) -> store::Result<Option<Vec<Vec<u8>>>> {
        if Instant::now() >= self.ask_at {
            cluster.signal(slice::from_ref(&self.run_uuid), Signal::Watch).await?;
            self.ask_at = Instant::now() + REMINDER;
        }
        sleep(PIECE_POLL).await;
        let (pieces, leased) = cluster.pieces(&self.run_uuid, self.next).await?;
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

/// When this is dropped, its copy is closed and forgotten.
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

    async fn copy_more(&mut self, cluster: &dyn Cluster, feed: &Feed) -> store::Result<()> {
        match self.source.poll(cluster).await? {
            Some(pieces) => {
                feed.publish(&pieces.concat());
                Ok(())
            }
            None => self.end_from_store(cluster, feed).await,
        }
    }

    /// Ends a copy whose source has dried up, with what the store knows of the thread and the run.
    async fn end_from_store(&self, cluster: &dyn Cluster, feed: &Feed) -> store::Result<()> {
        let Self { live, thread, .. } = self;
        // The run's replica may only be cut off. Without its lease it cannot belie what readers are told here.
        cluster.revoke(thread, LEASE).await?;
        let stored = reload(live, thread).await?;
        if stored.as_ref().is_some_and(|stored| stored.thread.running.as_ref() == Some(&feed.run_uuid)) {
            return Ok(());
        }
        let last_run = |thread: &Thread| thread.machine.last_run().cloned().filter(|run| run.uuid == feed.run_uuid);
        let (run, request) = last_run(thread).map(|run| (run.id, run.request_id)).unwrap_or_default();
        let ids = RunIds { thread: thread.id.clone(), run, request };
        let mut journal = feed.with_journal(Journal::taking_over);
        match stored.filter(|stored| last_run(&stored.thread).is_some()) {
            Some(stored) => {
                let hidden = hidden_state_keys(live, thread);
                let state = stored.state.as_ref().zip(hidden).map(|(state, hidden)| visible_state(state, &hidden));
                journal.restate(&stored.messages, state.as_deref());
                journal.end(&stored.thread.machine.outcome(ids, Some(&feed.run_uuid)));
            }
            None => journal.end(&Outcome::new(ids, Ending::Failed(Reason::Lost))),
        }
        feed.publish(journal.pending());
        Ok(())
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if let Some(feed) = self.feed.upgrade() {
            feed.close();
        }
        let mut followed = self.live.followed.0.lock();
        if followed.get(&self.source.run_uuid).is_some_and(|known| known.ptr_eq(&self.feed)) {
            followed.remove(&self.source.run_uuid);
        }
    }
}
