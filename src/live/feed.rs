//! What a run and its readers share: the journal so far, and the means to wake, hold back or stop each other.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use super::snapshots::{SnapshotSource, Snapshots, ThreadSnapshot};
use crate::agui::{Ending, Journal, LongLines};
use crate::memory::Reservation;

/// How far, in journal bytes, the caller's own connection may fall behind before the upstream is made to wait.
const MAX_LAG: usize = 32 << 10;

pub struct Feed {
    /// Names the run in leases and event ids. Empty for a stream that cannot be resumed.
    pub run_uuid: String,
    pub thread_uuid: String,
    pub(super) snapshots: SnapshotSource,
    /// Covers the journal and the thread for as long as a reader or the registry keeps them.
    pub(super) memory: Reservation,
    shared: Mutex<Shared>,
    stop: OnceLock<Ending>,
    /// Somebody has been given event ids, and may come back with one.
    resumable: AtomicBool,
    /// Nothing more will be published here, whether or not the run has ended.
    closed: AtomicBool,
    /// The run is to go on in another process, as soon as it can.
    asked_to_leave: AtomicBool,
    /// The run has gone from this process without ending.
    left: AtomicBool,
    successor: OnceLock<Successor>,
}

/// Where readers go on once their run has been taken over.
#[derive(Clone)]
pub(super) struct Successor {
    pub(super) feed: Arc<Feed>,
    pub(super) snapshots: Option<Arc<Snapshots>>,
}

#[derive(Default)]
struct Shared {
    journal: Vec<u8>,
    long_lines: LongLines,
    ended: bool,
    waiting: Vec<Waker>,
    /// How far the reader that paces the run has got, if one does.
    pace: Option<usize>,
    held_back: bool,
    run: Option<Waker>,
}

impl Shared {
    fn lags(&self) -> bool {
        self.pace.is_some_and(|offset| self.journal.len() - offset > MAX_LAG)
    }
}

impl Feed {
    pub fn new(run_uuid: String, thread_uuid: String) -> Self {
        Self {
            run_uuid,
            thread_uuid,
            snapshots: SnapshotSource::Nothing,
            memory: Reservation::default(),
            shared: Mutex::default(),
            stop: OnceLock::new(),
            resumable: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            asked_to_leave: AtomicBool::new(false),
            left: AtomicBool::new(false),
            successor: OnceLock::new(),
        }
    }

    /// For a run that readers can join.
    pub fn with_thread(self, thread: ThreadSnapshot) -> Self {
        self.with_snapshots(SnapshotSource::Thread(thread))
    }

    pub(super) fn with_snapshots(self, snapshots: SnapshotSource) -> Self {
        Self { snapshots, ..self }
    }

    pub fn with_memory(self, memory: Reservation) -> Self {
        Self { memory, ..self }
    }

    /// `bytes` are whole lines of a journal. Returns whether the pacing reader now lags; see [`Feed::poll_room`].
    pub fn publish(&self, bytes: &[u8]) -> bool {
        if bytes.is_empty() {
            return false;
        }
        let ends = Journal::is_ended(bytes);
        let mut shared = self.shared.lock();
        let offset = shared.journal.len();
        shared.long_lines.note(offset, bytes);
        shared.journal.extend_from_slice(bytes);
        if ends {
            shared.ended = true;
            shared.run = None;
        }
        shared.waiting.drain(..).for_each(Waker::wake);
        shared.lags()
    }

    /// A run that stores nothing has no thread, and so no lease.
    pub fn has_thread(&self) -> bool {
        !self.thread_uuid.is_empty()
    }

    /// The id and the UUID of the thread of one of this process's runs.
    pub(super) fn thread(&self) -> (&str, &str) {
        let id = if let SnapshotSource::Thread(thread) = &self.snapshots { thread.id.as_str() } else { "" };
        (id, &self.thread_uuid)
    }

    pub fn is_ended(&self) -> bool {
        self.shared.lock().ended
    }

    /// Has readers' streams end once they have caught up.
    pub fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        self.shared.lock().waiting.drain(..).for_each(Waker::wake);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Ordering::SeqCst)
    }

    pub(super) fn close_for(&self, successor: Successor) {
        self.successor.set(successor).ok();
        self.close();
    }

    /// For the feed of a queued run, which has only its `RUN_STARTED`: readers go on with what follows that in `feed`.
    pub fn continue_in(&self, feed: Arc<Self>) {
        self.close_for(Successor { feed, snapshots: None });
    }

    pub(super) fn successor(&self) -> Option<&Successor> {
        self.successor.get()
    }

    pub(super) fn ask_to_leave(&self) {
        if !self.asked_to_leave.swap(true, Ordering::SeqCst) {
            self.shared.lock().run.iter().for_each(Waker::wake_by_ref);
        }
    }

    pub fn is_asked_to_leave(&self) -> bool {
        self.asked_to_leave.load(Ordering::Relaxed)
    }

    pub(super) fn mark_left(&self) {
        self.left.store(true, Ordering::SeqCst);
    }

    pub(super) fn is_left(&self) -> bool {
        self.left.load(Ordering::SeqCst)
    }

    pub fn with_journal<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        read(&self.shared.lock().journal)
    }

    /// Lets `read` go through the journal and return how far it got, with a waker for the next bytes. Returns whether
    /// the reader has caught up; only then is the waker kept. With `paces`, the run stays close to this reader.
    pub fn read<'w>(&self, paces: bool, read: impl FnOnce(&[u8], &LongLines) -> (usize, Option<&'w Waker>)) -> bool {
        let mut shared = self.shared.lock();
        let (offset, waker) = read(&shared.journal, &shared.long_lines);
        if paces {
            shared.pace = Some(offset);
            if std::mem::take(&mut shared.held_back) {
                shared.run.iter().for_each(Waker::wake_by_ref);
            }
        }
        let caught_up = offset == shared.journal.len();
        if caught_up {
            shared.waiting.extend(waker.cloned());
        }
        caught_up
    }

    /// Drops a reader's waker, which would otherwise keep its task's memory for as long as the run is silent.
    pub fn leave(&self, waker: &Waker) {
        self.shared.lock().waiting.retain(|waiting| !waiting.will_wake(waker));
    }

    /// Ready while the pacing reader is keeping up.
    pub fn poll_room(&self) -> Poll<()> {
        let mut shared = self.shared.lock();
        shared.held_back = shared.lags();
        if shared.held_back { Poll::Pending } else { Poll::Ready(()) }
    }

    /// Asks the run to end this way. The first request wins.
    pub fn stop(&self, ending: Ending) {
        if self.stop.set(ending).is_ok() {
            self.shared.lock().run.iter().for_each(Waker::wake_by_ref);
        }
    }

    pub fn stop_requested(&self) -> Option<&Ending> {
        self.stop.get()
    }

    /// Says whom to wake when a stop is requested or there is room again.
    pub fn set_run_waker(&self, waker: &Waker) {
        self.shared.lock().run = Some(waker.clone());
    }

    pub fn mark_resumable(&self) {
        self.resumable.store(true, Ordering::Relaxed);
    }

    pub fn is_resumable(&self) -> bool {
        self.resumable.load(Ordering::Relaxed)
    }
}
