//! The memory that one request, and then its run, has set aside.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use tokio::sync::SemaphorePermit;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout};

use super::budget::{Budget, MemoryLimits, Need, Overdraft, Shortage, Turns};

/// How long a request waits for others to give memory back.
const MEMORY_WAIT: Duration = Duration::from_secs(3);

const READ_WAIT: Duration = Duration::from_secs(10);

/// What the work of a millisecond or two reserves.
const LARGE: usize = 2 << 20;

/// Clones are the same reservation, and its bytes go back when the last is dropped.
/// The default one is for the gateway's own work: it counts nothing and refuses nothing.
#[derive(Clone, Default)]
pub struct Reservation(Option<Arc<Held>>);

struct Held {
    budget: Arc<Budget>,
    limits: MemoryLimits,
    caller: Arc<str>,
    turns: Arc<Turns>,
    bytes: AtomicUsize,
    /// The part of `bytes` that is only being kept, and not worked on.
    at_rest: AtomicUsize,
    is_run: AtomicBool,
}

pub struct Mark<'a> {
    reservation: &'a Reservation,
    bytes: usize,
}

impl Mark<'_> {
    /// What has been read is kept after all.
    pub fn keep(mut self) {
        self.bytes = usize::MAX;
    }
}

impl Drop for Mark<'_> {
    fn drop(&mut self) {
        self.reservation.shrink_to(self.bytes);
    }
}

impl Held {
    fn end_run(&self) {
        if self.is_run.swap(false, Relaxed) {
            self.budget.count_run(&self.caller, -1);
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.end_run();
        self.budget.close(&self.caller, *self.bytes.get_mut());
    }
}

impl Reservation {
    pub fn new(budget: &Arc<Budget>, limits: MemoryLimits, caller: Arc<str>) -> Self {
        let turns = budget.open(&caller);
        let budget = Arc::clone(budget);
        Self(Some(Arc::new(Held {
            budget,
            limits,
            caller,
            turns,
            bytes: 0.into(),
            at_rest: 0.into(),
            is_run: false.into(),
        })))
    }

    pub fn caller(&self) -> Option<&str> {
        self.0.as_ref().map(|held| &*held.caller)
    }

