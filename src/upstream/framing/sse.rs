//! Server-sent events.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroUsize;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use sse_core::{SseDecoder, SseEvent};

use super::{Frame, Step, deliver, too_large};
use crate::upstream::Flow;

pub(super) struct Events {
    limit: usize,
    /// Whether the decoder holds no part of an event.
    between_events: bool,
    error_field: ErrorField,
    decoder: SseDecoder,
    /// Present if repeated events are dropped.
    latest: Option<Latest>,
}

/// Digests of the latest events.
#[derive(Default)]
struct Latest(VecDeque<u64>);

impl Latest {
    /// The data counts too, since an event without an id has that of the one before.
    fn is_repeat(&mut self, id: &str, data: &str) -> bool {
        const KEPT: usize = 512;
        let mut hasher = DefaultHasher::new();
        (id, data).hash(&mut hasher);
        let digest = hasher.finish();
        let is_repeat = self.0.contains(&digest);
        self.0.truncate(KEPT - 1);
        self.0.push_front(digest);
        is_repeat
    }
}

impl Events {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, between_events: true, error_field: ErrorField::default(), decoder: decoder(limit), latest: None }
    }

    pub(super) fn without_repeats(self) -> Self {
        Self { latest: Some(Latest::default()), ..self }
    }

    pub(super) fn feed(&mut self, mut chunk: &[u8], take: &mut impl FnMut(Frame<'_>) -> Step) -> Step {
        while let Some(end) = self.error_field.find_end(chunk) {
            for piece in [&chunk[..end], b"\nevent: error\ndata:"] {
                if let end @ Flow::End(_) = self.decode(piece, take)? {
                    return Ok(end);
                }
            }
            chunk = &chunk[end..];
        }
        self.decode(chunk, take)
    }

    fn decode(&mut self, mut chunk: &[u8], take: &mut impl FnMut(Frame<'_>) -> Step) -> Step {
        const LARGE: usize = 32 << 10;
        while !chunk.is_empty() {
            let flow = if let Some((data, rest)) = self.lone_data_line(chunk) {
                chunk = rest;
                deliver("message", data, take)?
            } else {
                let event = self.decoder.next(&mut chunk).transpose().map_err(|_| too_large(self.limit))?;
                self.between_events = matches!(event, Some(SseEvent::Message(_)));
                let Some(SseEvent::Message(message)) = event else { continue };
                // The decoder gives every later event a buffer as large as the largest so far.
                if message.data.capacity() > LARGE {
                    self.decoder = decoder(self.limit);
                }
                if let (Some(latest), Some(id)) = (&mut self.latest, &message.last_event_id)
                    && latest.is_repeat(id, &message.data)
                {
                    continue;
                }
                deliver(&message.event, &message.data, take)?
            };
            if let Flow::End(_) = flow {
                return Ok(flow);
            }
        }
        Ok(Flow::More)
    }

    /// The usual token is one whole `data:` line. Borrowing it saves the decoder's allocation and copy.
    fn lone_data_line<'c>(&self, chunk: &'c [u8]) -> Option<(&'c str, &'c [u8])> {
        let line = chunk.strip_prefix(b"data: ").filter(|_| self.between_events)?;
        let (data, rest) = line.split_at(memchr::memchr2(b'\n', b'\r', line).filter(|size| *size <= self.limit)?);
        Some((str::from_utf8(data).ok()?, rest.strip_prefix(b"\n\n")?))
    }
}

fn decoder(limit: usize) -> SseDecoder {
    SseDecoder::with_limit(NonZeroUsize::new(limit).unwrap_or(NonZeroUsize::MIN))
}

/// Finds lines that start with `error:`. Some servers report a failure in that field, which SSE readers discard.
struct ErrorField {
    /// How much of the pattern the last chunk ended with.
    matched: usize,
}

impl Default for ErrorField {
    fn default() -> Self {
        Self { matched: 1 }
    }
}

impl ErrorField {
    const PATTERN: &[u8] = b"\nerror:";

    fn find_end(&mut self, chunk: &[u8]) -> Option<usize> {
        static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(ErrorField::PATTERN));
        let matched = std::mem::take(&mut self.matched);
        let awaited = &Self::PATTERN[matched..];
        if chunk.starts_with(awaited) {
            return Some(awaited.len());
        }
        if awaited.starts_with(chunk) {
            self.matched = matched + chunk.len();
            return None;
        }
        let found = FINDER.find(chunk).map(|at| at + Self::PATTERN.len());
        if found.is_none() {
            self.matched =
                (1..Self::PATTERN.len()).find(|&count| chunk.ends_with(&Self::PATTERN[..count])).unwrap_or(0);
        }
        found
    }
}
