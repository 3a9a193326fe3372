//! The embedded store: one SQLite file.

pub(super) mod database;
mod ledger;
mod readers;
mod reads;
mod space;
mod writer;
mod writes;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::params;

use self::database::{Database, Released, text};
use self::readers::Readers;
use self::space::Space;
use self::writer::{Purpose, Writer};
use super::record::*;
use super::write::*;
use super::{Counter, Load, Loaded, Result, Store};
use crate::telemetry::Latency;

/// Fields are dropped in order, and the writer's connection has to close last.
pub(super) struct Sqlite {
    readers: Readers,
    writer: Writer,
    released: Released,
    /// After a failed write, how many bytes must fit before the store counts as working again. Otherwise zero.
    room_wanted: AtomicUsize,
    /// Lets one probe at a time try for that room.
    checking: tokio::sync::Mutex<()>,
    /// A copy of the `spending` table, which saves each run a read.
    spent: Mutex<HashMap<Counter, u64>>,
    latency: Latency,
}

impl Sqlite {
    pub(super) fn open(path: &Path, latency: Latency) -> Result<Self> {
        let database = Database::open(path)?;
        let spent = database.all("SELECT account, day, tokens FROM spending", [], |row| {
            Ok((Counter { account: text(row, 0)?.into(), day: row.get(1)? }, row.get::<_, i64>(2)?.unsigned_abs()))
        })?;
        let space = Space::open(path, &database)?;
        Ok(Self {
            readers: Readers::open(path, &database)?,
            released: database.released.clone(),
            writer: Writer::start(database, space)?,
            room_wanted: AtomicUsize::new(0),
            checking: tokio::sync::Mutex::default(),
            spent: Mutex::new(spent.into_iter().collect()),
            latency,
        })
    }

    async fn read<T: Send + 'static>(
        &self,
        name: &'static str,
        work: impl FnOnce(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.latency.measure(name, self.readers.read(work)).await
    }

    /// A write that adds about `size` bytes.
    async fn add<T: Send + 'static>(
        &self,
        name: &'static str,
        size: usize,
        work: impl Fn(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let result = self.latency.measure(name, self.writer.write(Purpose::Add, work)).await;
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
        self.latency.measure(name, self.writer.write(Purpose::Delete, work)).await
    }
}

/// What names a thread on another thread of the process.
fn id_and_uuid(thread: &Thread) -> (String, String) {
    (thread.id.clone(), thread.uuid.clone())
}

#[async_trait]
impl Store for Sqlite {
    async fn load(&self, load: Load) -> Result<Option<Loaded>> {
        self.read(load.parts.operation(), move |db| db.load(&load)).await
    }

    async fn superseded_among(&self, thread: &Thread, ids: Vec<String>) -> Result<HashSet<String>> {
        let (id, uuid) = id_and_uuid(thread);
        self.read("read", move |db| db.superseded_among(db.number(&id, &uuid)?, &ids)).await
    }

    async fn begin(&self, write: Write, lease: Option<Lease>) -> Result<Begun> {
        self.add("begin", write.size(), move |db| db.begin(&write, lease.as_ref())).await
    }

    async fn save(&self, write: Write, run_uuid: &str, release: Option<Release>) -> Result<bool> {
        let (holder, ending) = (run_uuid.to_owned(), release.clone());
        let saved = self.add("save", write.size(), move |db| db.save(&write, &holder, ending.as_ref())).await;
        let Some(release) = release else { return saved };
        if !matches!(saved, Ok(true)) {
            self.released.lock().insert(run_uuid.to_owned());
        } else if let Some(charge) = release.charge {
            self.note_spent(charge);
        }
        saved
    }

    fn release(&self, _thread: &Thread, run_uuid: &str) {
        self.released.lock().insert(run_uuid.to_owned());
    }

    async fn threads(&self, query: ThreadQuery) -> Result<Vec<ThreadSummary>> {
        self.read("list", move |db| db.threads(&query)).await
    }

    async fn messages(&self, thread: &Thread, query: MessageQuery) -> Result<Vec<StoredMessage>> {
        let (id, uuid) = id_and_uuid(thread);
        self.read("read", move |db| db.messages(db.number(&id, &uuid)?, query)).await
    }

