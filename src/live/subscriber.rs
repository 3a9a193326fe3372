//! One reader of a run: a place in its feed, turned into SSE bytes.

use std::cell::RefCell;
use std::mem::take;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::Instant;

use super::Live;
use super::feed::{Feed, Successor};
use super::snapshots::Snapshots;
use crate::agui::{Cursor, Dialect, Ending, KEEP_ALIVE, LongLines};
use crate::alarm::{Alarm, yield_turn};

/// About how much goes into one write.
const WRITE_SIZE: usize = 32 << 10;

/// Where a reader starts.
pub enum Start {
    /// The caller's own connection: it paces the run, and closing it cancels the run.
    Attached {
        with_ids: bool,
    },
    /// The caller of a detached run, or of one that has ended already.
    Beginning {
        with_ids: bool,
    },
    /// With the preamble, or what is left of it.
    Joining(Box<Preamble>),
    After(Cursor),
}

impl Start {
    pub(super) fn joining(feed: &Feed, snapshots: Option<Arc<Snapshots>>) -> Self {
        Self::Joining(Box::new(Preamble { lacks_first_event: true, ..Preamble::after_first_event(feed, snapshots) }))
    }

    /// For a reader that has had the run's `RUN_STARTED`.
    pub(super) fn going_on(feed: &Feed, snapshots: Option<Arc<Snapshots>>) -> Self {
        Self::Joining(Box::new(Preamble::after_first_event(feed, snapshots)))
    }

    /// `None` if the preamble has no event at `place`.
    pub(super) fn in_preamble(feed: &Feed, snapshots: Arc<Snapshots>, place: Place) -> Option<Self> {
        let base = first_event_size(feed);
        let cursor = Cursor::after(&snapshots.bytes, place.offset.checked_sub(base)?)?.counting_from(base);
        Some(Self::Joining(Box::new(Preamble { lacks_first_event: false, snapshots: Some(snapshots), cursor })))
    }
}

/// What a reader that joins late gets in place of the journal's first event: that event, then snapshots.
pub struct Preamble {
    lacks_first_event: bool,
    snapshots: Option<Arc<Snapshots>>,
    cursor: Cursor,
}

impl Preamble {
    fn after_first_event(feed: &Feed, snapshots: Option<Arc<Snapshots>>) -> Self {
        Self { lacks_first_event: false, snapshots, cursor: Cursor::default().counting_from(first_event_size(feed)) }
    }
}

pub(super) fn first_event_size(feed: &Feed) -> usize {
    feed.with_journal(Cursor::after_first_event).offset()
}

/// The place of an event. Its id is the run's UUID, a colon, `s` if it is in the preamble, and its offset.
#[derive(Clone, Copy)]
pub struct Place {
    pub(super) is_in_preamble: bool,
    offset: usize,
}

impl Place {
    /// Returns the run's UUID too.
    pub(super) fn parse(event_id: &str) -> Option<(&str, Self)> {
        let (run_uuid, rest) = event_id.trim().split_once(':')?;
        let offset = rest.trim_start_matches('s').parse().ok()?;
        Some((run_uuid, Self { is_in_preamble: rest.starts_with('s'), offset }))
    }

    pub(super) fn in_journal(self, feed: &Feed) -> Option<Cursor> {
        feed.with_journal(|journal| Cursor::after(journal, self.offset))
    }
}

/// The name of the feed that an event id is from. `None` if the id does not have the gateway's form.
pub fn feed_of(event_id: &str) -> Option<&str> {
    Place::parse(event_id).map(|(name, _)| name)
}

pub struct Subscriber {
    feed: Arc<Feed>,
    dialect: Dialect,
    attached: bool,
    id_prefix: Option<String>,
    preamble: Option<Box<Preamble>>,
    cursor: Cursor,
    /// The last piece was a full one, so there is most likely more.
    has_backlog: bool,
    /// The waker that the feed holds, and the offset that it was left at.
    parked: Option<(Waker, usize)>,
    keep_alive: Duration,
    last_write: Instant,
    quiet: Alarm,
    open_streams: Gauge,
}

impl Subscriber {
    pub fn new(live: &Live, feed: Arc<Feed>, dialect: Dialect, start: Start) -> Self {
        let attached = matches!(start, Start::Attached { .. });
        let with_ids = !matches!(start, Start::Attached { with_ids: false } | Start::Beginning { with_ids: false });
        let (preamble, cursor) = match start {
            Start::Attached { .. } | Start::Beginning { .. } => (None, Cursor::default()),
            Start::Joining(preamble) => (Some(preamble), feed.with_journal(Cursor::after_first_event)),
            Start::After(cursor) => (None, cursor),
        };
        if with_ids {
            feed.mark_resumable();
        }
        let keep_alive = live.config.load().server.keep_alive;
        live.open_streams.inc();
        Self {
            dialect,
            attached,
            has_backlog: false,
            id_prefix: with_ids.then(|| format!("{}:", feed.run_uuid)),
            feed,
            preamble,
            cursor,
            parked: None,
            keep_alive,
            last_write: Instant::now(),
            quiet: Alarm::default(),
            open_streams: live.open_streams.clone(),
        }
    }

