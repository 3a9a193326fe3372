//! Attaches a reader to a thread, whether or not it has a run.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::feed::Feed;
use super::retold::{record_of, retold};
use super::snapshots::{SnapshotSource, Snapshots, snapshots_of};
use super::subscriber::{Place, Start, Subscriber};
use super::{Live, replicas};
use crate::agui::{Dialect, Ending, Journal, RunIds};
use crate::memory::Reservation;
use crate::refusal::{Cause, Refusal};
use crate::store::{Conversation, Metered, ReadError};
use crate::thread::{RunRecord, Thread};

const POLL: Duration = Duration::from_millis(10);
const TAKEOVER_POLL: Duration = Duration::from_millis(50);

/// About what the server buffers for a reader that has stopped reading.
pub(super) const READER_MEMORY: usize = 96 << 10;

pub struct Watch<'a> {
    pub dialect: Dialect,
    pub last_event_id: Option<&'a str>,
    /// What to call the run if the thread is idle and there is only its snapshots to send.
    pub run_id: Option<&'a str>,
    pub request_id: &'a str,
    /// Is left with what the reader holds by itself.
    pub memory: &'a Reservation,
}

/// The rest of the run that `last_event_id` is from; or else snapshots, and the live run if there is one.
pub async fn watch(live: &Arc<Live>, mut thread: Thread, watch: Watch<'_>) -> Result<Subscriber, Refusal> {
    attach(live, &mut thread, watch, None).await
}

/// `thread` is left as it was last read. If the run with the UUID `awaited` is over, the reader is told how it ended.
pub(super) async fn attach(
    live: &Arc<Live>,
    thread: &mut Thread,
    watch: Watch<'_>,
    awaited: Option<String>,
) -> Result<Subscriber, Refusal> {
    let memory = watch.memory;
    memory.grow(READER_MEMORY).await?;
    let resume = watch.last_event_id.and_then(Place::parse);
    if let Some((run_uuid, place)) = resume
        && !thread.has_passed_on(run_uuid)
        && let Some(feed) = find(live, thread, run_uuid, Some(place), memory).await?
        && let Some(start) = start_after(live, &feed, place, memory).await?
    {
        memory.shrink_to(READER_MEMORY);
        return Ok(Subscriber::new(live, feed, watch.dialect, start));
    }

    let mut awaited = resume.map(|(run_uuid, _)| run_uuid.to_owned()).or(awaited);
    let mut unsought = resume.map(|(run_uuid, _)| run_uuid);
    let (feed, own_bytes) = loop {
        if let Some(run_uuid) = unsought.take_if(|run_uuid| thread.run_named(run_uuid).is_none())
            && let Some(feed) = earlier_failure(live, thread, run_uuid, memory).await?
        {
            memory.shrink_to(READER_MEMORY + feed.with_journal(<[u8]>::len));
            return Ok(Subscriber::new(live, feed, watch.dialect, Start::Beginning { with_ids: true }));
        }
        if let Some(run_uuid) = &thread.running {
            if let Some(feed) = find(live, thread, run_uuid, None, memory).await? {
                break (feed, 0);
            }
            // The run is just beginning or has just ended.
            awaited = Some(run_uuid.clone());
            sleep(POLL).await;
        } else if let Some(run_uuid) = thread.unfinished_run() {
            awaited = Some(run_uuid.to_owned());
            sleep(TAKEOVER_POLL).await;
        } else if let Some(feed) = idle_feed(live, thread, awaited.as_deref(), &watch).await? {
            let own_bytes = feed.with_journal(<[u8]>::len);
            break (Arc::new(feed), own_bytes);
        }
        memory.shrink_to(READER_MEMORY);
        let found = Metered { store: &*live.store, memory }.thread(&thread.id).await?;
        let same = found.filter(|found| found.uuid == thread.uuid);
        *thread = same.ok_or_else(|| Cause::NotFound.because("the thread has been deleted"))?;
    };
    let continued = match resume {
        Some((run_uuid, place)) if run_uuid == feed.run_uuid => start_after(live, &feed, place, memory).await?,
        _ => None,
    };
    let start = match continued {
        Some(start) => start,
        None => Start::joining(&feed, snapshots_of(live, &feed, memory).await?),
    };
    memory.shrink_to(READER_MEMORY + own_bytes);
    Ok(Subscriber::new(live, feed, watch.dialect, start))
}

