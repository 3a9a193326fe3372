//! A run's commits after its first: each stores what the store does not have yet.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::take;

use super::run_loop::Run;
use super::screening::verdict_events;
use crate::agui::{Ending, Reason, Sequencer, State};
use crate::audit;
use crate::store::{EncodedMessage, Release, Thread, Write};
use crate::thread::preview;
use crate::upstream::UpstreamError;

/// What the store holds of the run's state and messages.
pub(super) struct Saved {
    state: Option<State>,
    /// A digest of each of the run's own messages, by id.
    messages: HashMap<String, u64>,
}

impl Saved {
    pub(super) fn new(state: Option<State>) -> Self {
        Self { state, messages: HashMap::new() }
    }

    fn changes(&self, thread: &Thread, out: &Sequencer) -> Write {
        let transcript = out.transcript();
        let mut write = Write::of(thread);
        if out.state() != self.state.as_ref() {
            write.state = out.state().map(State::to_string);
        }
        // The upstream may have rewritten the message that it is made from.
        if let Some(preview) = preview(transcript.all()) {
            write.preview = preview;
        }
        write.revise.extend(transcript.revised().map(EncodedMessage::from));
        for message in transcript.added().iter().map(EncodedMessage::from) {
            match self.messages.get(&message.id) {
                None => write.append.push(message),
                Some(saved) if *saved != digest(&message) => write.revise.push(message),
                Some(_) => {}
            }
        }
        write.remove.extend(self.messages.keys().filter(|id| transcript.message(id).is_none()).cloned());
        write
    }

    fn note_saved(&mut self, out: &Sequencer) {
        self.state = out.state().cloned();
        let added = out.transcript().added().iter().map(EncodedMessage::from);
        self.messages = added.map(|message| (message.id.clone(), digest(&message))).collect();
    }
}

fn digest(message: &EncodedMessage) -> u64 {
    let mut hasher = DefaultHasher::new();
    message.body.hash(&mut hasher);
    hasher.finish()
}

impl Run {
    /// Stores the run so far, and keeps the lease.
    pub(super) async fn commit(&mut self) -> Result<(), UpstreamError> {
        self.save(self.saved.changes(&self.guard.thread, &self.out), None).await?;
        self.guard.thread.version += 1;
        self.saved.note_saved(&self.out);
        Ok(())
    }

    /// Stores the rest, charges the caller and ends the lease, all at once.
    pub(super) async fn last_commit(&mut self, ending: &Ending) -> Result<(), UpstreamError> {
        let write = self.saved.changes(&self.guard.thread, &self.out);
        let release = Release { charge: Some(self.charge(ending)) };
        self.save(write, Some(release)).await?;
        self.guard.note_lease_ended();
        Ok(())
    }

    async fn save(&mut self, mut write: Write, release: Option<Release>) -> Result<(), UpstreamError> {
        // Readers need not wait for the store.
        self.out.hand_over(|bytes| self.feed.publish(bytes));
        let events = self.unsaved_events.get_mut();
        events.extend(self.checks.iter().flat_map(|checks| verdict_events(&self.request, checks)));
        let store = &self.guard.runner.store;
        let unavailable = |error| UpstreamError::new(Reason::StoreUnavailable, error);
        if !self.request.mode.is_stored() {
            audit::record(&**store, take(events)).await;
            let Some(charge) = release.and_then(|release| release.charge) else { return Ok(()) };
            return store.charge(charge).await.map_err(unavailable);
        }
        write.audit.clone_from(events);
        if !store.save(write, &self.guard.run_uuid, release).await.map_err(unavailable)? {
            return Err(UpstreamError::new(Reason::Lost, "the run no longer holds its thread"));
        }
        audit::log(&take(events));
        Ok(())
    }
}
