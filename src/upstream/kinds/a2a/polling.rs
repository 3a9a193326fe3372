//! Follows a task of an agent that does not stream. A blocking send would be simpler, but it names the task too late
//! to cancel it.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::protocol::Protocol;
use super::wire::{Payload, State};
use crate::upstream::{Body, Link, UpstreamError};

const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// The answer to a send and then the task, one to a line, until it no longer works.
/// `answered` is the question that the send answered, if any.
pub fn follow(link: Link, protocol: Protocol, first: Vec<u8>, answered: Option<String>) -> Body {
    let task = working_task(&first, answered.as_deref());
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
    async fn poll(self) -> Result<Option<(Bytes, Self)>, UpstreamError> {
        let Some(task) = &self.task else { return Ok(None) };
        tokio::time::sleep(self.wait).await;
        let json = self.link.fetch(self.protocol.get(&self.link, task)).await?;
        let task = working_task(&json, self.answered.as_deref());
        Ok(Some((as_line(json), Self { task, wait: LONGEST_WAIT.min(self.wait * 2), ..self })))
    }
}

/// An answer that cannot be read ends the polling, and the decoder reports why.
fn working_task(json: &[u8], answered: Option<&str>) -> Option<String> {
    let payload = Payload::read(str::from_utf8(json).ok()?).ok()?;
    payload.status.as_ref().filter(|status| status.state == State::Working || status.is_answered(answered))?;
    payload.task_id().map(|id| id.to_string())
}

fn as_line(mut json: Vec<u8>) -> Bytes {
    json.retain(|byte| *byte != b'\n');
    json.push(b'\n');
    json.into()
}
