//! One thread does all the writing. It puts the writes that are waiting into one commit, so concurrent runs share a
//! sync.

use std::cell::Cell;
use std::slice;
use std::sync::mpsc;

use tokio::sync::oneshot;

use super::database::Database;
use super::space::Space;
use crate::store::{Result, StoreError};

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
    reply: oneshot::Sender<Result<Option<T>>>,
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
        let Self { output, reply, .. } = *self;
        reply.send(commit.map(|()| output)).ok();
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
        replied.await.map_err(|_| stopped())??.ok_or_else(stopped)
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
        const MAX_BATCH: usize = 512;
        while let Ok(first) = queue.recv() {
            let mut batch = vec![first];
            batch.extend(queue.try_iter().take(MAX_BATCH));
            if self.commit(&mut batch).is_ok() {
                batch.into_iter().for_each(|job| job.finish(Ok(())));
            } else {
                batch.into_iter().for_each(|job| self.commit_alone(job));
            }
        }
    }

    /// One write that does not fit must not fail the others, and it may fit once the log has been emptied.
    fn commit_alone(&self, mut job: Box<dyn Job>) {
        self.database.integer("PRAGMA wal_checkpoint(RESTART)", []).ok();
        let commit = self.commit(slice::from_mut(&mut job));
        job.finish(commit);
    }

    fn commit(&self, jobs: &mut [Box<dyn Job>]) -> Result<()> {
        let database = &self.database;
        let used = database.commit(|| {
            for job in jobs.iter_mut() {
                job.run(database)?;
            }
            let used = self.space.used(database)?;
            if used > self.used.get() {
                self.space.secure(used, jobs.iter().any(|job| job.purpose() == Purpose::Add))?;
            }
            Ok(used)
        })?;
        self.used.set(used);
        Ok(())
    }
}
