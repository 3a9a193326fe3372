//! What can be done to a thread from outside its run: watch it, cancel its run, delete it.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use tokio::time::{Instant, sleep, timeout};

use super::feed::{Feed, Scene};
use super::offer::upstream_thread_id;
use super::replicas;
use super::subscriber::{Place, Start, Subscriber};
use crate::agui::{Dialect, Ending, Journal, RunIds};
use crate::config::Agent;
use crate::gateway::Gateway;
use crate::refusal::{Cause, Refusal};
use crate::store::{self, Conversation, Signal, Thread};
use crate::upstream::Caller;

const POLL: Duration = Duration::from_millis(10);

/// How long a request waits for a run that has been told to stop.
const STOP_WAIT: Duration = Duration::from_secs(10);

pub fn require_owner(thread: &Thread, caller: &Caller) -> Result<(), Refusal> {
    if thread.owner == caller.owner {
        Ok(())
    } else {
        Err(Cause::Forbidden.because("the thread belongs to another caller"))
    }
}

pub struct Watch<'a> {
    pub dialect: Dialect,
    pub last_event_id: Option<&'a str>,
    /// What to call the run if the thread is idle and there is only its snapshots to send.
    pub run_id: Option<&'a str>,
    pub request_id: &'a str,
}

/// The rest of the run that `last_event_id` is from; or else snapshots, and the live run if there is one.
pub async fn watch(gateway: &Arc<Gateway>, mut thread: Thread, watch: Watch<'_>) -> Result<Subscriber, Refusal> {
    let resume = watch.last_event_id.and_then(Place::parse);
    let subscribe = |feed: Arc<Feed>| {
        let place = resume.filter(|(token, place)| *token == feed.token && place.is_in(&feed));
        Subscriber::new(gateway, feed, watch.dialect, place.map_or(Start::Joining, |(_, place)| Start::After(place)))
    };
    let mut awaited = resume.map(|(token, _)| token.to_owned());
    if let Some((token, place)) = resume
        && let Some(feed) = find(gateway, &thread, token, Some(place)).await?
        && place.is_in(&feed)
    {
        return Ok(subscribe(feed));
    }
    loop {
        if let Some(token) = thread.running.clone() {
            if let Some(feed) = find(gateway, &thread, &token, None).await? {
                return Ok(subscribe(feed));
            }
            // The run is just beginning or has just ended.
            awaited = Some(token);
            sleep(POLL).await;
        }
        let conversation =
            reload(gateway, &thread).await?.ok_or_else(|| Cause::NotFound.because("the thread has been deleted"))?;
        if conversation.thread.running.is_none() {
            return Ok(subscribe(Arc::new(idle_feed(gateway, conversation, awaited.as_deref(), &watch))));
        }
        thread = conversation.thread;
    }
}

async fn find(
    gateway: &Arc<Gateway>,
    thread: &Thread,
    token: &str,
    place: Option<Place>,
) -> store::Result<Option<Arc<Feed>>> {
    let feed = match gateway.runs.own(token) {
        None if uuid::Uuid::try_parse(token).is_ok() => replicas::follow(gateway, thread, token, place).await?,
        own => own,
    };
    Ok(feed.filter(|feed| feed.thread_key == thread.key))
}

pub(super) async fn reload(gateway: &Gateway, thread: &Thread) -> store::Result<Option<Conversation>> {
    Ok(gateway.store.conversation(&thread.id, "").await?.filter(|found| found.thread.key == thread.key))
}

pub fn hidden_state_keys(gateway: &Gateway, thread: &Thread) -> Option<Arc<[String]>> {
    gateway.config.load().agent(Some(&thread.agent)).map(|agent| Arc::clone(&agent.hidden_state_keys))
}

