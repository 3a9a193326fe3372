//! Reads a request's body, with room reserved for it and for what it is parsed into.

use http::header;
use http_body::Body;
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::time::timeout;

use super::context::Context;
use crate::agui::{BodyText, InvalidInput, RunBody, StatePlace};
use crate::attachment::repeats;
use crate::memory::COPIES;
use crate::refusal::{Cause, Refusal};

/// About what a request holds while it waits for its body, however small that is.
const WAITING_REQUEST: usize = 16 << 10;

/// How many trees of some input can exist at once: its copies, and one that the allocator has not given back yet.
const TREES: usize = COPIES + 1;

/// With the media that it repeats, a run's body may be so many times `limits.body_size`.
const WITH_REPEATS: usize = 16;

/// What is kept of a body.
struct Kept {
    bytes: Vec<u8>,
    /// How many stretches of base64 have given way to their digests.
    shed: usize,
}

impl Context {
    pub async fn json(&mut self) -> Result<Value, Refusal> {
        Ok(self.run_body(StatePlace::Top).await?.value)
    }

    pub async fn run_body(&mut self, state_place: StatePlace) -> Result<RunBody, Refusal> {
        let body = self.optional_run_body(state_place).await?;
        body.ok_or_else(|| InvalidInput::new("", "is empty; it must be a JSON object").into())
    }

    /// A form cannot send `application/json`, so insisting on it also keeps foreign pages from posting.
    pub async fn optional_run_body(&mut self, state_place: StatePlace) -> Result<Option<RunBody>, Refusal> {
        let media_type =
            self.header(header::CONTENT_TYPE).and_then(|value| value.split(';').next()).unwrap_or_default();
        let is_json = media_type.trim().eq_ignore_ascii_case("application/json") || media_type.ends_with("+json");
        let is_encoded =
            self.header(header::CONTENT_ENCODING).is_some_and(|coding| !coding.eq_ignore_ascii_case("identity"));
        if !self.body.is_end_stream() && (!is_json || is_encoded) {
            return Err(Cause::UnsupportedMediaType
                .because("the body must be sent uncompressed, as Content-Type: application/json"));
        }
        let limit = self.config.limits.body_size;
        let too_large = || Cause::TooLarge.because(format!("the body is over {limit} bytes"));
        let Kept { bytes, shed } = self.read(limit, limit.saturating_mul(WITH_REPEATS)).await?.ok_or_else(too_large)?;
        if bytes.trim_ascii().is_empty() {
            return Ok(None);
        }
        let (recent, owner) = (&self.gateway.engine.recent, &self.principal.caller.owner);
        let text = BodyText::new(bytes, state_place, |thread_id| recent.state(owner, thread_id));
        self.memory.grow(text.tree_size() * TREES).await?;
        let body = text.parse().map_err(|error| InvalidInput::new("", format!("is not valid JSON: {error}")))?;
        if shed > 0 && repeats::count_in_media(&body.value) != shed {
            return Err(too_large());
        }
        Ok(Some(body))
    }

    /// `None` if there are more than `limit`.
    pub async fn bytes(&mut self, limit: usize) -> Result<Option<Vec<u8>>, Refusal> {
        Ok(self.read(limit, limit).await?.map(|kept| kept.bytes))
    }

    /// `None` if more than `most_sent` bytes come, or more than `limit` would have to be kept.
    async fn read(&mut self, limit: usize, most_sent: usize) -> Result<Option<Kept>, Refusal> {
        let read = timeout(self.config.limits.body_timeout, self.read_up_to(limit, most_sent)).await;
        read.map_err(|_| Cause::BodyTimeout.because("the body took too long to arrive"))?
    }

    async fn read_up_to(&mut self, limit: usize, most_sent: usize) -> Result<Option<Kept>, Refusal> {
        let declared = usize::try_from(self.body.size_hint().lower()).unwrap_or(usize::MAX);
        if declared > most_sent {
            return Ok(None);
        }
        // Shedding goes through all that is kept, so it is not done for each chunk.
        let (expected, slack) = (declared.min(limit), limit / 4);
        // All of it at once, or bodies that each had some of their room would wait for one another.
        let before = self.memory.bytes();
        self.memory.grow(WAITING_REQUEST + expected * COPIES).await?;
        let (mut bytes, mut sent, mut shed) = (Vec::with_capacity(expected), 0, 0);
        while let Some(frame) = self.body.frame().await {
            let Ok(chunk) = frame.map_err(|_| InvalidInput::new("", "broke off"))?.into_data() else { continue };
            sent += chunk.len();
            if sent > most_sent {
                return Ok(None);
            }
            if sent > declared {
                self.memory.grow_to(before + sent.min(limit) * COPIES).await?;
            }
            bytes.extend_from_slice(&chunk);
            if bytes.len() > limit + slack {
                shed += repeats::shed(&mut bytes, limit);
                if bytes.len() > limit {
                    return Ok(None);
                }
            }
        }
        shed += repeats::shed(&mut bytes, limit);
        self.memory.shrink_to(before + bytes.len() * COPIES);
        Ok((bytes.len() <= limit).then_some(Kept { bytes, shed }))
    }
}
