//! The embedded store: SQLite, in one file or in memory.

mod approvals;
mod connections;
pub(super) mod database;
mod deletion;
mod files;
mod grants;
mod history;
mod ledger;
mod migrate;
mod outbox;
mod queue;
mod readers;
mod reads;
mod space;
mod upstream_copies;
mod visitors;
mod writer;
mod writes;

use std::collections::HashSet;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use hashbrown::HashMap;
use parking_lot::Mutex;
use rusqlite::params;

use self::connections::Connections;
use self::database::{Database, Released, text};
use self::writer::Purpose;
use super::HookEvent;
use super::record::*;
use super::write::*;
use super::{Charge, Counter, HidesTool, Load, Loaded, Result, Store, Threads, UpstreamCopy};
use crate::clock::{DAY, Millis};
use crate::telemetry::Latency;
use crate::thread::{Thread, ThreadSummary};

/// Retention alone would let a busy gateway's audit trail fill its memory.
const MAX_EVENTS_IN_MEMORY: u32 = 100_000;

pub(super) struct Sqlite {
    connections: Connections,
    /// The number of the thread whose lease each run holds, by the run's UUID.
    leased: Mutex<HashMap<String, i64>>,
    released: Released,
    process: i64,
    /// After a failed write, how many bytes must fit before the store counts as working again. Otherwise zero.
    room_wanted: AtomicUsize,
    /// Lets one probe at a time try for that room.
    checking: tokio::sync::Mutex<()>,
    /// A copy of the `spending` table, which saves each run a read.
    spent: Mutex<HashMap<Counter, i64>>,
    latency: Latency,
}

impl Sqlite {
    /// In memory if there is no `path`.
    pub(super) fn open(path: Option<&Path>, latency: Latency, hides: &HidesTool<'_>) -> Result<Self> {
        let database = Database::open(path, hides)?;
        let spent = database.all("SELECT account, day, tokens FROM spending", [], |row| {
            Ok((Counter { account: text(row, 0)?.into(), day: row.get(1)? }, row.get::<_, i64>(2)?))
        })?;
        Ok(Self {
            leased: Mutex::default(),
            released: database.released.clone(),
            process: database.process,
            connections: Connections::to(database, path)?,
            room_wanted: AtomicUsize::new(0),
            checking: tokio::sync::Mutex::default(),
            spent: Mutex::new(spent.into_iter().collect()),
            latency,
        })
    }

    fn note_spent(&self, charge: Charge) {
        let mut spent = self.spent.lock();
        for counter in charge.counters {
            *spent.entry(counter).or_default() += charge.used.tokens();
        }
    }

    /// Ends a lease without a write.
    fn let_go(&self, run_uuid: &str) {
        let lease = self.leased.lock().remove_entry(run_uuid);
        self.released.lock().extend(lease);
    }

    async fn read<T: Send + 'static>(
        &self,
        name: &'static str,
        work: impl FnOnce(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.latency.measure(name, self.connections.read(work)).await
    }

    /// A write that adds about `size` bytes.
    async fn add<T: Send + 'static>(
        &self,
        name: &'static str,
        size: usize,
        work: impl Fn(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let result = self.latency.measure(name, self.connections.write(Purpose::Add, work)).await;
        if result.is_err() {
            self.room_wanted.fetch_max(size.clamp(32 << 10, 4 << 20), Ordering::Relaxed);
        }
        result
    }

    async fn delete<T: Send + 'static>(
        &self,
        name: &'static str,
        work: impl Fn(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.latency.measure(name, self.connections.write(Purpose::Delete, work)).await
    }

    /// A deletion of which nothing may be left in the files.
    async fn erase<T: Send + 'static>(
        &self,
        name: &'static str,
        work: impl Fn(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.latency.measure(name, self.connections.write(Purpose::Erase, work)).await
    }
}

/// What names a thread on another thread of the process.
fn id_and_uuid(thread: &Thread) -> (String, String) {
    (thread.id.clone(), thread.uuid.clone())
}

#[async_trait]
impl Threads for Sqlite {
    async fn load(&self, load: Load) -> Result<Option<Loaded>> {
        self.read(load.parts.operation(), move |db| reads::load(db, &load)).await
    }

    async fn superseded_among(&self, thread: &Thread, ids: Vec<String>) -> Result<HashSet<String>> {
        let (id, uuid) = id_and_uuid(thread);
        self.read("read", move |db| reads::superseded_among(db, reads::number(db, &id, &uuid)?, &ids)).await
    }

    async fn begin(&self, write: Write, lease: Option<Lease>) -> Result<Begun> {
        let run_uuid = lease.map(|lease| lease.run_uuid);
        let budgeted: Vec<_> = write.bill.iter().filter(|charge| !charge.counters.is_empty()).cloned().collect();
        // Each layer on the way to the store's thread moves it.
        let (holder, write) = (run_uuid.clone(), Box::new(write));
        let number =
            match self.add("begin", write.size(), move |db| writes::begin(db, &write, holder.as_deref())).await? {
                Ok(number) => number,
                Err(refusal) => return Ok(refusal),
            };
        self.leased.lock().extend(run_uuid.map(|run_uuid| (run_uuid, number)));
        budgeted.into_iter().for_each(|charge| self.note_spent(charge));
        Ok(Begun::Yes)
    }

