//! A store that lasts as long as the process.

mod ledger;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::take;

use async_trait::async_trait;
use parking_lot::Mutex;

use self::ledger::Books;
use super::load::{Load, Loaded, Parts, ROW_SIZE, Texts};
use super::record::*;
use super::write::*;
use super::{Result, Store};

#[derive(Default)]
pub(super) struct Memory(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    threads: HashMap<String, Box<Entry>>,
    /// Threads that are being deleted, by id.
    deleting: HashMap<String, Box<Entry>>,
    /// Each owner's thread ids, by `updated_at` and UUID.
    by_owner: HashMap<String, BTreeMap<(Millis, String), String>>,
    files: HashMap<String, StoredFile>,
    books: Books,
}

struct StoredFile {
    file: File,
    /// How many threads name it.
    uses: usize,
}

/// JSON stays text, as in the other stores, which takes far less room than parsed values.
struct Entry {
    /// Without its state machine.
    thread: Thread,
    machine: String,
    status: Status,
    state: Option<String>,
    messages: Vec<Row>,
    run_ids: Vec<String>,
    files: HashSet<String>,
}

struct Row {
    place: i64,
    superseded: bool,
    message: EncodedMessage,
}

impl Row {
    fn stored(&self) -> StoredMessage {
        StoredMessage { place: self.place, superseded: self.superseded, body: self.message.body.clone() }
    }
}

impl Entry {
    fn new(write: &Write) -> Self {
        let thread = Thread::new(&write.id, &write.owner, &write.agent);
        Self {
            thread: Thread { uuid: write.uuid.clone(), created_at: write.updated_at, ..thread },
            machine: String::new(),
            status: Status::Idle,
            state: None,
            messages: Vec::new(),
            run_ids: Vec::new(),
            files: HashSet::new(),
        }
    }

    fn page(&self, query: MessageQuery) -> impl Iterator<Item = &Row> {
        let rows = self.messages.iter().filter(move |row| row.place > query.after);
        rows.filter(move |row| query.with_superseded || !row.superseded).take(query.limit as usize)
    }

    fn supersede(&mut self, first: i64, limit: usize) {
        let mut bytes = 0;
        let mut count = 0;
        let mut newest_dropped = 0;
        for row in self.messages.iter_mut().rev().filter(|row| row.superseded || row.place >= first) {
            row.superseded = true;
            bytes += row.message.body.len();
            count += 1;
            if bytes > limit || count > MAX_SUPERSEDED {
                newest_dropped = newest_dropped.max(row.place);
            }
        }
        self.messages.retain(|row| !row.superseded || row.place > newest_dropped);
    }

    fn summary(&self) -> ThreadSummary {
        let status = if self.thread.running.is_some() { Status::Running } else { self.status };
        ThreadSummary { status, ..self.thread.summary() }
    }

    /// Whether the thread is as it was read, and its lease is `holder`'s.
    fn is(&self, uuid: &str, version: i64, holder: Option<&str>) -> bool {
        self.thread.uuid == uuid && self.thread.version == version && self.thread.running.as_deref() == holder
    }

    fn apply(&mut self, write: Write, files: &mut HashMap<String, StoredFile>) {
        self.thread.version += 1;
        self.thread.preview = write.preview;
        self.machine = write.machine;
        self.status = write.status;
        if write.state.is_some() {
            self.state = write.state;
        }
        if let Some(first) = write.supersede_from {
            self.supersede(first, write.superseded_limit);
        }
        self.messages.retain(|row| row.superseded || !write.remove.contains(&row.message.id));
        for revised in write.revise {
            if let Some(row) = self.messages.iter_mut().find(|row| !row.superseded && row.message.id == revised.id) {
                row.message = revised;
            }
        }
        let next_place = self.messages.last().map_or(1, |row| row.place + 1);
        for (message, place) in write.append.into_iter().zip(next_place..) {
            self.messages.push(Row { place, superseded: false, message });
        }
        for id in write.files {
            if let Some(stored) = files.get_mut(&id)
                && self.files.insert(id)
            {
                stored.uses += 1;
            }
        }
    }
}

impl Tables {
    fn entry(&mut self, thread: &Thread) -> Option<&mut Entry> {
        self.threads.get_mut(&thread.id).map(AsMut::as_mut).filter(|entry| entry.thread.uuid == thread.uuid)
    }
}

