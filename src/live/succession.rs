//! What becomes of the readers of a feed that its run has gone from: they follow the run to the process that has taken
//! it over, or get its ending from the store.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};

use super::feed::Successor;
use super::replicas::{OUTAGE, PIECE_POLL, copy_name};
use super::retold::{record_of, tell_the_end};
use super::snapshots::snapshots_of;
use super::watch::{find, reload};
use super::{Feed, Live};
use crate::agui::{Journal, RunIds};
use crate::memory::off_worker_when_large;
use crate::store::{LEASE, Metered, ReadError};
use crate::thread::Thread;

/// One of this process's runs goes on elsewhere. Its feed is looked after for as long as it has readers.
pub fn leave(live: &Arc<Live>, thread: Thread, feed: Arc<Feed>) {
    feed.mark_left();
    live.runs.retire(&feed);
    let (shared, memory) = (Arc::clone(live), feed.memory.clone());
    let look_after = async move {
        let (live, name, weak) = (shared, copy_name(&thread, &feed.run_uuid), Arc::downgrade(&feed));
        // From here on it is like the copy of another replica's run, which a shutdown closes.
        live.followed.get_or_make(&name, async { Ok(Some(feed)) }).await.ok();
        let mut reached_at = Instant::now();
        while let Some(feed) = weak.upgrade().filter(|feed| !feed.is_ended() && !feed.is_closed()) {
            match settle(&live, &thread, &feed).await {
                Ok(()) => reached_at = Instant::now(),
                Err(_) if reached_at.elapsed() > OUTAGE => feed.close(),
                Err(_) => {}
            }
            sleep(PIECE_POLL).await;
        }
        live.followed.forget(&name);
    };
    live.runs.tasks.spawn(off_worker_when_large(memory, Box::pin(look_after)));
}

/// Ends the feed or gives it a successor, unless the store shows that it is too early for either.
/// Boxed, because following the successor may lead here again.
pub(super) fn settle<'a>(
    live: &'a Arc<Live>,
    thread: &'a Thread,
    feed: &'a Feed,
) -> BoxFuture<'a, Result<(), ReadError>> {
    async move {
        // The run's replica may only be cut off. Without its lease it cannot belie what readers are told here.
        if let Some(cluster) = live.store.cluster() {
            cluster.revoke(thread, LEASE).await?;
        }
        match read_again(live, thread, feed).await?.filter(|now| is_still_running(now, feed)) {
            Some(now) => pass_to_successor(live, &now, feed).await,
            None => end_from_store(live, thread, feed).await,
        }
    }
    .boxed()
}

pub(super) async fn read_again(live: &Live, thread: &Thread, feed: &Feed) -> Result<Option<Thread>, ReadError> {
    let found = Metered { store: &*live.store, memory: &feed.memory.split_off(0) }.thread(&thread.id).await?;
    Ok(found.filter(|found| found.uuid == thread.uuid))
}

fn is_still_running(thread: &Thread, feed: &Feed) -> bool {
    thread.unfinished_run().is_some() && thread.run_named(&feed.run_uuid).is_some()
}

async fn pass_to_successor(live: &Arc<Live>, thread: &Thread, feed: &Feed) -> Result<(), ReadError> {
    let Some(run_uuid) = thread.running.as_deref().filter(|uuid| *uuid != feed.run_uuid) else { return Ok(()) };
    let memory = feed.memory.split_off(0);
    let Some(next) = find(live, thread, run_uuid, None, &memory).await? else { return Ok(()) };
    let snapshots = snapshots_of(live, &next, &memory).await?;
    feed.publish(feed.with_journal(Journal::taking_over).pending());
    feed.close_for(Successor { feed: next, snapshots });
    Ok(())
}

async fn end_from_store(live: &Live, thread: &Thread, feed: &Feed) -> Result<(), ReadError> {
    feed.memory.set_at_rest(0);
    let stored = reload(live, thread, &feed.memory).await?;
    if stored.as_ref().is_some_and(|stored| is_still_running(&stored.thread, feed)) {
        return Ok(());
    }
    let now = stored.as_ref().map_or(thread, |stored| &stored.thread);
    let record = record_of(live, now, &feed.run_uuid, &feed.memory).await?;
    let known = record.as_ref().or(thread.run_named(&feed.run_uuid));
    let (run, request) = known.map(|run| (run.id.clone(), run.request_id.clone())).unwrap_or_default();
    let mut journal = feed.with_journal(Journal::taking_over);
    tell_the_end(&mut journal, live, stored, record.as_ref(), RunIds { thread: thread.id.clone(), run, request });
    feed.publish(journal.pending());
    feed.memory.shrink_to(feed.with_journal(<[u8]>::len));
    Ok(())
}