    async fn message_sizes(&self, thread: &Thread, query: MessageQuery) -> Result<Vec<usize>> {
        let (id, uuid) = id_and_uuid(thread);
        self.read("read", move |db| db.message_sizes(db.number(&id, &uuid)?, query)).await
    }

    async fn rename(&self, thread: &Thread, name: Option<String>) -> Result<()> {
        let (id, uuid) = id_and_uuid(thread);
        let sql = "UPDATE threads SET name = ? WHERE id = ? AND key = ?";
        self.add("rename", 0, move |db| db.execute(sql, params![name, id, uuid]).map(drop)).await
    }

    async fn set_archived(&self, thread: &Thread, archived: bool) -> Result<()> {
        let (id, uuid) = id_and_uuid(thread);
        let sql = "UPDATE threads SET archived = ? WHERE id = ? AND key = ?";
        self.add("archive", 0, move |db| db.execute(sql, params![archived, id, uuid]).map(drop)).await
    }

    async fn begin_deletion(&self, thread: &Thread) -> Result<bool> {
        let (id, uuid) = id_and_uuid(thread);
        let version = thread.version;
        self.delete("delete", move |db| db.begin_deletion(&id, &uuid, version)).await
    }

    async fn resume_deletion(&self, before: Millis) -> Result<Option<Thread>> {
        self.delete("sweep", move |db| db.resume_deletion(before)).await
    }

    async fn finish_deletion(&self, thread: &Thread) -> Result<()> {
        let (id, uuid) = id_and_uuid(thread);
        self.delete("delete", move |db| db.finish_deletion(&id, &uuid)).await
    }

    async fn orphans(&self, limit: u32) -> Result<Vec<String>> {
        self.read("sweep", move |db| db.orphans(limit as usize)).await
    }

    async fn stale_threads(&self, before: Millis, limit: u32) -> Result<Vec<String>> {
        self.read("sweep", move |db| db.stale_threads(before, limit)).await
    }

    async fn put_file(&self, file: File, quota: usize) -> Result<bool> {
        self.add("upload", file.body.len(), move |db| db.put_file(&file, quota)).await
    }

    async fn file(&self, id: &str, owner: &str) -> Result<Option<File>> {
        let (id, owner) = (id.to_owned(), owner.to_owned());
        self.read("download", move |db| db.file(&id, &owner)).await
    }

    async fn files(&self, owner: &str, after: &str, limit: u32) -> Result<Vec<FileSummary>> {
        let (owner, after) = (owner.to_owned(), after.to_owned());
        self.read("list", move |db| db.files(&owner, &after, limit)).await
    }

    async fn delete_file(&self, id: &str, owner: &str) -> Result<bool> {
        let (id, owner) = (id.to_owned(), owner.to_owned());
        let sql = "DELETE FROM files WHERE id = ? AND owner = ?";
        self.delete("delete", move |db| Ok(db.execute(sql, [&id, &owner])? > 0)).await
    }

    async fn file_sizes(&self, ids: Vec<String>, owner: &str) -> Result<HashMap<String, usize>> {
        let owner = owner.to_owned();
        self.read("read", move |db| db.file_sizes(ids, &owner)).await
    }

    async fn tidy(&self, before: Millis) -> Result<()> {
        self.spent.lock().retain(|counter, _| counter.day >= before / DAY);
        self.delete("sweep", move |db| {
            let sql = "DELETE FROM files WHERE created_at < ? AND id NOT IN (SELECT file FROM thread_files)";
            db.execute(sql, [before])?;
            db.execute("DELETE FROM spending WHERE day < ?", [before / DAY]).map(drop)
        })
        .await
    }

    async fn check(&self) -> Result<()> {
        let _turn = self.checking.lock().await;
        let wanted = self.room_wanted.load(Ordering::Relaxed);
        if wanted > 0 {
            self.add("ping", wanted, move |db| db.try_room(wanted)).await?;
            self.room_wanted.store(0, Ordering::Relaxed);
        }
        Ok(())
    }
}