    /// `None` if it reads only the snapshots of an idle thread.
    pub(super) fn run_uuid(&self) -> Option<&str> {
        Some(self.feed.run_uuid.as_str()).filter(|name| !name.starts_with(&self.feed.thread_uuid))
    }

    pub fn is_ended(&self) -> bool {
        self.cursor.is_ended() && self.preamble.is_none()
    }

    /// What is ready, up to about [`WRITE_SIZE`]; or a comment, if nothing has been for a while.
    pub fn poll_bytes(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        if self.is_ended() {
            return Poll::Ready(None);
        }
        // Other streams get their turn between the pieces of a long one.
        if take(&mut self.has_backlog) {
            return yield_turn(cx);
        }
        // A worker's readers share one buffer, which stays in the cache and is reused once the server has the bytes.
        thread_local!(static BUFFER: RefCell<BytesMut> = RefCell::default());
        let frames = BUFFER.with_borrow_mut(|buffer| {
            buffer.reserve(4 << 10);
            self.fill(cx.waker(), buffer);
            match buffer.len() {
                0 => None,
                size if size > 2 * WRITE_SIZE => Some(take(buffer)),
                _ => Some(buffer.split()),
            }
        });
        let now = Instant::now();
        if let Some(frames) = frames {
            self.last_write = now;
            self.has_backlog = frames.len() >= WRITE_SIZE;
            return Poll::Ready(Some(frames.freeze()));
        }
        if self.feed.is_closed() && self.cursor.offset() == self.feed.with_journal(<[u8]>::len) {
            let Some(successor) = self.feed.successor().cloned() else { return Poll::Ready(None) };
            self.go_on_with(successor);
            return yield_turn(cx);
        }
        ready!(self.quiet.poll(cx, now, self.last_write + self.keep_alive));
        self.last_write = now;
        Poll::Ready(Some(Bytes::from_static(KEEP_ALIVE)))
    }

    /// As a reader that joins, but with no second `RUN_STARTED`. The snapshots take back the unfinished turn.
    fn go_on_with(&mut self, Successor { feed, snapshots }: Successor) {
        if let Some((waker, _)) = self.parked.take() {
            self.feed.leave(&waker);
        }
        self.preamble = Some(Box::new(Preamble::after_first_event(&feed, snapshots)));
        self.cursor = feed.with_journal(Cursor::after_first_event);
        self.id_prefix = Some(format!("{}:", feed.run_uuid));
        feed.mark_resumable();
        self.feed = feed;
    }

    fn fill(&mut self, waker: &Waker, buffer: &mut BytesMut) {
        if let Some(preamble) = &mut self.preamble {
            let prefix = format!("{}:s", self.feed.run_uuid);
            if take(&mut preamble.lacks_first_event) {
                self.feed.with_journal(|journal| {
                    let first_event = &journal[..self.cursor.offset()];
                    Cursor::default().read(
                        first_event,
                        &LongLines::default(),
                        self.dialect,
                        Some(&prefix),
                        usize::MAX,
                        buffer,
                    );
                });
            }
            if let Some(Snapshots { bytes, long_lines, .. }) = preamble.snapshots.as_deref() {
                preamble.cursor.read(bytes, long_lines, self.dialect, Some(&prefix), WRITE_SIZE, buffer);
                if preamble.cursor.offset() < bytes.len() {
                    return;
                }
            }
            self.preamble = None;
        }
        let parked_at = self.parked.as_ref().filter(|(parked, _)| parked.will_wake(waker)).map(|(_, offset)| *offset);
        let parked = self.feed.read(self.attached, |journal, long_lines| {
            self.cursor.read(journal, long_lines, self.dialect, self.id_prefix.as_deref(), WRITE_SIZE, buffer);
            // If nothing has been published since this reader last caught up, the feed still has its waker.
            let is_still_parked = parked_at == Some(journal.len());
            (self.cursor.offset(), (!is_still_parked).then_some(waker))
        });
        if parked {
            match &mut self.parked {
                Some((_, offset)) if parked_at.is_some() => *offset = self.cursor.offset(),
                parked => *parked = Some((waker.clone(), self.cursor.offset())),
            }
        }
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.open_streams.dec();
        if let Some((waker, _)) = &self.parked {
            self.feed.leave(waker);
        }
        if self.attached {
            self.feed.stop(Ending::Cancelled);
        }
        if self.cursor.was_downgraded() {
            tracing::warn!("a client older than AG-UI 1.0 was not sent subagent events or media in tool results");
        }
    }
}
