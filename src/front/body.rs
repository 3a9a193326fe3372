//! Reads a request's body, with room reserved for it and for what it is parsed into.

use http::header;
use http_body::Body;
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::time::timeout;

use super::context::Context;
use crate::agui::{BodyText, InvalidInput, RunBody, StatePlace};
use crate::memory::COPIES;
use crate::refusal::{Cause, Refusal};

/// About what a request holds while it waits for its body, however small that is.
const WAITING_REQUEST: usize = 16 << 10;

/// How many trees of some input can exist at once: its copies, and one that the allocator has not given back yet.
const TREES: usize = COPIES + 1;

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
        let bytes = self.bytes(limit).await?;
        let bytes = bytes.ok_or_else(|| Cause::TooLarge.because(format!("the body is over {limit} bytes")))?;
        if bytes.trim_ascii().is_empty() {
            return Ok(None);
        }
        let text = BodyText::new(bytes, state_place);
        self.memory.grow(text.tree_size() * TREES).await?;
        let body = text.parse().map_err(|error| InvalidInput::new("", format!("is not valid JSON: {error}")))?;
        Ok(Some(body))
    }

    /// `None` if there are more than `limit`.
    pub async fn bytes(&mut self, limit: usize) -> Result<Option<Vec<u8>>, Refusal> {
        let read = timeout(self.config.limits.body_timeout, self.read_up_to(limit)).await;
        read.map_err(|_| Cause::BodyTimeout.because("the body took too long to arrive"))?
    }

    async fn read_up_to(&mut self, limit: usize) -> Result<Option<Vec<u8>>, Refusal> {
        let declared = usize::try_from(self.body.size_hint().lower()).unwrap_or(usize::MAX);
        if declared > limit {
            return Ok(None);
        }
        // All of it at once, or bodies that each had some of their room would wait for one another.
        let before = self.memory.bytes();
        self.memory.grow(WAITING_REQUEST + declared * COPIES).await?;
        let mut bytes = Vec::with_capacity(declared);
        while let Some(frame) = self.body.frame().await {
            let Ok(chunk) = frame.map_err(|_| InvalidInput::new("", "broke off"))?.into_data() else { continue };
            let size = bytes.len() + chunk.len();
            if size > limit {
                return Ok(None);
            }
            if size > declared {
                self.memory.grow_to(before + size * COPIES).await?;
            }
            bytes.extend_from_slice(&chunk);
        }
        self.memory.shrink_to(before + bytes.len() * COPIES);
        Ok(Some(bytes))
    }
}