/// A run made of snapshots. It repeats the last run's failure only to a reader that was waiting for that run.
fn idle_feed(gateway: &Gateway, conversation: Conversation, awaited: Option<&str>, watch: &Watch<'_>) -> Feed {
    let Conversation { thread, messages, state, .. } = conversation;
    let last_run = thread.standing.last_run.as_ref();
    let run = watch.run_id.or(last_run.map(|run| run.id.as_str())).unwrap_or(&thread.key).to_owned();
    let ids = RunIds { thread: thread.id.clone(), run, request: watch.request_id.to_owned() };
    let mut journal = Journal::started(&ids);
    journal.end(&thread.standing.outcome(ids.clone(), awaited));
    // Which keys are hidden is known only while the agent is configured, so without it all are.
    let hidden = hidden_state_keys(gateway, &thread);
    let state = state.filter(|_| hidden.is_some()).map(Arc::new);
    let scene = Scene { ids, messages: Arc::new(messages), state, hidden_state_keys: hidden.unwrap_or_default() };
    let feed = Feed::new(format!("{}.{}", thread.key, thread.version), thread.key, Some(scene));
    feed.publish(journal.pending());
    feed
}

/// Stops the thread's run, wherever it is, and waits for its end. Returns whether there was one.
pub async fn cancel(gateway: &Gateway, thread: &Thread) -> store::Result<bool> {
    let Some(token) = &thread.running else { return Ok(false) };
    if let Some(cluster) = gateway.store.cluster().filter(|_| gateway.runs.own(token).is_none()) {
        cluster.signal(token, Signal::Cancel).await?;
    }
    await_end(gateway, thread, |feed| feed.stop(Ending::Cancelled)).await?;
    Ok(true)
}

/// A client that stops a run and sends its next message at once should not find the thread busy.
/// Returns whether the thread's run has now ended.
pub(super) async fn await_stopping(gateway: &Gateway, thread: &Thread) -> store::Result<bool> {
    match thread.running.as_deref().and_then(|token| gateway.runs.own(token)) {
        Some(feed) if feed.stop_requested().is_some() => await_end(gateway, thread, |_| ()).await,
        Some(_) => Ok(false),
        // It is on another replica, or has ended since the thread was read.
        None => has_moved_on(gateway, thread).await,
    }
}

async fn has_moved_on(gateway: &Gateway, thread: &Thread) -> store::Result<bool> {
    Ok(gateway.store.thread(&thread.id).await?.is_none_or(|now| now.running != thread.running))
}

async fn await_end(gateway: &Gateway, thread: &Thread, if_here: impl Fn(&Feed)) -> store::Result<bool> {
    let give_up = Instant::now() + STOP_WAIT;
    let mut pause = POLL / 8;
    while Instant::now() < give_up {
        let here = thread.running.as_deref().and_then(|token| gateway.runs.own(token)).inspect(|feed| if_here(feed));
        sleep(pause).await;
        pause = (pause * 2).min(POLL * 8);
        // A feed ends after the thread is free, once the run's place in the limits is too.
        let has_ended = match here {
            Some(feed) => feed.is_ended(),
            None => has_moved_on(gateway, thread).await?,
        };
        if has_ended {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Deletes the upstream's copy of a thread where that can be done, then the thread if it is still as it was read.
/// `headers` carry the owner's identity.
pub async fn delete(
    gateway: &Gateway,
    thread: &Thread,
    agent: Option<&Agent>,
    headers: &HeaderMap,
) -> store::Result<bool> {
    const UPSTREAM_WAIT: Duration = Duration::from_secs(5);
    // Ids that are passed through can be claimed again, so the upstream's copy has to be gone before the thread is.
    if let Some(agent) = agent.filter(|_| thread.standing.last_run.is_some()) {
        let (upstream, owner) = (&agent.upstream, Caller { owner: thread.owner.clone() });
        let forget = async {
            let link = upstream.link(upstream.attempts().endpoint(), headers)?;
            upstream.adapter.forget(&link, upstream_thread_id(agent, thread), &owner).await
        };
        let failure = timeout(UPSTREAM_WAIT, forget)
            .await
            .map_or(Some("timeout"), |done| done.err().map(|error| error.reason.name()));
        if let Some(reason) = failure {
            tracing::warn!(
                agent = agent.id,
                upstream_thread = upstream_thread_id(agent, thread),
                reason,
                "the upstream's copy of a thread was not deleted"
            );
        }
    }
    gateway.store.delete(thread).await
}
