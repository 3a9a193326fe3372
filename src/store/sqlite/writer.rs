//! One thread does all the writing. It puts the writes that are waiting into one commit, so concurrent runs share a
//! sync.

use std::cell::Cell;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::database::Database;
use super::ledger;
use super::space::Space;
use crate::store::{Result, StoreError};

const MAX_BATCH: usize = 512;
/// For so long after a transaction has begun, writes that arrive still join it.
const OPEN_TO_LATECOMERS: Duration = Duration::from_millis(1);
const WAIT_FOR_READERS: Duration = Duration::from_millis(100);
const WAIT_FOR_LOCKS: Duration = Duration::from_secs(5);

/// Both are present until it is dropped.
pub(super) struct Writer {
    jobs: Option<mpsc::Sender<Box<dyn Job>>>,
    thread: Option<std::thread::JoinHandle<()>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Add,
    /// May use the room that is kept for deleting.
    Delete,
    /// A deletion after which the write-ahead log, which has pages as they were before, is emptied.
    Erase,
}

trait Job: Send {
    fn purpose(&self) -> Purpose;

    /// A job whose transaction fails is run again.
    fn run(&mut self, database: &Database) -> Result<()>;

    fn finish(self: Box<Self>, commit: Result<()>);
}

struct Request<T, F> {
    purpose: Purpose,
    work: F,
    output: Option<T>,
    /// The work goes back too, since memory is quickest to free on the thread that allocated it.
    reply: oneshot::Sender<(Result<Option<T>>, F)>,
}

impl<T: Send, F: Fn(&Database) -> Result<T> + Send> Job for Request<T, F> {
    fn purpose(&self) -> Purpose {
        self.purpose
    }

    fn run(&mut self, database: &Database) -> Result<()> {
        self.output = Some((self.work)(database)?);
        Ok(())
    }

    fn finish(self: Box<Self>, commit: Result<()>) {
        let Self { work, output, reply, .. } = *self;
        reply.send((commit.map(|()| output), work)).ok();
    }
}

impl Writer {
    pub(super) fn start(database: Database, space: Space) -> Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let file = OpenFile { used: Cell::new(space.used(&database)?), database, space };
        let thread = std::thread::Builder::new().name("store".to_owned()).spawn(move || file.serve(&queue));
        Ok(Self { jobs: Some(jobs), thread: Some(thread.map_err(StoreError::from_cause)?) })
    }

    /// Returns once `work` is committed. Refusals are outputs; an error is the disk's.
    pub(super) async fn write<T: Send + 'static>(
        &self,
        purpose: Purpose,
        work: impl Fn(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let stopped = || StoreError("the store's thread has stopped".to_owned());
        let (reply, replied) = oneshot::channel();
        let job = Box::new(Request { purpose, work, output: None, reply });
        self.jobs.as_ref().ok_or_else(stopped)?.send(job).map_err(|_| stopped())?;
        let (output, _work) = replied.await.map_err(|_| stopped())?;
        output?.ok_or_else(stopped)
    }
}

impl Drop for Writer {
    /// Waits for the connection to close, which folds the write-ahead log into the database file.
    fn drop(&mut self) {
        self.jobs.take();
        self.thread.take().map(std::thread::JoinHandle::join);
    }
}

struct OpenFile {
    database: Database,
    space: Space,
    /// The size of the database at the last commit. SQLite parses a pragma anew each time, so it is asked only once.
    used: Cell<u64>,
}

