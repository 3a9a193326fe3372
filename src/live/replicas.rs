//! Runs across replicas: renewing leases, passing on cancels, and copying a journal to where its reader is.
//!
//! A journal goes through the store only once somebody on another replica asks for it. Piece 0 is the thread's key
//! and the preamble, and the later pieces are the journal.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Live;
use super::feed::Feed;
use super::subscriber::Place;
use super::watch::{hidden_state_keys, reload};
use crate::agui::{Ending, Journal, Outcome, Reason, RunIds, visible_state};
use crate::store::{self, Cluster, Signal, Thread};

const SIGNAL_POLL: Duration = Duration::from_millis(100);
const PIECE_POLL: Duration = Duration::from_millis(40);
/// A fifth of a lease's life, so several renewals in a row may fail.
const RENEWAL: Duration = Duration::from_secs(4);
/// How long the last pieces of a run may trail the end of its lease.
const GRACE: Duration = Duration::from_secs(1);
/// How long the store may be unreachable before a copy is given up. A lease has expired by then.
const OUTAGE: Duration = Duration::from_secs(25);

/// Never returns. Does nothing unless the store is shared.
pub async fn coordinate(live: Arc<Live>) {
    if let Some(cluster) = live.store.cluster() {
        tokio::join!(renew_leases(&live, cluster), obey_signals(&live, cluster));
    }
}

async fn renew_leases(live: &Live, cluster: &dyn Cluster) {
    let mut pause = RENEWAL;
    loop {
        sleep(pause).await;
        let feeds = live.runs.live();
        let run_uuids: Vec<String> = feeds.iter().map(|feed| feed.run_uuid.clone()).collect();
        let renewed = if run_uuids.is_empty() { Ok(Vec::new()) } else { cluster.renew(&run_uuids).await };
        pause = if renewed.is_ok() { RENEWAL } else { RENEWAL / 4 };
        match renewed.map(HashSet::<String>::from_iter) {
            Ok(held) => feeds
                .iter()
                .filter(|feed| !held.contains(&feed.run_uuid))
                .for_each(|feed| feed.stop(Ending::Failed(Reason::Lost))),
            Err(error) => tracing::error!(%error, "leases cannot be renewed"),
        }
    }
}

async fn obey_signals(live: &Arc<Live>, cluster: &dyn Cluster) {
    let publishing: Arc<Mutex<HashSet<String>>> = Arc::default();
    loop {
        sleep(SIGNAL_POLL).await;
        if !live.runs.has_any() {
            continue;
        }
        for (run_uuid, signal) in
            cluster.take_signals(&|run_uuid| live.runs.own(run_uuid).is_some()).await.unwrap_or_default()
        {
            let Some(feed) = live.runs.own(&run_uuid) else { continue };
            if signal == Signal::Cancel {
                feed.stop(Ending::Cancelled);
            } else if publishing.lock().insert(run_uuid) {
                let (shared, publishing) = (Arc::clone(live), Arc::clone(&publishing));
                live.runs.tasks.spawn(async move {
                    publish(&shared, &feed).await;
                    publishing.lock().remove(&feed.run_uuid);
                });
            }
        }
    }
}

async fn publish(live: &Live, feed: &Feed) -> Option<()> {
    let cluster = live.store.cluster()?;
    feed.mark_resumable();
    // An earlier copy may have got part of the way.
    let (earlier, _) = cluster.pieces(&feed.run_uuid, 0).await.ok()?;
    let mut offset: usize = earlier.iter().skip(1).map(Vec::len).sum();
    for number in earlier.len() as i64.. {
        let piece = match number {
            0 => [feed.thread_uuid.as_bytes(), b"\n", feed.preamble()].concat(),
            _ => loop {
                let ended = feed.is_ended();
                match feed.with_journal(|journal| journal.get(offset..).map(<[u8]>::to_vec))? {
                    piece if !piece.is_empty() => break piece,
                    _ if ended => return Some(()),
                    _ => sleep(PIECE_POLL).await,
                }
            },
        };
        let give_up = Instant::now() + OUTAGE;
        while cluster.put_piece(&feed.run_uuid, number, &piece).await.is_err() {
            (Instant::now() < give_up && !live.is_draining()).then_some(())?;
            sleep(GRACE / 4).await;
        }
        offset += if number == 0 { 0 } else { piece.len() };
    }
    None
}

