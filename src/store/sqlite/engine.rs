//! One thread owns the SQLite connection. It puts all the writes that are waiting into one commit, so concurrent runs
//! share a sync.

use std::sync::mpsc;

use tokio::sync::oneshot;

use super::database::Database;
use crate::store::{Result, StoreError};

/// Both are present until it is dropped.
pub(super) struct Engine {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<std::thread::JoinHandle<()>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Write,
}

pub(super) struct Job {
    access: Access,
    work: Box<dyn FnOnce(&mut Database) -> Done + Send>,
}

/// A job that has run, and whose caller is told once the commit's result is known.
struct Done {
    failure: Option<StoreError>,
    reply: Reply,
}

type Reply = Box<dyn FnOnce(&Result<()>)>;

impl Engine {
    pub(super) fn start(database: Database) -> Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let thread = std::thread::Builder::new().name("store".to_owned()).spawn(move || serve(database, &queue));
        Ok(Self { jobs: Some(jobs), thread: Some(thread.map_err(StoreError::from_cause)?) })
    }

    pub(super) async fn run<T: Send + 'static>(
        &self,
        access: Access,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let work = Box::new(move |database: &mut Database| {
            let result = work(database);
            let failure = result.as_ref().err().cloned();
            Done { failure, reply: Box::new(move |commit| drop(answer.send(commit.clone().and(result)))) }
        });
        let stopped = || StoreError("the store's thread has stopped".to_owned());
        self.jobs.as_ref().and_then(|jobs| jobs.send(Job { access, work }).ok()).ok_or_else(stopped)?;
        answered.await.map_err(|_| stopped())?
    }
}

impl Drop for Engine {
    /// Waits for the connection to close, which folds the write-ahead log into the database file.
    fn drop(&mut self) {
        self.jobs.take();
        self.thread.take().map(std::thread::JoinHandle::join);
    }
}

fn serve(mut database: Database, queue: &mpsc::Receiver<Job>) {
    const MAX_BATCH: usize = 512;
    while let Ok(first) = queue.recv() {
        let mut writes = Vec::new();
        for job in std::iter::once(first).chain(queue.try_iter().take(MAX_BATCH)) {
            match job.access {
                // Reads go between transactions, so they see only what is committed.
                Access::Read => ((job.work)(&mut database).reply)(&Ok(())),
                Access::Write => writes.push(job.work),
            }
        }
        if writes.is_empty() {
            continue;
        }
        // Refusals are results, not errors. An error is the disk's, and fails the whole batch.
        let mut replies = Vec::with_capacity(writes.len());
        let commit = database.transaction(|database| {
            for work in writes {
                let Done { failure, reply } = work(database);
                replies.push(reply);
                failure.map_or(Ok(()), Err)?;
            }
            Ok(())
        });
        if let Err(error) = &commit {
            tracing::error!(%error, "a write to the store failed");
        }
        replies.into_iter().for_each(|reply| reply(&commit));
    }
}