impl OpenFile {
    fn serve(&self, queue: &mpsc::Receiver<Box<dyn Job>>) {
        // The last process may have died between an erasure and the emptying.
        let mut empty_log_at = self.empty_log(Duration::ZERO);
        loop {
            if empty_log_at.is_some_and(|at| at <= Instant::now()) {
                empty_log_at = self.empty_log(Duration::ZERO);
            }
            let wait = empty_log_at.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
            let mut batch = match queue.recv_timeout(wait) {
                Ok(first) => vec![first],
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            batch.extend(queue.try_iter().take(MAX_BATCH));
            let is_committed = self.commit(|| self.run_with_latecomers(&mut batch, queue)).is_ok();
            let mut erasures = Vec::new();
            for mut job in batch {
                let commit = if is_committed { Ok(()) } else { self.commit_alone(&mut job) };
                if job.purpose() == Purpose::Erase { erasures.push((job, commit)) } else { job.finish(commit) }
            }
            if !erasures.is_empty() {
                empty_log_at = self.empty_log(if empty_log_at.is_none() { WAIT_FOR_READERS } else { Duration::ZERO });
                erasures.into_iter().for_each(|(job, commit)| job.finish(commit));
            }
        }
    }

    /// Returns when to try again, if a long read still needs the log. Every write waits while this does.
    fn empty_log(&self, wait: Duration) -> Option<Instant> {
        if !self.checkpoint("PRAGMA wal_checkpoint(TRUNCATE)", wait) {
            return Some(Instant::now() + Duration::from_millis(250));
        }
        self.space.secure_log();
        None
    }

    fn checkpoint(&self, pragma: &str, wait: Duration) -> bool {
        self.database.connection.busy_timeout(wait).ok();
        let is_busy = self.database.integer(pragma, []);
        self.database.connection.busy_timeout(WAIT_FOR_LOCKS).ok();
        matches!(is_busy, Ok(Some(0)))
    }

    /// One write that does not fit must not fail the others, and it may fit once the log has been emptied.
    fn commit_alone(&self, job: &mut Box<dyn Job>) -> Result<()> {
        self.checkpoint("PRAGMA wal_checkpoint(RESTART)", WAIT_FOR_LOCKS);
        let commit = self.commit(|| self.run(job));
        if commit.is_ok() || job.purpose() == Purpose::Add {
            return commit;
        }
        // The zeros go through the log too, and deleting is the only way out of a full disk.
        self.database.connection.pragma_update(None, "secure_delete", "FAST")?;
        let commit = self.commit(|| self.run(job));
        self.database.connection.pragma_update(None, "secure_delete", true)?;
        commit.inspect(|()| tracing::warn!("the disk had no room to overwrite what was deleted"))
    }

    /// It waits for none: a write that is there by the end of the others shares their sync. Says whether any adds data.
    fn run_with_latecomers(&self, batch: &mut Vec<Box<dyn Job>>, queue: &mpsc::Receiver<Box<dyn Job>>) -> Result<bool> {
        let (began, mut next, mut adds) = (Instant::now(), 0, false);
        while let Some(job) = batch.get_mut(next) {
            adds |= self.run(job)?;
            next += 1;
            if next == batch.len() && began.elapsed() < OPEN_TO_LATECOMERS {
                // Under load, a thread that waits for this core is likely to bring more. On a free core it costs nothing.
                if next > 1 {
                    std::thread::yield_now();
                }
                batch.extend(queue.try_iter().take(MAX_BATCH.saturating_sub(next)));
            }
        }
        Ok(adds)
    }

    /// Says whether it adds data.
    fn run(&self, job: &mut Box<dyn Job>) -> Result<bool> {
        let adds = job.purpose() == Purpose::Add;
        if !adds {
            // An erasure has to find all that came before it.
            ledger::write_charges(&self.database)?;
        }
        job.run(&self.database).map(|()| adds)
    }

    /// `work` says whether it has added data.
    fn commit(&self, work: impl FnOnce() -> Result<bool>) -> Result<()> {
        let used = self.database.commit(|| {
            let adds = work()?;
            ledger::write_charges(&self.database)?;
            let used = self.space.used(&self.database)?;
            if used > self.used.get() {
                self.space.secure(used, adds)?;
            }
            Ok(used)
        })?;
        self.used.set(used);
        Ok(())
    }
}