#[async_trait]
impl Store for Memory {
    async fn load(&self, load: Load) -> Result<Option<Loaded>> {
        let tables = self.0.lock();
        let Some(entry) = tables.threads.get(&load.id) else { return Ok(None) };
        let state = if load.parts >= Parts::State { entry.state.as_ref() } else { None };
        let rows = if load.parts >= Parts::Messages { &entry.messages[..] } else { &[] };
        let live = || rows.iter().filter(|row| !row.superseded);
        let messages_size: usize = live().map(|row| row.message.body.len() + ROW_SIZE).sum();
        let size = entry.machine.len() + state.map_or(0, String::len) + messages_size;
        let texts = (size <= load.max_bytes).then(|| Texts {
            machine: entry.machine.clone(),
            state: state.cloned(),
            messages: live().map(Row::stored).collect(),
            has_superseded: rows.iter().any(|row| row.superseded),
            run_id_used: entry.run_ids.contains(&load.run_id),
        });
        Ok(Some(Loaded { thread: entry.thread.clone(), size, texts }))
    }

    async fn superseded_among(&self, thread: &Thread, ids: Vec<String>) -> Result<HashSet<String>> {
        let mut ids: HashSet<String> = ids.into_iter().collect();
        let mut tables = self.0.lock();
        let rows = tables.entry(thread).into_iter().flat_map(|entry| &entry.messages);
        Ok(rows.filter(|row| row.superseded).filter_map(|row| ids.take(&row.message.id)).collect())
    }

    async fn begin(&self, mut write: Write, lease: Option<Lease>) -> Result<Begun> {
        let Tables { threads, deleting, by_owner, files, books } = &mut *self.0.lock();
        if write.version == 0 && !deleting.contains_key(&write.id) {
            threads.entry(write.id.clone()).or_insert_with(|| Box::new(Entry::new(&write)));
        }
        let Some(entry) = threads.get_mut(&write.id).filter(|entry| entry.is(&write.uuid, write.version, None)) else {
            return Ok(Begun::Conflict);
        };
        let listed = by_owner.entry(write.owner.clone()).or_default();
        listed.remove(&(entry.thread.updated_at, write.uuid.clone()));
        listed.insert((write.updated_at, write.uuid.clone()), write.id.clone());
        entry.thread.updated_at = write.updated_at;
        books.record(take(&mut write.audit));
        entry.apply(write, files);
        if let Some(lease) = lease {
            entry.thread.running = Some(lease.run_uuid);
            entry.run_ids.push(lease.run_id);
        }
        Ok(Begun::Yes)
    }

    async fn save(&self, mut write: Write, run_uuid: &str, release: Option<Release>) -> Result<bool> {
        let Tables { threads, files, books, .. } = &mut *self.0.lock();
        let held = threads.get_mut(&write.id).filter(|entry| entry.is(&write.uuid, write.version, Some(run_uuid)));
        let Some(entry) = held else { return Ok(false) };
        books.record(take(&mut write.audit));
        entry.apply(write, files);
        let Some(release) = release else { return Ok(true) };
        entry.thread.running = None;
        if let Some(charge) = release.charge {
            books.charge(charge);
        }
        Ok(true)
    }

    fn release(&self, thread: &Thread, run_uuid: &str) {
        if let Some(entry) = self.0.lock().entry(thread) {
            entry.thread.running.take_if(|holder| holder == run_uuid);
        }
    }

    async fn threads(&self, query: ThreadQuery) -> Result<Vec<ThreadSummary>> {
        let tables = self.0.lock();
        let Some(listed) = tables.by_owner.get(&query.owner) else { return Ok(Vec::new()) };
        let page = listed
            .range(..&query.before)
            .rev()
            .filter_map(|(_, id)| tables.threads.get(id))
            .filter(|entry| query.agent.as_ref().is_none_or(|agent| *agent == entry.thread.agent))
            .filter(|entry| query.with_archived || !entry.thread.archived)
            .take(query.limit as usize);
        Ok(page.map(|entry| entry.summary()).collect())
    }

    async fn messages(&self, thread: &Thread, query: MessageQuery) -> Result<Vec<StoredMessage>> {
        Ok(self.0.lock().entry(thread).iter().flat_map(|entry| entry.page(query)).map(Row::stored).collect())
    }

    async fn message_sizes(&self, thread: &Thread, query: MessageQuery) -> Result<Vec<usize>> {
        let size = |row: &Row| row.message.body.len();
        Ok(self.0.lock().entry(thread).iter().flat_map(|entry| entry.page(query)).map(size).collect())
    }

