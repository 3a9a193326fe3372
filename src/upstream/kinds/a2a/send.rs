//! Sends a message, and once more without its context id if the agent refuses that.
//!
//! A thread's id serves as its context id, which keeps the conversation together even where an agent never names one.
//! But an agent may take only ids of its own.

use bytes::BytesMut;
use futures_util::{StreamExt, stream};

use super::protocol::{Outgoing, Protocol};
use super::wire;
use crate::upstream::{Body, Framing, Link, UpstreamError};

/// An error is short, so an answer that is longer than this has begun.
const LONGEST_REFUSAL: usize = 16 << 10;

pub async fn send(link: &Link, protocol: &Protocol, message: Outgoing<'_>) -> Result<(Body, Framing), UpstreamError> {
    let sent = post(link, protocol, &message).await;
    if message.task.is_some() {
        return sent;
    }
    match sent {
        Ok((body, framing)) => {
            let (first, body) = peek(body, framing).await;
            if !wire::may_refuse_the_context(&first) {
                return Ok((body, framing));
            }
        }
        Err(error)
            if error.status.is_some_and(|s| s.is_client_error()) && wire::may_refuse_the_context(&error.detail) => {}
        Err(error) => return Err(error),
    }
    tracing::info!("the agent refused a message before it started, so it is sent without a context id");
    post(link, protocol, &Outgoing { context: None, ..message }).await
}

/// The task as it stands, and then its updates. `None` if the agent refuses, as it does once the task has ended.
pub async fn subscribe(link: &Link, protocol: &Protocol, task: &str) -> Option<Body> {
    let response = link.send(protocol.subscribe(link, task)?).await.ok()?;
    if Framing::of(&response) != Framing::Sse {
        return None;
    }
    let (first, body) = peek(response.into_body(), Framing::Sse).await;
    // One that is too long to look at is no error.
    (first.is_empty() || wire::Payload::read(&first).is_ok_and(|payload| payload.is_snapshot())).then_some(body)
}

async fn post(link: &Link, protocol: &Protocol, message: &Outgoing<'_>) -> Result<(Body, Framing), UpstreamError> {
    let request = protocol.send(link, message);
    if !protocol.streaming {
        return Ok((stream::iter([Ok(link.fetch(request).await?.into())]).boxed(), Framing::Whole));
    }
    let response = link.send(request).await?;
    let framing = Framing::of(&response);
    Ok((response.into_body(), framing))
}

/// The JSON of the first frame if it is short, and the whole body.
async fn peek(mut body: Body, framing: Framing) -> (String, Body) {
    let mut head = BytesMut::new();
    let mut failure = None;
    while head.len() <= LONGEST_REFUSAL && !(framing == Framing::Sse && first_data_line(&head).is_some()) {
        match body.next().await {
            Some(Ok(chunk)) => head.extend_from_slice(&chunk),
            end => {
                failure = end;
                body = stream::empty().boxed();
                break;
            }
        }
    }
    let first = first_data_line(&head).unwrap_or(&head);
    let first =
        if first.len() <= LONGEST_REFUSAL { String::from_utf8_lossy(first).into_owned() } else { String::new() };
    (first, stream::iter([Ok(head.freeze())].into_iter().chain(failure)).chain(body).boxed())
}

fn first_data_line(sse: &[u8]) -> Option<&[u8]> {
    let whole_lines = sse.split_inclusive(|byte| matches!(byte, b'\n' | b'\r'));
    whole_lines
        .filter(|line| line.ends_with(b"\n") || line.ends_with(b"\r"))
        .find_map(|line| line.strip_prefix(b"data:"))
}
