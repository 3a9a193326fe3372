//! Attaches a reader to a thread, whether or not it has a run.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Live;
use super::feed::{Feed, ThreadSnapshot};
use super::replicas;
use super::subscriber::{Place, Start, Subscriber};
use crate::agui::{Dialect, Journal, RunIds};
use crate::refusal::{Cause, Refusal};
use crate::store::{self, Conversation, Thread};

const POLL: Duration = Duration::from_millis(10);

pub struct Watch<'a> {
    pub dialect: Dialect,
    pub last_event_id: Option<&'a str>,
    /// What to call the run if the thread is idle and there is only its snapshots to send.
    pub run_id: Option<&'a str>,
    pub request_id: &'a str,
}

/// The rest of the run that `last_event_id` is from; or else snapshots, and the live run if there is one.
pub async fn watch(live: &Arc<Live>, mut thread: Thread, watch: Watch<'_>) -> Result<Subscriber, Refusal> {
    let resume = watch.last_event_id.and_then(Place::parse);
    let subscribe = |feed: Arc<Feed>| {
        let place = resume.filter(|(run_uuid, place)| *run_uuid == feed.run_uuid && place.is_in(&feed));
        Subscriber::new(live, feed, watch.dialect, place.map_or(Start::Joining, |(_, place)| Start::After(place)))
    };
    let mut awaited = resume.map(|(run_uuid, _)| run_uuid.to_owned());
    if let Some((run_uuid, place)) = resume
        && let Some(feed) = find(live, &thread, run_uuid, Some(place)).await?
        && place.is_in(&feed)
    {
        return Ok(subscribe(feed));
    }
    loop {
        if let Some(run_uuid) = thread.running.clone() {
            if let Some(feed) = find(live, &thread, &run_uuid, None).await? {
                return Ok(subscribe(feed));
            }
            // The run is just beginning or has just ended.
            awaited = Some(run_uuid);
            sleep(POLL).await;
        }
        let conversation =
            reload(live, &thread).await?.ok_or_else(|| Cause::NotFound.because("the thread has been deleted"))?;
        if conversation.thread.running.is_none() {
            return Ok(subscribe(Arc::new(idle_feed(live, conversation, awaited.as_deref(), &watch))));
        }
        thread = conversation.thread;
    }
}

async fn find(
    live: &Arc<Live>,
    thread: &Thread,
    run_uuid: &str,
    place: Option<Place>,
) -> store::Result<Option<Arc<Feed>>> {
    let feed = match live.runs.own(run_uuid) {
        None if uuid::Uuid::try_parse(run_uuid).is_ok() => replicas::follow(live, thread, run_uuid, place).await?,
        own => own,
    };
    Ok(feed.filter(|feed| feed.thread_uuid == thread.uuid))
}

pub(super) async fn reload(live: &Live, thread: &Thread) -> store::Result<Option<Conversation>> {
    Ok(live.store.conversation(&thread.id, "").await?.filter(|found| found.thread.uuid == thread.uuid))
}

pub fn hidden_state_keys(live: &Live, thread: &Thread) -> Option<Arc<[String]>> {
    live.config.load().agent(Some(&thread.agent)).map(|agent| Arc::clone(&agent.hidden_state_keys))
}

/// A run made of snapshots. It repeats the last run's failure only to a reader that was waiting for that run.
fn idle_feed(live: &Live, conversation: Conversation, awaited: Option<&str>, watch: &Watch<'_>) -> Feed {
    let Conversation { thread, messages, state, .. } = conversation;
    let last_run = thread.machine.last_run();
    let run = watch.run_id.or(last_run.map(|run| run.id.as_str())).unwrap_or(&thread.uuid).to_owned();
    let ids = RunIds { thread: thread.id.clone(), run, request: watch.request_id.to_owned() };
    let mut journal = Journal::started(&ids);
    journal.end(&thread.machine.outcome(ids.clone(), awaited));
    // Which keys are hidden is known only while the agent is configured, so without it all are.
    let hidden = hidden_state_keys(live, &thread);
    let state = state.filter(|_| hidden.is_some()).map(Arc::new);
    let snapshot =
        ThreadSnapshot { ids, messages: Arc::new(messages), state, hidden_state_keys: hidden.unwrap_or_default() };
    let feed = Feed::new(format!("{}.{}", thread.uuid, thread.version), thread.uuid, Some(snapshot));
    feed.publish(journal.pending());
    feed
}