    async fn save(&self, write: Write, run_uuid: &str, ends_lease: bool) -> Result<bool> {
        let Some(number) = self.leased.lock().get(run_uuid).copied() else { return Ok(false) };
        let (holder, write) = (run_uuid.to_owned(), Box::new(write));
        let saved =
            self.add("save", write.size(), move |db| writes::save(db, number, &write, &holder, ends_lease)).await;
        match saved {
            _ if !ends_lease => {}
            Ok(Some(_)) => drop(self.leased.lock().remove(run_uuid)),
            Ok(None) | Err(_) => self.let_go(run_uuid),
        }
        let Some(charges) = saved? else { return Ok(false) };
        charges.into_iter().for_each(|charge| self.note_spent(charge));
        Ok(true)
    }

    fn release(&self, _thread: &Thread, run_uuid: &str) {
        self.let_go(run_uuid);
    }

    async fn threads(&self, query: ThreadQuery) -> Result<Vec<ThreadSummary>> {
        self.read("list", move |db| reads::threads(db, &query)).await
    }

    async fn messages(&self, thread: &Thread, query: MessageQuery) -> Result<Vec<StoredMessage>> {
        let (id, uuid) = id_and_uuid(thread);
        self.read("read", move |db| reads::messages(db, reads::number(db, &id, &uuid)?, query)).await
    }

    async fn message_sizes(&self, thread: &Thread, query: MessageQuery) -> Result<Vec<usize>> {
        let (id, uuid) = id_and_uuid(thread);
        self.read("read", move |db| reads::message_sizes(db, reads::number(db, &id, &uuid)?, query)).await
    }

    async fn rename(&self, thread: &Thread, name: Option<String>) -> Result<()> {
        let (id, uuid) = id_and_uuid(thread);
        let sql = "UPDATE threads SET name = ? WHERE id = ? AND uuid = ?";
        self.add("rename", 0, move |db| db.execute(sql, params![name, id, uuid]).map(drop)).await
    }

    async fn set_archived(&self, thread: &Thread, archived: bool) -> Result<()> {
        let (id, uuid) = id_and_uuid(thread);
        let sql = "UPDATE threads SET archived = ? WHERE id = ? AND uuid = ?";
        self.add("archive", 0, move |db| db.execute(sql, params![archived, id, uuid]).map(drop)).await
    }

    async fn begin_deletion(&self, thread: &Thread, events: Vec<HookEvent>) -> Result<bool> {
        let (id, uuid) = id_and_uuid(thread);
        let version = thread.version;
        self.delete("delete", move |db| writes::begin_deletion(db, &id, &uuid, version, &events)).await
    }

    async fn resume_deletion(&self, before: Millis) -> Result<Option<Thread>> {
        self.delete("sweep", move |db| writes::resume_deletion(db, before)).await
    }

    async fn finish_deletion(&self, thread: &Thread, copy: Option<UpstreamCopy>) -> Result<()> {
        loop {
            let ((id, uuid), copy) = (id_and_uuid(thread), copy.clone());
            if self.erase("delete", move |db| deletion::delete_some_of_thread(db, &id, &uuid, copy.as_ref())).await? {
                return Ok(());
            }
        }
    }

    async fn orphans(&self) -> Result<Vec<String>> {
        self.read("sweep", reads::orphans).await
    }

    async fn stale_threads(&self, before: Millis, limit: u32) -> Result<Vec<String>> {
        self.read("sweep", move |db| reads::stale_threads(db, before, limit)).await
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn tidy(&self, before: Millis) -> Result<()> {
        self.spent.lock().retain(|counter, _| counter.day >= before / DAY);
        loop {
            let loose = self.read("sweep", move |db| deletion::loose_files(db, before)).await?;
            if loose.is_empty() {
                break;
            }
            self.erase("sweep", move |db| deletion::delete_loose_files(db, &loose)).await?;
        }
        let is_durable = self.is_durable();
        self.delete("sweep", move |db| {
            if !is_durable {
                let sql = "DELETE FROM audit_events WHERE (at, id) <= (
                               SELECT at, id FROM audit_events ORDER BY at DESC, id DESC LIMIT 1 OFFSET ?
                           )";
                db.execute(sql, [MAX_EVENTS_IN_MEMORY])?;
            }
            db.execute("DELETE FROM erasures WHERE until < ?", [before])?;
            db.execute("DELETE FROM spending WHERE day < ?", [before / DAY]).map(drop)
        })
        .await
    }

    fn is_durable(&self) -> bool {
        matches!(self.connections, Connections::File { .. })
    }

    async fn check(&self) -> Result<()> {
        let _turn = self.checking.lock().await;
        let wanted = self.room_wanted.load(Ordering::Relaxed);
        if wanted > 0 {
            self.add("ping", wanted, move |db| writes::try_room(db, wanted)).await?;
            self.room_wanted.store(0, Ordering::Relaxed);
        }
        Ok(())
    }
}
