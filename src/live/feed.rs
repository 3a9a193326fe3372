//! What a run and its readers share: the journal so far, and the means to wake, hold back or stop each other.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use serde_json::Value;

use crate::agui::{Ending, Journal, Message, RunIds, visible_state};

/// How far, in journal bytes, the caller's own connection may fall behind before the upstream is made to wait.
const MAX_LAG: usize = 32 << 10;

pub struct Feed {
    /// Names the run in leases and event ids.
    pub run_uuid: String,
    pub thread_uuid: String,
    snapshot: Option<ThreadSnapshot>,
    preamble: OnceLock<Vec<u8>>,
    shared: Mutex<Shared>,
    stop: OnceLock<Ending>,
    /// Somebody has been given event ids, and may come back with one.
    resumable: AtomicBool,
    /// Nothing more will be published here, whether or not the run has ended.
    closed: AtomicBool,
}

/// The thread as the run found it.
pub struct ThreadSnapshot {
    pub ids: RunIds,
    pub messages: Arc<Vec<Message>>,
    pub state: Option<Arc<Value>>,
    pub hidden_state_keys: Arc<[String]>,
}

#[derive(Default)]
struct Shared {
    journal: Vec<u8>,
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
    pub fn new(run_uuid: String, thread_uuid: String, snapshot: Option<ThreadSnapshot>) -> Self {
        Self {
            run_uuid,
            thread_uuid,
            snapshot,
            preamble: OnceLock::new(),
            shared: Mutex::default(),
            stop: OnceLock::new(),
            resumable: AtomicBool::new(false),
            closed: AtomicBool::new(false),
        }
    }

    /// For a run of another replica, whose preamble comes ready-made.
    pub fn with_preamble(self, preamble: Vec<u8>) -> Self {
        Self { preamble: preamble.into(), ..self }
    }

    /// What a reader that joins late gets in place of the journal's first event: that event, then snapshots.
    /// Most runs have no such reader, so it is encoded on first use.
    pub fn preamble(&self) -> &[u8] {
        self.preamble.get_or_init(|| {
            let Some(snapshot) = &self.snapshot else { return Vec::new() };
            let state = snapshot.state.as_deref().map(|state| visible_state(state, &snapshot.hidden_state_keys));
            let mut journal = Journal::started(&snapshot.ids);
            journal.restate(&snapshot.messages, state.as_deref());
            journal.into_pending()
        })
    }

    /// `bytes` are whole lines of a journal. Returns whether the pacing reader now lags; see [`Feed::poll_room`].
    pub fn publish(&self, bytes: &[u8]) -> bool {
        if bytes.is_empty() {
            return false;
        }
        let ends = Journal::is_ended(bytes);
        let mut shared = self.shared.lock();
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

    pub fn is_ended(&self) -> bool {
        self.shared.lock().ended
    }

    /// Has readers' streams end once they have caught up.
    pub(super) fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        self.shared.lock().waiting.drain(..).for_each(Waker::wake);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Ordering::SeqCst)
    }

    pub fn with_journal<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        read(&self.shared.lock().journal)
    }

    /// Lets `read` go through the journal and return how far it got, with a waker for the next bytes. Returns whether
    /// the reader has caught up; only then is the waker kept. With `paces`, the run stays close to this reader.
    pub fn read<'w>(&self, paces: bool, read: impl FnOnce(&[u8]) -> (usize, Option<&'w Waker>)) -> bool {
        let mut shared = self.shared.lock();
        let (offset, waker) = read(&shared.journal);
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
