//! One stream of a thread's runs, one after another, wherever they begin.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::{Instant, timeout_at};

use super::changes::{NewRuns, Watcher};
use super::queued::{Awaited, Rest, queued_run_of};
use super::snapshots::snapshots_of;
use super::watch::{READER_MEMORY, attach};
use super::{Live, Start, Subscriber, Watch};
use crate::agui::{Dialect, KEEP_ALIVE};
use crate::alarm::Alarm;
use crate::memory::{Reservation, off_worker_when_large};
use crate::refusal::{Cause, Refusal};
use crate::store::Metered;
use crate::thread::Thread;

/// About what a follower holds between runs.
const IDLE_MEMORY: usize = 16 << 10;

/// A queue can empty without a change to its thread.
const QUEUE_POLL: Duration = Duration::from_secs(2);

/// When the stream ends, at the latest. It also ends with the thread, the process and `limits.run_duration`.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    Closed,
    /// The thread has no run, and none that is about to begin.
    Idle,
    RunEnded,
}

pub struct Following {
    stage: Stage,
    keep_alive: Duration,
    last_write: Instant,
    quiet: Alarm,
}

enum Stage {
    Reading(Box<(Subscriber, Trail)>),
    Waiting(BoxFuture<'static, Result<Option<(Subscriber, Trail)>, Refusal>>),
    Ended,
    Broken,
}

/// How far a follower has got.
struct Trail {
    live: Arc<Live>,
    watcher: Watcher,
    new_runs: Arc<NewRuns>,
    /// Its id, UUID and owner.
    thread: (String, String, String),
    /// The UUID of the last run that the reader has had, and a version of the thread from that run or after it.
    run_uuid: String,
    version: i64,
    /// A queued run, whose rest comes first.
    awaited: Option<Box<Awaited>>,
    dialect: Dialect,
    request_id: String,
    memory: Reservation,
    until: Until,
    /// The credential was checked only once.
    ends_at: Instant,
}

/// What [`watch`](super::watch) gives, or the rest of a queued run, and then each later run.
pub async fn follow(
    live: &Arc<Live>,
    mut thread: Thread,
    watch: Watch<'_>,
    until: Until,
) -> Result<Following, Refusal> {
    let (config, new_runs) = (live.config.load_full(), Arc::default());
    let mut trail = Trail {
        live: Arc::clone(live),
        watcher: Watcher::with_runs(live, &thread, Some(Arc::clone(&new_runs))),
        new_runs,
        thread: (thread.id.clone(), thread.uuid.clone(), thread.owner.clone()),
        run_uuid: String::new(),
        version: 0,
        awaited: None,
        dialect: watch.dialect,
        request_id: watch.request_id.to_owned(),
        memory: watch.memory.clone(),
        until,
        ends_at: Instant::now() + config.limits.run_duration,
    };
    let stage = if let Some(run_id) = watch.last_event_id.and_then(queued_run_of) {
        trail.awaited = Some(Box::new(Awaited { thread, run_id }));
        Stage::Waiting(trail.next().boxed())
    } else {
        let first = attach(live, &mut thread, watch, None).await?;
        trail.note(&thread, &first);
        Stage::Reading(Box::new((first, trail)))
    };
    let keep_alive = config.server.keep_alive;
    Ok(Following { stage, keep_alive, last_write: Instant::now(), quiet: Alarm::default() })
}

impl Following {
    /// Whether it has come to a proper end.
    pub fn is_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended)
    }

    pub fn poll_bytes(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        loop {
            self.stage = match &mut self.stage {
                Stage::Reading(reading) => match ready!(reading.0.poll_bytes(cx)) {
                    Some(bytes) => return Poll::Ready(Some(bytes)),
                    None => self.after_run(),
                },
                Stage::Waiting(next) => match next.poll_unpin(cx) {
                    Poll::Ready(Ok(Some(reading))) => Stage::Reading(Box::new(reading)),
                    Poll::Ready(Ok(None)) => Stage::Ended,
                    Poll::Ready(Err(_)) => Stage::Broken,
                    Poll::Pending => {
                        let now = Instant::now();
                        ready!(self.quiet.poll(cx, now, self.last_write + self.keep_alive));
                        self.last_write = now;
                        return Poll::Ready(Some(Bytes::from_static(KEEP_ALIVE)));
                    }
                },
                Stage::Ended | Stage::Broken => return Poll::Ready(None),
            };
        }
    }

    fn after_run(&mut self) -> Stage {
        self.last_write = Instant::now();
        match std::mem::replace(&mut self.stage, Stage::Broken) {
            Stage::Reading(reading) if reading.0.is_ended() => match reading.1.until {
                Until::RunEnded => Stage::Ended,
                Until::Closed | Until::Idle => Stage::Waiting(reading.1.next().boxed()),
            },
            _ => Stage::Broken,
        }
    }
}