    /// The most that the caller can hold.
    pub fn largest_share(&self) -> usize {
        self.0.as_ref().map_or(usize::MAX, |held| held.limits.largest_share())
    }

    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |held| held.bytes.load(Relaxed))
    }

    /// Waits a little if there is no room. Once this returns, the caller is on a thread that is fit for the work.
    pub async fn grow(&self, more: usize) -> Result<(), Shortage> {
        self.grow_for(Need::Ordinary, more).await
    }

    /// As [`Reservation::grow`], but it leaves room for the runs that are under way, and then counts as one of them
    /// until [`Reservation::end_run`].
    pub async fn grow_for_new_run(&self, more: usize) -> Result<(), Shortage> {
        self.grow_for(Need::NewRun, more).await?;
        if let Some(held) = self.0.as_ref().filter(|held| !held.is_run.swap(true, Relaxed)) {
            held.budget.count_run(&held.caller, 1);
        }
        Ok(())
    }

    pub fn end_run(&self) {
        self.0.iter().for_each(|held| held.end_run());
    }

    /// For a run that is under way. It waits for as long as it takes, and goes over the limits if it has an overdraft.
    /// Returns one that it has taken for that.
    pub async fn grow_without_fail(&self, more: usize, has_overdraft: bool) -> Result<Option<Overdraft>, Shortage> {
        const PAUSE: Duration = Duration::from_millis(200);
        let mut taken = None;
        loop {
            match self.take(if has_overdraft || taken.is_some() { Need::Overdrawn } else { Need::Ordinary }, more) {
                Ok(()) => break,
                Err(Shortage::Caller { .. } | Shortage::Process) => {}
                Err(shortage) => return Err(shortage),
            }
            taken = self.0.as_ref().and_then(|held| held.budget.overdraft());
            if taken.is_none() {
                sleep(PAUSE).await;
            }
        }
        self.move_if_large().await;
        Ok(taken)
    }

    async fn grow_for(&self, need: Need, more: usize) -> Result<(), Shortage> {
        if self.take(need, more).is_err() {
            self.wait_to_grow(need, more).await?;
        }
        self.move_if_large().await;
        Ok(())
    }

    async fn wait_to_grow(&self, need: Need, more: usize) -> Result<(), Shortage> {
        const LONGEST_PAUSE: Duration = Duration::from_millis(50);
        let _place = self.place_in_queue()?;
        // Those that hold some may be waiting for one another. If they gave up together, none would get what they free.
        let patience = if self.bytes() > 0 { 0.5 + fastrand::f64() / 2.0 } else { 1.0 };
        let give_up = Instant::now() + MEMORY_WAIT.mul_f64(patience);
        let mut pause = Duration::from_millis(2);
        loop {
            match self.take(need, more) {
                Err(Shortage::Caller { .. } | Shortage::Process) if Instant::now() < give_up => sleep(pause).await,
                result => return result,
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    pub async fn grow_to(&self, bytes: usize) -> Result<(), Shortage> {
        self.grow(bytes.saturating_sub(self.bytes())).await
    }

    pub fn try_grow(&self, more: usize) -> Result<(), Shortage> {
        self.take(Need::Ordinary, more)
    }

    fn take(&self, need: Need, more: usize) -> Result<(), Shortage> {
        if let Some(held) = &self.0
            && more > 0
        {
            held.budget.take(&held.caller, self.bytes(), more, held.limits, need)?;
            held.bytes.fetch_add(more, Relaxed);
        }
        Ok(())
    }

    /// What is reserved from here on goes back when the mark is dropped.
    pub fn mark(&self) -> Mark<'_> {
        Mark { reservation: self, bytes: self.bytes() }
    }

    pub fn shrink_to(&self, bytes: usize) {
        let Some(held) = &self.0 else { return };
        let before = held.bytes.fetch_min(bytes, Relaxed);
        if before > bytes {
            held.budget.give_back(&held.caller, before - bytes);
        }
    }

    /// Moves up to `bytes` into a new reservation of the same caller's, for something that outlives this one.
    pub fn split_off(&self, bytes: usize) -> Self {
        let Some(held) = &self.0 else { return Self::default() };
        let other = Self::new(&held.budget, held.limits, Arc::clone(&held.caller));
        let before = held.bytes.fetch_min(self.bytes().saturating_sub(bytes), Relaxed);
        if let Some(other) = &other.0 {
            other.bytes.store(before - self.bytes(), Relaxed);
        }
        other
    }

    /// An empty reservation under another name, for something that serves many callers.
    pub fn for_another(&self, name: &str) -> Self {
        self.0.as_ref().map_or_else(Self::default, |held| Self::new(&held.budget, held.limits, name.into()))
    }

    /// Says that so many of the bytes are only being kept, so that they do not keep the task off its worker.
    pub fn set_at_rest(&self, bytes: usize) {
        if let Some(held) = &self.0 {
            held.at_rest.store(bytes, Relaxed);
        }
    }

    /// Gives [`super::off_worker_when_large`] the chance to move the task.
    pub async fn move_if_large(&self) {
        if self.is_large() {
            yield_now().await;
        }
    }

    /// A caller's reads of the store take turns.
    pub async fn turn_to_read(&self) -> Result<Option<SemaphorePermit<'_>>, Shortage> {
        let Some(held) = &self.0 else { return Ok(None) };
        let _place = self.place_in_queue()?;
        Ok(timeout(READ_WAIT, held.turns.reading.acquire()).await.map_err(|_| Shortage::Queue)?.ok())
    }

    fn place_in_queue(&self) -> Result<Option<SemaphorePermit<'_>>, Shortage> {
        self.0.as_ref().map(|held| held.turns.waiting.try_acquire().map_err(|_| Shortage::Queue)).transpose()
    }

    pub(super) async fn turn_to_work(&self) -> Option<SemaphorePermit<'_>> {
        self.0.as_ref()?.turns.working.acquire().await.ok()
    }

    pub(super) fn is_large(&self) -> bool {
        self.0.as_ref().is_some_and(|held| held.bytes.load(Relaxed) >= held.at_rest.load(Relaxed) + LARGE)
    }
}