pub(super) async fn find(
    live: &Arc<Live>,
    thread: &Thread,
    run_uuid: &str,
    place: Option<Place>,
    memory: &Reservation,
) -> Result<Option<Arc<Feed>>, ReadError> {
    let feed = match live.runs.own(run_uuid) {
        None if uuid::Uuid::try_parse(run_uuid).is_ok() => {
            replicas::follow(live, thread, run_uuid, place, memory).await?
        }
        own => own,
    };
    Ok(feed.filter(|feed| feed.thread_uuid == thread.uuid))
}

/// The reader of a run that failed or was stopped must not get the ending of a later one.
async fn earlier_failure(
    live: &Live,
    thread: &Thread,
    run_uuid: &str,
    memory: &Reservation,
) -> Result<Option<Arc<Feed>>, ReadError> {
    let record = record_of(live, thread, run_uuid, memory).await?;
    let Some(run) = record.filter(|run| !run.ending().is_complete()) else { return Ok(None) };
    let ids = RunIds { thread: thread.id.clone(), run: run.id.clone(), request: run.request_id.clone() };
    Ok(Some(retold(live, thread, reload(live, thread, memory).await?, Some(&run), ids)))
}

/// `None` if the feed has no event at `place`.
async fn start_after(live: &Live, feed: &Feed, place: Place, memory: &Reservation) -> Result<Option<Start>, ReadError> {
    if !place.is_in_preamble {
        return Ok(place.in_journal(feed).map(Start::After));
    }
    Ok(snapshots_of(live, feed, memory).await?.and_then(|snapshots| Start::in_preamble(feed, snapshots, place)))
}

pub(super) async fn reload(
    live: &Live,
    thread: &Thread,
    memory: &Reservation,
) -> Result<Option<Conversation>, ReadError> {
    let found = Metered { store: &*live.store, memory }.conversation(&thread.id, "", &[]).await?;
    Ok(found.filter(|found| found.thread.uuid == thread.uuid))
}

/// A run made of snapshots. It repeats the last run's failure only to a reader that was waiting for that run.
/// `None` if the thread has changed since it was read.
async fn idle_feed(
    live: &Live,
    thread: &Thread,
    awaited: Option<&str>,
    watch: &Watch<'_>,
) -> Result<Option<Feed>, ReadError> {
    let name = format!("{}.{}", thread.uuid, thread.version);
    let view = live.config.load().view_of(thread);
    let encode = async {
        let stored = reload(live, thread, watch.memory).await?;
        let Some(mut stored) = stored.filter(|stored| stored.thread.version == thread.version) else { return Ok(None) };
        stored.messages.extend(stored.thread.machine.shown_while_held().into_iter().flatten());
        Ok(Some(Snapshots::encode(&stored.messages, stored.state.as_ref(), &view, watch.memory)))
    };
    let Some(snapshots) = live.snapshots.get_or_make(&format!("{name} {}", view.name()), encode).await? else {
        return Ok(None);
    };

    // The snapshots end well, which is not to be taken for the ending of a run that did not.
    let last_run = thread.last_run.as_deref();
    let unfinished = last_run.filter(|run| !run.ending().is_complete() && !awaited.is_some_and(|id| run.is_named(id)));
    let own_id = last_run.filter(|_| unfinished.is_none()).map_or(&thread.uuid, |run| &run.id);
    let run = watch.run_id.unwrap_or(own_id).to_owned();
    let ids = RunIds { thread: thread.id.clone(), run, request: watch.request_id.to_owned() };
    let mut journal = Journal::started(&ids);
    let mut outcome = thread.outcome(ids, awaited);
    outcome.metadata.extend(unfinished.map(|run| ("lastRun".to_owned(), how_it_ended(run))));
    journal.end(&outcome);
    let feed = Feed::new(name, thread.uuid.clone()).with_snapshots(SnapshotSource::Encoded(snapshots));
    feed.publish(journal.pending());
    Ok(Some(feed))
}

fn how_it_ended(run: &RunRecord) -> Value {
    let ending = run.ending();
    let reason = if let Ending::Failed(reason) = &ending { Some(reason.name()) } else { None };
    json!({"id": run.id, "outcome": ending.label(), "reason": reason})
}