/// A local copy of another replica's run, which reaches at least to `place` if the run does. `None` if it is gone.
pub(super) async fn follow(
    live: &Arc<Live>,
    thread: &Thread,
    run_uuid: &str,
    place: Option<Place>,
) -> store::Result<Option<Arc<Feed>>> {
    let Some(cluster) = live.store.cluster() else { return Ok(None) };
    let known = live.runs.followed.lock().get(run_uuid).cloned();
    let Some(feed) = (match known {
        None => start_following(live, cluster, thread, run_uuid).await?,
        known => known,
    }) else {
        return Ok(None);
    };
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
    cluster.signal(run_uuid, Signal::Watch).await?;
    let mut alive_at = Instant::now();
    let pieces = loop {
        let (pieces, leased) = cluster.pieces(run_uuid, 0).await?;
        if pieces.len() >= 2 {
            break pieces;
        }
        if leased && thread.running.as_deref() == Some(run_uuid) {
            alive_at = Instant::now();
        } else if alive_at.elapsed() > GRACE {
            return Ok(None);
        }
        sleep(PIECE_POLL).await;
    };
    let Some(preamble) = pieces[0].strip_prefix(format!("{}\n", thread.uuid).as_bytes()) else { return Ok(None) };
    let feed = Arc::new(Feed::new(run_uuid.to_owned(), thread.uuid.clone(), None).with_preamble(preamble.to_vec()));
    feed.publish(&pieces[1..].concat());
    let shared = Arc::clone(live.runs.followed.lock().entry(run_uuid.to_owned()).or_insert_with(|| Arc::clone(&feed)));
    if Arc::ptr_eq(&shared, &feed) {
        live.runs.tasks.spawn(keep_following(Arc::clone(live), thread.clone(), feed, pieces.len() as i64));
    }
    Ok(Some(shared))
}

async fn keep_following(live: Arc<Live>, thread: Thread, feed: Arc<Feed>, mut next: i64) {
    let (mut alive_at, mut reached_at) = (Instant::now(), Instant::now());
    while let Some(cluster) = live.store.cluster().filter(|_| !feed.is_ended()) {
        {
            let mut followed = live.runs.followed.lock();
            // The map and this task are two holders. Any other is a reader, and new ones come only through the map.
            if Arc::strong_count(&feed) <= 2 {
                followed.remove(&feed.run_uuid);
                return;
            }
        }
        sleep(PIECE_POLL).await;
        let mut is_gone = reached_at.elapsed() > OUTAGE;
        if let Ok((pieces, leased)) = cluster.pieces(&feed.run_uuid, next).await {
            reached_at = Instant::now();
            alive_at = if leased || !pieces.is_empty() { reached_at } else { alive_at };
            is_gone = alive_at.elapsed() > GRACE;
            next += pieces.len() as i64;
            feed.publish(&pieces.concat());
        }
        if !feed.is_ended() && (is_gone || feed.stop_requested().is_some()) {
            end_from_store(&live, &thread, &feed).await;
        }
    }
    live.runs.followed.lock().remove(&feed.run_uuid);
}

/// Ends a copy whose source has dried up, with what the store knows of the thread and the run.
async fn end_from_store(live: &Live, thread: &Thread, feed: &Feed) {
    let run = thread.machine.last_run.as_ref().filter(|run| run.uuid == feed.run_uuid);
    let (run, request) = run.map(|run| (run.id.clone(), run.request_id.clone())).unwrap_or_default();
    let ids = RunIds { thread: thread.id.clone(), run, request };
    let mut journal = feed.with_journal(Journal::taking_over);
    let stored = if feed.stop_requested().is_some() { None } else { reload(live, thread).await.ok().flatten() };
    match stored.filter(|stored| stored.thread.machine.last_run.as_ref().is_some_and(|run| run.uuid == feed.run_uuid)) {
        Some(stored) => {
            let hidden = hidden_state_keys(live, thread);
            let state =
                stored.state.as_ref().zip(hidden.as_deref()).map(|(state, hidden)| visible_state(state, hidden));
            journal.restate(&stored.messages, state.as_deref());
            journal.end(&stored.thread.machine.outcome(ids, Some(&feed.run_uuid)));
        }
        None => journal.end(&Outcome::new(ids, feed.stop_requested().cloned().unwrap_or(Ending::Failed(Reason::Lost)))),
    }
    feed.publish(journal.pending());
}
