//! A store that lasts as long as the process.

use std::collections::hash_map::Entry as Slot;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::take;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;

use super::record::*;
use super::{Result, Store};

#[derive(Default)]
pub(super) struct Memory(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    threads: HashMap<String, Box<Entry>>,
    /// Each owner's thread ids, by `updated_at` and key.
    by_owner: HashMap<String, BTreeMap<(Millis, String), String>>,
    /// Each file, with the number of threads that name it.
    files: HashMap<String, (File, usize)>,
    spending: HashMap<(String, i64), u64>,
}

/// JSON stays text, as in the other stores, which takes far less room than parsed values.
struct Entry {
    /// Without its state machine.
    thread: Thread,
    machine: String,
    state: Option<String>,
    /// A message's place is its position, counted from 1. The flag marks a superseded one.
    messages: Vec<(EncodedMessage, bool)>,
    run_ids: Vec<String>,
    files: HashSet<String>,
}

impl Entry {
    fn thread(&self) -> Result<Thread> {
        Ok(Thread { machine: decode(&self.machine)?, ..self.thread.clone() })
    }

    fn is(&self, key: &str, version: i64) -> bool {
        self.thread.uuid == key && self.thread.version == version
    }

    fn apply(&mut self, write: Write, files: &mut HashMap<String, (File, usize)>) {
        self.thread.version += 1;
        self.machine = write.machine;
        self.state = write.state.or(self.state.take());
        if let Some(place) = write.supersede_from {
            self.messages
                .iter_mut()
                .zip(1..)
                .filter(|(_, at)| *at >= place)
                .for_each(|((_, superseded), _)| *superseded = true);
        }
        self.messages.retain(|(message, superseded)| *superseded || !write.remove.contains(&message.id));
        for revised in write.revise {
            if let Some((message, _)) =
                self.messages.iter_mut().find(|(message, superseded)| !superseded && message.id == revised.id)
            {
                *message = revised;
            }
        }
        self.messages.extend(write.append.into_iter().map(|message| (message, false)));
        for id in write.files.into_iter().filter(|id| self.files.insert(id.clone())) {
            files.entry(id).and_modify(|(_, named_by)| *named_by += 1);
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
    async fn thread(&self, id: &str) -> Result<Option<Thread>> {
        self.0.lock().threads.get(id).map(|entry| entry.thread()).transpose()
    }

    async fn conversation(&self, id: &str, run_id: &str) -> Result<Option<Conversation>> {
        let tables = self.0.lock();
        let Some(entry) = tables.threads.get(id) else { return Ok(None) };
        let mut conversation = Conversation::of(entry.thread()?);
        conversation.state = entry.state.as_deref().map(decode).transpose()?;
        conversation.run_id_used = entry.run_ids.iter().any(|used| used == run_id);
        for ((message, superseded), place) in entry.messages.iter().zip(1..) {
            conversation.add(place, &message.id, (!superseded).then_some(&message.body))?;
        }
        Ok(Some(conversation))
    }

    async fn begin(&self, mut write: Write, lease: Option<Lease>) -> Result<Begun> {
        let Tables { threads, by_owner, files, .. } = &mut *self.0.lock();
        let entry = match threads.entry(write.id.clone()) {
            Slot::Occupied(found)
                if found.get().is(&write.uuid, write.version) && found.get().thread.running.is_none() =>
            {
                found.into_mut()
            }
            Slot::Vacant(free) if write.version == 0 => {
                let thread = Thread {
                    uuid: write.uuid.clone(),
                    created_at: write.updated_at,
                    ..Thread::new(&write.id, &write.owner, &write.agent)
                };
                let (machine, state, messages, run_ids, files) = Default::default();
                free.insert(Box::new(Entry { thread, machine, state, messages, run_ids, files }))
            }
            _ => return Ok(Begun::Conflict),
        };
        let listed = by_owner.entry(take(&mut write.owner)).or_default();
        let mut rank = (entry.thread.updated_at, take(&mut write.uuid));
        listed.remove(&rank);
        rank.0 = write.updated_at;
        listed.insert(rank, take(&mut write.id));

        (entry.thread.updated_at, entry.thread.preview) = (write.updated_at, take(&mut write.preview));
        entry.apply(write, files);
        if let Some(lease) = lease {
            entry.thread.running = Some(lease.run_uuid);
            entry.run_ids.push(lease.run_id);
        }
        Ok(Begun::Yes)
    }

    async fn save(&self, write: Write, token: &str, release: Option<Release>) -> Result<bool> {
        let Tables { threads, files, spending, .. } = &mut *self.0.lock();
        let is_held = |entry: &&mut Box<Entry>| {
            entry.is(&write.uuid, write.version) && entry.thread.running.as_deref() == Some(token)
        };
        let Some(entry) = threads.get_mut(&write.id).filter(is_held) else { return Ok(false) };
        entry.apply(write, files);
        let Some(release) = release else { return Ok(true) };
        entry.thread.running = None;
        if let Some(charge) = release.charge {
            *spending.entry((charge.account, charge.day)).or_default() += charge.tokens.unsigned_abs();
        }
        Ok(true)
    }

    async fn release(&self, thread: &Thread, run_uuid: &str) -> Result<()> {
        if let Some(entry) = self.0.lock().entry(thread) {
            entry.thread.running.take_if(|holder| holder == run_uuid);
        }
        Ok(())
    }

    async fn threads(&self, query: ThreadQuery) -> Result<Vec<Thread>> {
        let tables = self.0.lock();
        let ids = tables.by_owner.get(&query.owner).into_iter().flat_map(|listed| listed.range(..&query.before).rev());
        ids.filter_map(|(_, id)| tables.threads.get(id))
            .filter(|entry| query.agent.as_ref().is_none_or(|agent| *agent == entry.thread.agent))
            .take(query.limit as usize)
            .map(|entry| entry.thread())
            .collect()
    }

    async fn messages(&self, thread: &Thread, query: MessageQuery) -> Result<Vec<StoredMessage>> {
        let (mut tables, mut page, mut size) = (self.0.lock(), Vec::new(), 0);
        for ((message, superseded), place) in tables.entry(thread).iter().flat_map(|entry| &entry.messages).zip(1..) {
            if page.len() >= query.limit as usize || size >= query.max_bytes {
                break;
            }
            if place > query.after && (query.with_superseded || !superseded) {
                size += message.body.len() as i64;
                page.push(StoredMessage { place, superseded: *superseded, message: decode(&message.body)? });
            }
        }
        Ok(page)
    }

    async fn state(&self, thread: &Thread) -> Result<Option<Value>> {
        self.0.lock().entry(thread).and_then(|entry| entry.state.as_deref()).map(decode).transpose()
    }

    async fn rename(&self, thread: &Thread, name: Option<String>) -> Result<()> {
        if let Some(entry) = self.0.lock().entry(thread) {
            entry.thread.name = name;
        }
        Ok(())
    }

    async fn delete(&self, thread: &Thread) -> Result<bool> {
        let Tables { threads, by_owner, files, .. } = &mut *self.0.lock();
        let entry = match threads.entry(thread.id.clone()) {
            Slot::Occupied(found) if found.get().is(&thread.uuid, thread.version) => found.remove(),
            _ => return Ok(false),
        };
        if let Slot::Occupied(mut listed) = by_owner.entry(entry.thread.owner) {
            listed.get_mut().remove(&(entry.thread.updated_at, entry.thread.uuid));
            listed.get().is_empty().then(|| listed.remove());
        }
        for id in entry.files {
            if let Slot::Occupied(mut file) = files.entry(id) {
                file.get_mut().1 = file.get().1.saturating_sub(1);
                (file.get().1 == 0).then(|| file.remove());
            }
        }
        Ok(true)
    }

    async fn stale_threads(&self, before: Millis, limit: u32) -> Result<Vec<Thread>> {
        let is_stale = |thread: &Thread| thread.updated_at < before && thread.running.is_none();
        self.0
            .lock()
            .threads
            .values()
            .filter(|entry| is_stale(&entry.thread))
            .take(limit as usize)
            .map(|entry| entry.thread())
            .collect()
    }

    async fn put_file(&self, file: File, quota: usize) -> Result<bool> {
        let files = &mut self.0.lock().files;
        let owned: usize =
            files.values().filter(|(other, _)| other.owner == file.owner).map(|(other, _)| other.body.len()).sum();
        let fits = owned + file.body.len() <= quota;
        files.extend(fits.then(|| (file.id.clone(), (file, 0))));
        Ok(fits)
    }

    async fn file(&self, id: &str, owner: &str) -> Result<Option<File>> {
        Ok(self.0.lock().files.get(id).map(|(file, _)| file).filter(|file| file.owner == owner).cloned())
    }

    async fn tokens_spent(&self, account: &str, day: i64) -> Result<u64> {
        Ok(self.0.lock().spending.get(&(account.to_owned(), day)).copied().unwrap_or(0))
    }

    async fn tidy(&self, before: Millis) -> Result<()> {
        let mut tables = self.0.lock();
        tables.files.retain(|_, (file, named_by)| *named_by > 0 || file.created_at >= before);
        tables.spending.retain(|(_, day), _| *day >= before / DAY);
        Ok(())
    }
}
