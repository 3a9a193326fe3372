//! The store as one caller uses it: each operation waits its turn, and has room reserved for what it brings.

use std::collections::HashSet;

use super::load::{Load, Loaded, Parts, Texts};
use super::record::*;
use super::{File, FileSummary, RunQuery, Store, StoreError, StoredRun, ThreadCopy, decode, runs};
use crate::agui::json::Shape;
use crate::agui::{Message, State};
use crate::memory::{COPIES, Mark, Reservation, Shortage};
use crate::thread::{RunRecord, Thread};

/// Most threads are smaller, and take one read. So little needs no reservation for as long as a turn lasts.
const SMALL: usize = 256 << 10;

/// How many trees of one stored record can exist at once.
const TREES: usize = 2;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Shortage(#[from] Shortage),
}

type Result<T> = std::result::Result<T, ReadError>;

#[derive(Clone, Copy)]
pub struct Metered<'a> {
    pub store: &'a dyn Store,
    pub memory: &'a Reservation,
}

impl Metered<'_> {
    /// For an operation that brings little.
    pub async fn in_turn<T>(self, operation: impl Future<Output = super::Result<T>>) -> Result<T> {
        let _turn = self.memory.turn_to_read().await?;
        Ok(operation.await?)
    }

    pub async fn thread(self, id: &str) -> Result<Option<Thread>> {
        let Some((thread, texts)) = self.load(Load::new(id, Parts::Machine, SMALL)).await? else { return Ok(None) };
        self.weigh(&texts).await?;
        Ok(Some(texts.parse(thread).thread))
    }

    pub async fn state(self, thread: &Thread) -> Result<Option<State>> {
        let found = self.load(Load::new(&thread.id, Parts::State, SMALL)).await?;
        let Some((found, texts)) = found.filter(|(found, _)| found.uuid == thread.uuid) else { return Ok(None) };
        self.weigh(&texts).await?;
        Ok(texts.parse(found).state)
    }

    /// Also tells whether the thread has had a run called `run_id`, and which of the `sent` messages it has set aside.
    pub async fn conversation(self, id: &str, run_id: &str, sent: &[Message]) -> Result<Option<Conversation>> {
        self.conversation_from(None, id, run_id, sent).await
    }

    /// The same, with the messages and the state of `copy` if the thread has not changed since that was made.
    pub async fn conversation_from(
        self,
        copy: Option<ThreadCopy>,
        id: &str,
        run_id: &str,
        sent: &[Message],
    ) -> Result<Option<Conversation>> {
        let read = async |parts| -> Result<Option<Conversation>> {
            let load = Load { run_id: run_id.to_owned(), ..Load::new(id, parts, SMALL) };
            let Some((thread, texts)) = self.load(load).await? else { return Ok(None) };
            self.weigh(&texts).await?;
            Ok(Some(texts.parse(thread)))
        };
        let mut found = None;
        if let Some(copy) = copy {
            let before = self.memory.bytes();
            let Weight { text, tree } = copy.weight();
            self.memory.grow(text * COPIES + tree * TREES).await?;
            match read(Parts::Machine).await? {
                Some(stored) if copy.is_of(&stored.thread) => found = Some(copy.complete(stored)),
                _ => self.memory.shrink_to(before),
            }
        }
        if found.is_none() {
            found = read(Parts::Messages).await?;
        }
        let Some(mut conversation) = found else { return Ok(None) };
        if conversation.has_superseded {
            let live: HashSet<_> = conversation.messages.iter().map(|message| &message.id).collect();
            let others: Vec<_> =
                sent.iter().map(|message| &message.id).filter(|id| !live.contains(id)).cloned().collect();
            if !others.is_empty() {
                conversation.superseded =
                    self.in_turn(self.store.superseded_among(&conversation.thread, others)).await?;
            }
        }
        Ok(Some(conversation))
    }

    /// A page, which ends early once it has `max_bytes`, and whether there are more messages after it.
    pub async fn messages(
        self,
        thread: &Thread,
        query: MessageQuery,
        max_bytes: usize,
    ) -> Result<(Vec<StoredMessage>, bool)> {
        let with_next = MessageQuery { limit: query.limit + 1, ..query };
        let sizes = self.in_turn(self.store.message_sizes(thread, with_next)).await?;
        let mut limit = 0;
        let mut bytes = 0;
        for size in sizes.iter().take(query.limit as usize) {
            if bytes >= max_bytes {
                break;
            }
            limit += 1;
            bytes += size;
        }
        self.memory.grow(bytes * COPIES).await?;
        let page = self.in_turn(self.store.messages(thread, MessageQuery { limit, ..query })).await?;
        self.memory.grow(tree_size(&page) * TREES).await?;
        Ok((page, sizes.len() > limit as usize))
    }

    pub async fn run(self, thread: &Thread, run_id: &str) -> Result<Option<StoredRun>> {
        let (thread, id) = (Some(thread.id.clone()), Some(run_id.to_owned()));
        Ok(self.in_turn(runs(self.store, RunQuery { thread, id, limit: 1, ..RunQuery::default() })).await?.pop())
    }

    /// The newest come first.
    pub async fn latest_runs(self, thread: &Thread, limit: u32) -> Result<Vec<RunRecord>> {
        let query = RunQuery { thread: Some(thread.id.clone()), limit, ..RunQuery::default() };
        let found = self.in_turn(runs(self.store, query)).await?;
        self.memory.grow(found.iter().map(|run| run.record.len() * COPIES).sum()).await?;
        Ok(found.iter().filter_map(|run| decode(&run.record)).collect())
    }

    pub async fn file(self, file: &FileSummary, owner: &str) -> Result<Option<File>> {
        self.memory.grow(file.size * COPIES).await?;
        self.in_turn(self.store.file(&file.id, owner)).await
    }

    pub async fn file_by_id(self, id: &str, owner: &str) -> Result<Option<File>> {
        let sizes = self.in_turn(self.store.file_sizes(vec![id.to_owned()], owner)).await?;
        let Some(size) = sizes.get(id) else { return Ok(None) };
        self.memory.grow(size * COPIES).await?;
        self.in_turn(self.store.file(id, owner)).await
    }

    /// See [`Reservation::mark`]. It is for reading more than would fit, a page at a time.
    pub fn mark(&self) -> Mark<'_> {
        self.memory.mark()
    }

    async fn load(self, mut load: Load) -> Result<Option<(Thread, Texts)>> {
        let before = self.memory.bytes();
        loop {
            let Some(Loaded { thread, size, texts }) = self.in_turn(self.store.load(load.clone())).await? else {
                return Ok(None);
            };
            self.memory.grow_to(before + size * COPIES).await?;
            match texts {
                Some(texts) => return Ok(Some((thread, texts))),
                None => load.max_bytes = size + SMALL,
            }
        }
    }

    /// Reserves what parsing them takes.
    async fn weigh(self, texts: &Texts) -> Result<()> {
        let shape = |text: &String| Shape::of(text.as_bytes());
        let state_size = texts.state.as_ref().map_or(0, |state| shape(state).top_size);
        let trees =
            texts.records().map(|text| shape(text).tree_size).sum::<usize>() + state_size + tree_size(&texts.messages);
        Ok(self.memory.grow(trees * TREES).await?)
    }
}

fn tree_size(messages: &[StoredMessage]) -> usize {
    messages.iter().map(|message| Shape::of(message.body.as_bytes()).tree_size).sum()
}
