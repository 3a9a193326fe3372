//! The messages and state that recent runs have left, so that a thread's next turn need not read and parse them again.
//!
//! A copy is used only while the store's thread is at the version and the run that it was made from.

use std::sync::Arc;
use std::time::Duration;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Conversation, Weight};
use crate::agui::{Message, State};
use crate::thread::Thread;

/// Longer than most people take over their next message.
const KEPT_FOR: Duration = Duration::from_mins(5);

/// The most that all copies may weigh, and the most for one.
const MAX_BYTES: usize = 32 << 20;
const MAX_BYTES_OF_ONE: usize = MAX_BYTES / 8;

#[derive(Default)]
pub struct Recent(Mutex<Copies>);

#[derive(Default)]
struct Copies {
    /// By the thread's id, oldest first.
    all: LinkedHashMap<String, (Instant, usize, ThreadCopy)>,
    bytes: usize,
}

pub struct ThreadCopy {
    pub owner: String,
    pub version: i64,
    pub run_uuid: String,
    /// The run's readers may still share those that it began with.
    pub history: Arc<Vec<Message>>,
    pub added: Vec<Message>,
    /// Of each message.
    pub weights: Vec<Weight>,
    pub state: Option<State>,
    pub has_superseded: bool,
}

impl Recent {
    pub fn keep(&self, thread_id: &str, copy: ThreadCopy) {
        let Weight { text, tree } = copy.weight();
        if text + tree > MAX_BYTES_OF_ONE {
            return;
        }
        let mut copies = self.0.lock();
        copies.remove(thread_id);
        copies.bytes += text + tree;
        copies.all.insert(thread_id.to_owned(), (Instant::now(), text + tree, copy));
        copies.trim();
    }

    pub fn evict_old(&self) {
        self.0.lock().trim();
    }

    pub fn has(&self, owner: &str, thread_id: &str) -> bool {
        self.0.lock().get(owner, thread_id).is_some()
    }

    /// It may be out of date, so it serves only to recognise the same text.
    pub fn state(&self, owner: &str, thread_id: &str) -> Option<State> {
        self.0.lock().get(owner, thread_id)?.state.clone()
    }

    /// The run that takes it leaves the next one.
    pub fn take(&self, owner: &str, thread_id: &str) -> Option<ThreadCopy> {
        let mut copies = self.0.lock();
        copies.get(owner, thread_id)?;
        copies.remove(thread_id)
    }
}

impl Copies {
    fn get(&self, owner: &str, thread_id: &str) -> Option<&ThreadCopy> {
        self.all.get(thread_id).map(|(.., copy)| copy).filter(|copy| copy.owner == owner)
    }

    fn remove(&mut self, thread_id: &str) -> Option<ThreadCopy> {
        let (_, bytes, copy) = self.all.remove(thread_id)?;
        self.bytes -= bytes;
        Some(copy)
    }

    fn trim(&mut self) {
        while let Some((_, &(since, bytes, _))) = self.all.front()
            && (self.bytes > MAX_BYTES || since.elapsed() > KEPT_FOR)
        {
            self.bytes -= bytes;
            self.all.pop_front();
        }
    }
}

impl ThreadCopy {
    pub(super) fn weight(&self) -> Weight {
        let state = self.state.iter().map(|state| Weight { text: state.text().len(), tree: state.shape().top_size });
        let besides = Weight { text: 0, tree: self.weights.len() * size_of::<Message>() };
        self.weights.iter().copied().chain(state).chain([besides]).sum()
    }

    pub(super) fn is_of(&self, thread: &Thread) -> bool {
        thread.version == self.version && thread.last_run.as_deref().is_some_and(|run| run.uuid == self.run_uuid)
    }

    /// `stored` has been read without its messages and state.
    pub(super) fn complete(self, stored: Conversation) -> Conversation {
        let mut messages = Arc::unwrap_or_clone(self.history);
        messages.extend(self.added);
        Conversation {
            messages,
            weights: self.weights,
            state: self.state,
            has_superseded: self.has_superseded,
            ..stored
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copy(text: usize) -> ThreadCopy {
        ThreadCopy {
            owner: "alice".to_owned(),
            version: 2,
            run_uuid: "run".to_owned(),
            history: Arc::default(),
            added: Vec::new(),
            weights: vec![Weight { text, tree: 0 }],
            state: Some(State::of(&1)),
            has_superseded: false,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn copies_are_their_owners_and_are_bounded_in_size_and_age() {
        let recent = Recent::default();
        let has = |id: &str| recent.state("alice", id).is_some();
        recent.keep("huge", copy(MAX_BYTES_OF_ONE));
        (0..10).for_each(|nth| recent.keep(&nth.to_string(), copy(MAX_BYTES / 9)));
        assert_eq!(["huge", "1", "2", "9"].map(has), [false, false, true, true]);

        assert!(recent.state("bob", "9").is_none() && recent.take("bob", "9").is_none());
        assert!(recent.take("alice", "9").is_some() && !has("9"));

        tokio::time::advance(KEPT_FOR * 2).await;
        recent.evict_old();
        assert_eq!((has("8"), recent.0.lock().bytes), (false, 0));
    }
}
