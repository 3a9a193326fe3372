//! Brings a thread that an upstream already has into the store, whole.

use std::time::Duration;

use http::HeaderMap;
use tokio::time::timeout;
use uuid::Uuid;

use crate::agui::{Reason, State};
use crate::auth::Caller;
use crate::clock;
use crate::clock::Millis;
use crate::config::Agent;
use crate::refusal::{Cause, Refusal};
use crate::store::{Begun, Store, StoreError, Write};
use crate::thread::Thread;
use crate::thread::{CallStatus, Calls, StateMachine, Wait, preview};
use crate::upstream::UpstreamError;

const READ_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum AdoptionError {
    #[error("the store has it under another spelling of its id")]
    Respelled,
    #[error("its metadata names another user")]
    Foreign,
    #[error("its metadata names no user")]
    Unowned,
    #[error("{}", .0.advice())]
    Upstream(#[from] UpstreamError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub struct Adoption<'a> {
    pub agent: &'a Agent,
    pub owner: &'a Caller,
    /// The owner's identity, for the upstream.
    pub headers: &'a HeaderMap,
    pub id: &'a str,
    pub updated_at: Millis,
}

/// Whether a request that names a thread which the store lacks should look for it upstream.
pub fn adopts_on_first_touch(agent: &Agent) -> bool {
    agent.pass_thread_ids && agent.upstream.adapter.existing_threads().is_some()
}

impl Adoption<'_> {
    /// For a thread that a caller has only named. One whose metadata says whose it is goes to nobody else, and one that
    /// does not say may be anybody's conversation.
    pub async fn carry_out_if_own(self, store: &dyn Store) -> Result<bool, AdoptionError> {
        let upstream = &self.agent.upstream;
        let Some(threads) = upstream.adapter.existing_threads() else { return Ok(false) };
        let link = upstream.link(upstream.attempts().endpoint(), self.headers)?;
        let Some(users) = in_time(threads.users(&link, self.id)).await? else { return Ok(false) };
        let named = users.iter().map(|name| Caller::of_user_id(name)).find(|named| named.owner == self.owner.owner);
        match named {
            Some(owner) => Adoption { owner: &owner, ..self }.carry_out(store).await,
            None if !users.is_empty() => Err(AdoptionError::Foreign),
            None if self.agent.adopts_unowned_threads => self.carry_out(store).await,
            // A page may make its thread at the upstream before the first message.
            None if in_time(threads.is_blank(&link, self.id)).await? => Ok(false),
            None => Err(AdoptionError::Unowned),
        }
    }

    /// Returns whether this stored the thread: not if the upstream lacks it, or the store has it by now.
    pub async fn carry_out(&self, store: &dyn Store) -> Result<bool, AdoptionError> {
        let (upstream, asked_at) = (&self.agent.upstream, clock::now());
        let Some(threads) = upstream.adapter.existing_threads() else { return Ok(false) };
        // The upstream takes these for one id, so adopting it again would hand somebody's thread to another.
        for spelling in other_spellings(self.id) {
            if store.thread(&spelling).await?.is_some() {
                return Err(AdoptionError::Respelled);
            }
        }
        let link = upstream.link(upstream.attempts().endpoint(), self.headers)?;
        let Some(found) = in_time(threads.read(&link, self.id)).await? else { return Ok(false) };

        let mut thread = Thread::new(self.id, &self.owner.owner, &self.agent.id);
        if !self.agent.pass_thread_ids {
            self.id.clone_into(&mut thread.uuid);
        }
        thread.preview = preview(&found.messages).unwrap_or_default();
        thread.updated_at = self.updated_at;
        let mut calls = Calls::default();
        for call in found.messages.iter().flat_map(|message| &message.tool_calls) {
            if found.pending_calls.contains(&call.id) {
                calls.add(&call.id, &call.function.name, "", CallStatus::Waiting(Wait::Page));
            }
        }
        thread.machine = StateMachine::adopted(found.interrupts, calls, found.memo);
        thread.machine.keep_user(self.owner.user_id());
        let mut write = Write { asked_at: Some(asked_at), ..Write::of(&thread) };
        write.calls = thread.machine.calls.iter().map(Into::into).collect();
        write.state = found.state.as_ref().map(|state| (&State::of(state)).into());
        write.append = found.messages.iter().map(Into::into).collect();
        Ok(store.begin(write, None).await? == Begun::Yes)
    }
}

async fn in_time<T>(read: impl Future<Output = Result<T, UpstreamError>>) -> Result<T, UpstreamError> {
    timeout(READ_TIMEOUT, read).await.map_err(|late| UpstreamError::new(Reason::Timeout, late))?
}

fn other_spellings(id: &str) -> Vec<String> {
    let Ok(uuid) = Uuid::try_parse(id) else { return Vec::new() };
    let (long, short) = (uuid.hyphenated(), uuid.simple());
    let mut spellings = vec![format!("{long:x}"), format!("{long:X}"), format!("{short:x}"), format!("{short:X}")];
    spellings.retain(|spelling| spelling != id);
    spellings
}

impl From<AdoptionError> for Refusal {
    fn from(error: AdoptionError) -> Self {
        match error {
            AdoptionError::Respelled => Cause::Forbidden.because("the thread exists under another spelling of its id"),
            AdoptionError::Foreign => Cause::Forbidden.because("the thread belongs to another caller"),
            AdoptionError::Unowned => Cause::Forbidden.because(
                "the agent's server does not say whose the thread is; import it, or see adopt_unowned_threads",
            ),
            AdoptionError::Store(error) => error.into(),
            AdoptionError::Upstream(error) => {
                tracing::warn!(error = error.advice(), "a thread could not be looked up at its upstream");
                Cause::UpstreamUnavailable.because("the agent cannot say whether it has this thread")
            }
        }
    }
}
