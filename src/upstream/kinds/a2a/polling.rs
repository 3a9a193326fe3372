//! Follows a task of an agent that does not stream. A blocking send would be simpler, but it names the task too late
//! to cancel it.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::protocol::{History, Protocol};
use super::wire::{Payload, State};
use crate::agui::Reason;
use crate::upstream::{Body, Link, UpstreamError};

const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// Polls that may fail in a row. That rides out about half a minute, as when the agent is restarted.
const MAX_FAILURES: u32 = 30;

/// The answer to a send and then the task, one to a line, until it no longer works.
/// `answered` is the question that the send answered, if any.
pub fn follow(link: Link, protocol: Protocol, first: Vec<u8>, answered: Option<String>) -> Body {
    let task = read(&first).and_then(|payload| working_task(&payload, answered.as_deref()));
    let polls = stream::try_unfold(Poller { link, protocol, task, answered, wait: FIRST_WAIT }, Poller::poll);
    stream::iter([Ok(as_line(first))]).chain(polls).fuse().boxed()
}

struct Poller {
    link: Link,
    protocol: Protocol,
    task: Option<String>,
    answered: Option<String>,
    wait: Duration,
}

impl Poller {
    async fn poll(mut self) -> Result<Option<(Bytes, Self)>, UpstreamError> {
        let Some(task) = self.task.take() else { return Ok(None) };
        self.pause().await;
        let mut json = self.get(&task, History::Without).await?;
        self.task = read(&json).and_then(|payload| working_task(&payload, self.answered.as_deref()));
        if read(&json).is_some_and(|payload| ended_without_words(&payload)) {
            json = self.get(&task, History::With).await?;
        }
        Ok(Some((as_line(json), self)))
    }

    async fn get(&mut self, task: &str, history: History) -> Result<Vec<u8>, UpstreamError> {
        let mut failures = 0;
        loop {
            let error = match self.link.fetch(self.protocol.get(&self.link, task, history)).await {
                Ok(json) => match Payload::read(&String::from_utf8_lossy(&json)).err() {
                    Some(error) if error.reason == Reason::UpstreamFailed => error,
                    _ => return Ok(json),
                },
                Err(error) if error.is_transient() => error,
                Err(error) => return Err(error),
            };
            failures += 1;
            if failures == MAX_FAILURES {
                // The task has not said that it failed, so this has to be a reason for which it is cancelled.
                return Err(UpstreamError { reason: Reason::Unreachable, ..error });
            }
            self.pause().await;
        }
    }

    async fn pause(&mut self) {
        tokio::time::sleep(self.wait).await;
        self.wait = LONGEST_WAIT.min(self.wait * 2);
    }
}

/// An answer that cannot be read ends the polling, and the decoder reports why.
fn read(json: &[u8]) -> Option<Payload<'_>> {
    Payload::read(str::from_utf8(json).ok()?).ok()
}

fn working_task(payload: &Payload<'_>, answered: Option<&str>) -> Option<String> {
    payload.status.as_ref().filter(|status| status.state == State::Working || status.is_answered(answered))?;
    payload.task_id().map(|id| id.to_string())
}

fn ended_without_words(payload: &Payload<'_>) -> bool {
    let Some(status) = payload.status.as_ref().filter(|status| status.state == State::Completed) else { return false };
    let artifacts = payload.artifacts.iter().flatten().flat_map(|artifact| artifact.parts.iter().flatten());
    artifacts.chain(status.parts()).all(|part| part.text.is_empty()) && payload.replies_in_history().next().is_none()
}

fn as_line(mut json: Vec<u8>) -> Bytes {
    json.retain(|byte| *byte != b'\n');
    json.push(b'\n');
    json.into()
}
