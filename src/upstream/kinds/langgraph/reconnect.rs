//! Keeps the stream of a resumable run going when its connection drops, as LangGraph's own SDK does.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue};
use memchr::memmem::rfind;
use serde_json::Value;

use crate::upstream::{Body, Link, UpstreamError};

/// Before each attempt. The count starts again when an event arrives.
const PAUSES_MS: [u64; 5] = [0, 500, 1000, 2000, 4000];

/// `body`, in whole events, going on after the last one on a new connection if this one ends before the run.
pub fn reconnecting(body: Body, link: &Link, thread: &str, run: &str) -> Body {
    let (link, thread, run) = (link.for_input(true), thread.to_owned(), run.to_owned());
    let reader = Reader { body, link, thread, run, partial: BytesMut::new(), last_id: b"-1".to_vec(), attempts: 0 };
    stream::unfold(reader, async |mut reader| Some((reader.next().await?, reader))).fuse().boxed()
}

struct Reader {
    body: Body,
    link: Link,
    thread: String,
    run: String,
    /// The start of an event. It is held back, since a new connection would send it again.
    partial: BytesMut,
    /// Empty if the server numbers no events, so that there is no place to go on from.
    last_id: Vec<u8>,
    attempts: usize,
}

impl Reader {
    async fn next(&mut self) -> Option<Result<Bytes, UpstreamError>> {
        loop {
            let failure = match self.body.next().await {
                Some(Ok(chunk)) => match self.whole_events(chunk) {
                    Some(events) => return Some(Ok(events)),
                    None => continue,
                },
                Some(Err(error)) => Some(error),
                None => None,
            };
            if !Box::pin(self.reconnect(failure.is_some())).await {
                self.body = stream::empty().boxed();
                self.last_id.clear();
                return failure
                    .map(Err)
                    .or_else(|| (!self.partial.is_empty()).then(|| Ok(self.partial.split().freeze())));
            }
        }
    }

    fn whole_events(&mut self, chunk: Bytes) -> Option<Bytes> {
        let events = if self.partial.is_empty() && end_of_events(&chunk) == Some(chunk.len()) {
            chunk
        } else {
            let searched = self.partial.len().saturating_sub(2);
            self.partial.extend_from_slice(&chunk);
            match end_of_events(&self.partial[searched..]) {
                Some(end) => self.partial.split_to(searched + end).freeze(),
                // The framer refuses it.
                None if self.partial.len() > self.link.frame_limit().saturating_add(4096) => {
                    self.partial.split().freeze()
                }
                None => return None,
            }
        };
        if let Some(id) = last_id_in(&events) {
            id.clone_into(&mut self.last_id);
            self.attempts = 0;
        } else if self.last_id == b"-1" && rfind(&events, b"data:").is_some() {
            self.last_id.clear();
        }
        Some(events)
    }

    /// Says whether there is a new body. A proxy may also end the stream cleanly, so the run's status has to tell.
    async fn reconnect(&mut self, has_broken: bool) -> bool {
        let Some(last_id) = HeaderValue::from_bytes(&self.last_id).ok().filter(|id| !id.is_empty()) else {
            return false;
        };
        if !has_broken && self.partial.is_empty() && !self.is_still_running().await {
            return false;
        }
        while let Some(&pause) = PAUSES_MS.get(self.attempts) {
            self.attempts += 1;
            tokio::time::sleep(Duration::from_millis(pause)).await;
            let join = self.link.get(&["threads", &self.thread, "runs", &self.run, "stream"]);
            let from = HeaderMap::from_iter([(HeaderName::from_static("last-event-id"), last_id.clone())]);
            match self.link.send(join.headers(from)).await {
                Ok(response) => {
                    self.body = response.into_body();
                    self.partial.clear();
                    return true;
                }
                Err(error) if error.is_transient() => {}
                Err(_) => break,
            }
        }
        false
    }

    async fn is_still_running(&mut self) -> bool {
        let run = self.link.fetch_json::<Value>(self.link.get(&["threads", &self.thread, "runs", &self.run])).await;
        run.is_ok_and(|run| run["status"] == "running" || run["status"] == "pending")
    }
}

/// Where the last blank line ends.
fn end_of_events(bytes: &[u8]) -> Option<usize> {
    let ends_a_blank_line = |at: &usize| bytes[..*at].ends_with(b"\n") || bytes[..*at].ends_with(b"\n\r");
    memchr::memrchr_iter(b'\n', bytes).find(ends_a_blank_line).map(|at| at + 1)
}

fn last_id_in(events: &[u8]) -> Option<&[u8]> {
    events.rsplit(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"id:")).map(<[u8]>::trim_ascii)
}
