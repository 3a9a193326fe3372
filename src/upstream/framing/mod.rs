//! Cuts a response body into frames, however the network has split it.

mod loose;
mod sse;

use serde::Deserialize;

use self::loose::Loose;
pub use self::loose::{Expectation, Form};
use self::sse::Events;
use super::{Flow, UpstreamError};
use crate::agui::{Reason, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Sse,
    /// SSE that goes from a replay into live events, where a few may come twice.
    ReplayedSse,
    /// One JSON value to a line.
    Lines,
    /// The whole body is one frame.
    Whole,
    /// Whatever a hand-written service sends.
    Loose(Expectation),
}

impl Framing {
    /// For an upstream that streams SSE, but may answer with one JSON document instead, as some do for an error.
    pub fn of(response: &super::Response) -> Self {
        let content_type = response.headers().get(http::header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        if content_type.is_some_and(|text| text.to_ascii_lowercase().contains("json")) {
            Self::Whole
        } else {
            Self::Sse
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// The SSE event name: `message` if there is none.
    pub event: &'a str,
    /// Never blank, unless the framing is loose. Halves of surrogate pairs have been mended.
    pub data: &'a str,
}

impl<'a> Frame<'a> {
    /// The `event` of a piece of plain text, which ends wherever the network cut it.
    pub const TEXT: &'static str = "";

    pub fn json<T: Deserialize<'a>>(self) -> Result<T, UpstreamError> {
        Ok(serde_json::from_str(self.data)?)
    }
}

type Step = Result<Flow, UpstreamError>;

pub(super) struct Framer {
    limit: usize,
    state: State,
}

enum State {
    Sse(Events),
    Lines(Vec<u8>),
    Whole(Vec<u8>),
    Loose(Box<Loose>),
}

impl Framer {
    pub(super) fn new(framing: Framing, limit: usize) -> Self {
        let state = match framing {
            Framing::Sse => State::Sse(Events::new(limit)),
            Framing::ReplayedSse => State::Sse(Events::new(limit).without_repeats()),
            Framing::Lines => State::Lines(Vec::new()),
            Framing::Whole => State::Whole(Vec::new()),
            Framing::Loose(expectation) => State::Loose(Box::new(Loose::new(expectation, limit))),
        };
        Self { limit, state }
    }

    /// Passes each frame that `chunk` completes to `take`, until that returns anything but [`Flow::More`].
    pub(super) fn feed(&mut self, mut chunk: &[u8], take: &mut impl FnMut(Frame<'_>) -> Step) -> Step {
        let limit = self.limit;
        let keep = |buffer: &mut Vec<u8>, bytes: &[u8]| {
            (buffer.len() + bytes.len() <= limit)
                .then(|| buffer.extend_from_slice(bytes))
                .ok_or_else(|| too_large(limit))
        };
        match &mut self.state {
            State::Sse(events) => return events.feed(chunk, take),
            State::Loose(loose) => return loose.feed(chunk, take),
            State::Lines(partial) => {
                while let Some(at) = memchr::memchr(b'\n', chunk) {
                    let flow = if partial.is_empty() && at <= limit {
                        deliver_bytes(&chunk[..at], take)?
                    } else {
                        keep(partial, &chunk[..at])?;
                        deliver_bytes(&std::mem::take(partial), take)?
                    };
                    if let Flow::End(_) = flow {
                        return Ok(flow);
                    }
                    chunk = &chunk[at + 1..];
                }
                keep(partial, chunk)?;
            }
            State::Whole(body) => keep(body, chunk)?,
        }
        Ok(Flow::More)
    }

    /// Passes on a last frame that lacks its terminator.
    pub(super) fn finish(&mut self, take: &mut impl FnMut(Frame<'_>) -> Step) -> Step {
        let flow = match &mut self.state {
            State::Whole(body) => return deliver_bytes(&std::mem::take(body), take),
            State::Loose(loose) => return loose.finish(take),
            _ => self.feed(b"\n\n", take),
        };
        flow.map_err(as_cut_short)
    }
}

/// A last frame that lacks its terminator and cannot be read has been cut.
fn as_cut_short(error: UpstreamError) -> UpstreamError {
    if error.reason == Reason::Malformed { UpstreamError::truncated() } else { error }
}

fn deliver_bytes(data: &[u8], take: &mut impl FnMut(Frame<'_>) -> Step) -> Step {
    deliver("message", String::from_utf8_lossy(data).trim_start_matches('\u{feff}'), take)
}

fn deliver(event: &str, data: &str, take: &mut impl FnMut(Frame<'_>) -> Step) -> Step {
    let data = data.trim_ascii();
    if data.is_empty() || is_keep_alive(event) {
        return Ok(Flow::More);
    }
    let step = match json::mend_surrogates(data.as_bytes()) {
        std::borrow::Cow::Borrowed(_) => take(Frame { event, data }),
        mended => take(Frame { event, data: &String::from_utf8_lossy(&mended) }),
    };
    match step {
        // The decoder is asked first, since a stream of plain text may have such a word as a token.
        Err(error) if error.reason == Reason::Malformed && is_keep_alive(data) => Ok(Flow::More),
        step => step,
    }
}

/// Web frameworks and proxies put these into a quiet stream, as an event's name or as its bare data.
fn is_keep_alive(word: &str) -> bool {
    const WORDS: [&str; 6] = ["ping", "pong", "keepalive", "keep-alive", "keep_alive", "heartbeat"];
    WORDS.iter().any(|known| word.eq_ignore_ascii_case(known))
}

fn too_large(limit: usize) -> UpstreamError {
    UpstreamError::new(
        Reason::FrameTooLarge,
        format_args!("a frame is over limits.upstream_frame_size ({limit} bytes)"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames(framing: Framing, body: &[u8], limit: usize, size: usize) -> Result<Vec<String>, Reason> {
        let (mut framer, mut seen) = (Framer::new(framing, limit), Vec::new());
        let mut take = |frame: Frame<'_>| {
            seen.push(format!("{} {}", frame.event, frame.data));
            Ok(Flow::More)
        };
        for chunk in body.chunks(size) {
            framer.feed(chunk, &mut take).map_err(|error| error.reason)?;
        }
        framer.finish(&mut take).map_err(|error| error.reason)?;
        Ok(seen)
    }

    #[test]
    fn frames_do_not_depend_on_how_bytes_are_split() {
        let sse = "\u{feff}data: €\u{2028}1\r\n\r\n: ping\n\nerror: {\"a\":1}\n\ndata:\n\nevent: x\rdata: error: no\r\rdata: last";
        let lines = "\u{feff}{\"a\":\"€\"}\r\n\n\"\\ud83d\"\nlast";
        for size in 1..=sse.len() {
            let expected = ["message €\u{2028}1", "error {\"a\":1}", "x error: no", "message last"];
            assert_eq!(frames(Framing::Sse, sse.as_bytes(), 99, size).unwrap(), expected);
            let expected = ["message {\"a\":\"€\"}", "message \"\\ufffd\"", "message last"];
            assert_eq!(frames(Framing::Lines, lines.as_bytes(), 99, size).unwrap(), expected);
        }
    }

    #[test]
    fn a_replay_drops_an_event_whose_id_it_has_seen() {
        let sse = "data: a\nid: 1\n\ndata: a\nid: 2\n\ndata: b\nid: 3\n\ndata: a\nid: 2\n\ndata: c\nid: 4\n\n";
        let expected = ["message a", "message a", "message b", "message c"];
        assert_eq!(frames(Framing::ReplayedSse, sse.as_bytes(), 99, 7).unwrap(), expected);
    }

    #[test]
    fn a_frame_may_reach_the_limit_but_not_pass_it() {
        for (framing, body) in
            [(Framing::Sse, "data: 12345\n\n"), (Framing::Lines, "12345\n"), (Framing::Whole, "12345")]
        {
            for size in [1, 100] {
                assert_eq!(frames(framing, body.as_bytes(), 5, size).unwrap(), ["message 12345"]);
                assert_eq!(frames(framing, body.as_bytes(), 4, size), Err(Reason::FrameTooLarge));
            }
        }
    }
}
