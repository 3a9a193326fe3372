//! The process's memory, and each caller's share of it.

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Fewer than either store has connections for reading, so that another caller's read finds one free.
const READS_AT_ONCE: usize = 3;

/// How many threads one caller's large requests can keep busy.
const THREADS_AT_ONCE: usize = 2;

/// A reservation up to this size may go a little over its caller's share, which large ones can have used up.
const SMALL: usize = 256 << 10;

/// A request that waits takes memory too.
const WAITING_AT_ONCE: usize = 4096;

/// A run starts only if this much stays free for each one that is under way, so that their answers can grow.
const SPARE_FOR_EACH: usize = 24 << 10;

/// How many runs can be over the limits at once.
const OVERDRAFTS: usize = 32;

/// Lets one run take a little more than the limits allow. Otherwise runs that all wait for memory would never end.
pub struct Overdraft {
    _permit: OwnedSemaphorePermit,
}

/// What more memory is wanted for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    Ordinary,
    NewRun,
    Overdrawn,
}

#[derive(Clone, Copy, Debug)]
pub struct MemoryLimits {
    pub total: usize,
    pub per_caller: usize,
}

impl MemoryLimits {
    /// The most that a caller can hold, which is when nobody else holds any.
    pub fn largest_share(self) -> usize {
        self.per_caller.min(share_of(self.total))
    }

    /// The key that sets [`MemoryLimits::largest_share`].
    fn key(self) -> &'static str {
        if self.per_caller <= share_of(self.total) { "limits.caller_memory" } else { "limits.memory" }
    }
}

/// A caller may take three quarters of what the others have left. So whoever comes next finds some, and the more a
/// caller holds, the sooner it is refused.
fn share_of(left_by_others: usize) -> usize {
    left_by_others / 4 * 3
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortage {
    #[error("this needs more than the {most} bytes of memory that {key} allows one caller")]
    TooLarge { most: usize, key: &'static str },
    #[error("your requests, runs and readers hold as much memory as {key} allows one caller")]
    Caller { key: &'static str },
    #[error("the gateway holds as much memory as limits.memory allows")]
    Process,
    #[error("too many of your requests are waiting their turn")]
    Queue,
}

/// Outlives a reload, so it is kept apart from the limits that it is compared with.
pub struct Budget {
    books: Mutex<Books>,
    overdrafts: Arc<Semaphore>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { books: Mutex::default(), overdrafts: Arc::new(Semaphore::new(OVERDRAFTS)) }
    }
}

#[derive(Default)]
struct Books {
    reserved: usize,
    /// How many reservations are those of runs that have not ended.
    runs: usize,
    /// Only callers that have a reservation.
    callers: HashMap<Arc<str>, Entry>,
}

#[derive(Default)]
struct Entry {
    reserved: usize,
    reservations: usize,
    runs: usize,
    turns: Arc<Turns>,
}

/// What one caller's requests queue for.
pub(super) struct Turns {
    pub(super) reading: Semaphore,
    pub(super) working: Semaphore,
    pub(super) waiting: Semaphore,
}

impl Default for Turns {
    fn default() -> Self {
        Self {
            reading: Semaphore::new(READS_AT_ONCE),
            working: Semaphore::new(THREADS_AT_ONCE),
            waiting: Semaphore::new(WAITING_AT_ONCE),
        }
    }
}

impl Budget {
    pub fn reserved(&self) -> usize {
        self.books.lock().reserved
    }

    pub(super) fn open(&self, caller: &Arc<str>) -> Arc<Turns> {
        let mut books = self.books.lock();
        let entry = books.callers.entry(Arc::clone(caller)).or_default();
        entry.reservations += 1;
        Arc::clone(&entry.turns)
    }

    /// Adds `more` to a reservation that has `held`.
    pub(super) fn take(
        &self,
        caller: &str,
        held: usize,
        more: usize,
        limits: MemoryLimits,
        need: Need,
    ) -> Result<(), Shortage> {
        let most = limits.largest_share();
        if held.saturating_add(more) > most {
            return Err(Shortage::TooLarge { most, key: limits.key() });
        }
        let Books { reserved, runs, callers } = &mut *self.books.lock();
        let Some(entry) = callers.get_mut(caller) else { return Ok(()) };
        let spare = if need == Need::NewRun { SPARE_FOR_EACH } else { 0 };
        let (own_spare, others_spare) = (entry.runs * spare, (*runs - entry.runs) * spare);
        let wanted = entry.reserved + more;
        let margin = if held + more <= SMALL { most / 8 } else { 0 };
        if need != Need::Overdrawn && wanted + own_spare > most + margin {
            return Err(Shortage::Caller { key: limits.key() });
        }
        let left_by_others = limits.total.saturating_sub(*reserved - entry.reserved + others_spare);
        if need != Need::Overdrawn && wanted + own_spare > share_of(left_by_others) {
            return Err(Shortage::Process);
        }
        entry.reserved = wanted;
        *reserved += more;
        Ok(())
    }

    pub(super) fn count_run(&self, caller: &str, change: isize) {
        let Books { runs, callers, .. } = &mut *self.books.lock();
        if let Some(entry) = callers.get_mut(caller) {
            entry.runs = entry.runs.saturating_add_signed(change);
            *runs = runs.saturating_add_signed(change);
        }
    }

    pub(super) fn overdraft(&self) -> Option<Overdraft> {
        Some(Overdraft { _permit: Arc::clone(&self.overdrafts).try_acquire_owned().ok()? })
    }

    pub(super) fn give_back(&self, caller: &str, bytes: usize) {
        let Books { reserved, callers, .. } = &mut *self.books.lock();
        if let Some(entry) = callers.get_mut(caller) {
            entry.reserved -= bytes;
            *reserved -= bytes;
        }
    }

    pub(super) fn close(&self, caller: &str, bytes: usize) {
        let Books { reserved, callers, .. } = &mut *self.books.lock();
        let Some(entry) = callers.get_mut(caller) else { return };
        *reserved -= bytes;
        entry.reserved -= bytes;
        entry.reservations -= 1;
        if entry.reservations == 0 {
            callers.remove(caller);
        }
    }
}