enum Found {
    Run(Box<Subscriber>),
    Nothing,
    End,
}

impl Trail {
    fn note(&mut self, thread: &Thread, reader: &Subscriber) {
        let read = reader.run_uuid().or(thread.last_run.as_deref().map(|run| run.uuid.as_str()));
        self.run_uuid = read.unwrap_or_default().to_owned();
        self.version = thread.version;
    }

    async fn next(mut self) -> Result<Option<(Subscriber, Self)>, Refusal> {
        let _counted = Counted::new(&self.live.open_streams);
        while Instant::now() < self.ends_at {
            self.memory.shrink_to(IDLE_MEMORY);
            let (memory, found) = (self.memory.clone(), async move { (self.look().await, self) });
            let (found, trail) = off_worker_when_large(memory, Box::pin(found)).await;
            self = trail;
            match found? {
                Found::Run(reader) => return Ok(Some((*reader, self))),
                Found::End => break,
                Found::Nothing if self.live.is_draining() => break,
                Found::Nothing => {}
            }
            self.memory.shrink_to(IDLE_MEMORY);
            let waits_for_queue = self.until == Until::Idle || self.awaited.is_some();
            let by = if waits_for_queue { Instant::now() + QUEUE_POLL } else { self.ends_at };
            timeout_at(by, self.watcher.changed()).await.ok();
        }
        match self.awaited {
            Some(_) => Err(Cause::ThreadBusy.because("the run is still to come")),
            None => Ok(None),
        }
    }

    async fn look(&mut self) -> Result<Found, Refusal> {
        let (live, memory) = (Arc::clone(&self.live), self.memory.clone());
        let request_id = self.request_id.clone();
        let watch = Watch {
            dialect: self.dialect,
            last_event_id: None,
            run_id: None,
            request_id: &request_id,
            memory: &memory,
        };
        if let Some(awaited) = &self.awaited {
            let Some(Rest { reader, run_uuid, version }) = awaited.rest(&live, &watch).await? else {
                return Ok(Found::Nothing);
            };
            (self.awaited, self.run_uuid, self.version) = (None, run_uuid, version);
            return Ok(Found::Run(Box::new(reader)));
        }

        let (id, uuid, owner) = &self.thread;
        let own = std::iter::from_fn(|| self.new_runs.lock().pop_front()).find(|run| run.version > self.version);
        if let Some(run) = own.filter(|run| run.owner == *owner) {
            memory.grow(READER_MEMORY).await?;
            let start = Start::joining(&run.feed, snapshots_of(&live, &run.feed, &memory).await?);
            memory.shrink_to(READER_MEMORY);
            (self.run_uuid, self.version) = (run.feed.run_uuid.clone(), run.version);
            return Ok(Found::Run(Box::new(Subscriber::new(&live, run.feed, self.dialect, start))));
        }

        let found = Metered { store: &*live.store, memory: &memory }.thread(id).await?;
        let Some(mut thread) = found.filter(|found| found.uuid == *uuid && found.owner == *owner) else {
            return Ok(Found::End);
        };
        let Some(newer) = thread.last_run.as_deref().filter(|run| !run.is_named(&self.run_uuid)) else {
            let is_idle = !thread.has_queue || thread.machine.is_paused();
            return Ok(if self.until == Until::Idle && is_idle { Found::End } else { Found::Nothing });
        };
        // A run of this process may have begun during the read, and is not to be passed over.
        if self.new_runs.lock().iter().any(|run| run.version > self.version) {
            return Ok(Found::Nothing);
        }
        let newer = Some(newer.uuid.clone());
        let reader = attach(&live, &mut thread, watch, newer).await?;
        self.note(&thread, &reader);
        Ok(Found::Run(Box::new(reader)))
    }
}

/// One more on a gauge, for as long as this lasts.
pub struct Counted(Gauge);

impl Counted {
    pub fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}