    async fn rename(&self, thread: &Thread, name: Option<String>) -> Result<()> {
        if let Some(entry) = self.0.lock().entry(thread) {
            entry.thread.name = name;
        }
        Ok(())
    }

    async fn set_archived(&self, thread: &Thread, archived: bool) -> Result<()> {
        if let Some(entry) = self.0.lock().entry(thread) {
            entry.thread.archived = archived;
        }
        Ok(())
    }

    async fn begin_deletion(&self, thread: &Thread) -> Result<bool> {
        let Tables { threads, deleting, by_owner, .. } = &mut *self.0.lock();
        if !threads.get(&thread.id).is_some_and(|entry| entry.is(&thread.uuid, thread.version, None)) {
            return Ok(false);
        }
        deleting.extend(threads.remove_entry(&thread.id));
        if let Some(listed) = by_owner.get_mut(&thread.owner) {
            listed.remove(&(thread.updated_at, thread.uuid.clone()));
            if listed.is_empty() {
                by_owner.remove(&thread.owner);
            }
        }
        Ok(true)
    }

    /// Only a crash or a failed write leaves a deletion unfinished.
    async fn resume_deletion(&self, _before: Millis) -> Result<Option<Thread>> {
        Ok(None)
    }

    async fn finish_deletion(&self, thread: &Thread) -> Result<()> {
        let Tables { deleting, files, .. } = &mut *self.0.lock();
        let Some(entry) = deleting.remove(&thread.id) else { return Ok(()) };
        for id in &entry.files {
            let Some(stored) = files.get_mut(id) else { continue };
            stored.uses -= 1;
            if stored.uses == 0 {
                files.remove(id);
            }
        }
        Ok(())
    }

    async fn orphans(&self, _limit: u32) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn is_durable(&self) -> bool {
        false
    }

    async fn stale_threads(&self, before: Millis, limit: u32) -> Result<Vec<String>> {
        let tables = self.0.lock();
        let threads = tables.threads.values().map(|entry| &entry.thread);
        let stale = threads.filter(|thread| thread.updated_at < before && thread.running.is_none());
        Ok(stale.take(limit as usize).map(|thread| thread.id.clone()).collect())
    }

    async fn put_file(&self, file: File, quota: usize) -> Result<bool> {
        let files = &mut self.0.lock().files;
        let owned = files.values().filter(|stored| stored.file.owner == file.owner);
        if owned.map(|stored| stored.file.body.len()).sum::<usize>() + file.body.len() > quota {
            return Ok(false);
        }
        files.insert(file.id.clone(), StoredFile { file, uses: 0 });
        Ok(true)
    }

    async fn file(&self, id: &str, owner: &str) -> Result<Option<File>> {
        Ok(self.0.lock().files.get(id).map(|stored| &stored.file).filter(|file| file.owner == owner).cloned())
    }

    async fn files(&self, owner: &str, after: &str, limit: u32) -> Result<Vec<FileSummary>> {
        let summary = |File { id, name, mime_type, created_at, body, .. }| FileSummary {
            id,
            name,
            mime_type,
            created_at,
            size: body.len(),
        };
        let tables = self.0.lock();
        let files = tables.files.values().map(|stored| &stored.file);
        let mut page: Vec<_> = files.filter(|file| file.owner == owner && *file.id > *after).collect();
        page.sort_by_key(|file| &file.id);
        Ok(page.into_iter().take(limit as usize).cloned().map(summary).collect())
    }

    async fn delete_file(&self, id: &str, owner: &str) -> Result<bool> {
        let files = &mut self.0.lock().files;
        Ok(files.get(id).is_some_and(|stored| stored.file.owner == owner) && files.remove(id).is_some())
    }

    async fn file_sizes(&self, ids: Vec<String>, owner: &str) -> Result<HashMap<String, usize>> {
        let tables = self.0.lock();
        let files = ids.iter().filter_map(|id| tables.files.get(id)).map(|stored| &stored.file);
        Ok(files.filter(|file| file.owner == owner).map(|file| (file.id.clone(), file.body.len())).collect())
    }

    async fn tidy(&self, before: Millis) -> Result<()> {
        let mut tables = self.0.lock();
        tables.files.retain(|_, stored| stored.uses > 0 || stored.file.created_at >= before);
        tables.books.spending.retain(|counter, _| counter.day >= before / DAY);
        Ok(())
    }

    async fn check(&self) -> Result<()> {
        Ok(())
    }
}
