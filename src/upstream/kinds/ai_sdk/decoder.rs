//! The UI message stream.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::notes;
use super::parts::{Parts, Voice};
use super::tools::Tools;
use crate::agui::{Ending, Reason, Update, Usage};
use crate::upstream::kinds::citations::Citations;
use crate::upstream::kinds::lenient::Text;
use crate::upstream::{Decoder, Flow, Frame, Sink, UpstreamError};

/// All that a token's chunk has. Any other is parsed again, whole.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Chunk<'a> {
    #[serde(borrow, rename = "type")]
    kind: Text<'a>,
    #[serde(borrow)]
    id: Text<'a>,
    #[serde(borrow)]
    delta: Text<'a>,
    #[serde(borrow)]
    tool_call_id: Text<'a>,
    #[serde(borrow)]
    input_text_delta: Text<'a>,
    provider_metadata: Option<IgnoredAny>,
}

#[derive(Default)]
pub struct StreamDecoder {
    parts: Parts,
    tools: Tools,
    citations: Citations,
    /// The source parts as they came.
    sources: Vec<Value>,
    metadata: Value,
    /// From `finish`. A route that merges streams may go on after it.
    ending: Option<Ending>,
    has_content: bool,
    memo: Option<Value>,
}

impl StreamDecoder {
    pub fn new(tools: Tools, memo: Option<Value>) -> Self {
        Self { tools, memo, ..Self::default() }
    }

    fn read(&mut self, kind: &str, chunk: Value, out: &mut Sink<'_>) -> Result<(), UpstreamError> {
        let text = |member: &str| chunk[member].as_str().unwrap_or_default();
        if !chunk["messageMetadata"].is_null() {
            out.hold(crate::agui::json::size(&chunk["messageMetadata"]));
            json_patch::merge(&mut self.metadata, &chunk["messageMetadata"]);
        }
        match kind {
            "start" if !self.parts.has_a_message => {
                let is_free = |id: &&str| !id.is_empty() && out.transcript().message(id).is_none();
                self.parts.answer_id = Some(text("messageId")).filter(is_free).map(str::to_owned);
            }
            "start" | "finish-step" | "message-metadata" => {}
            "start-step" => self.parts.start_step(),
            "reset-step" => self.parts.reset_step(out)?.iter().for_each(|call| self.tools.forget(call)),
            "finish" => self.ending = Some(ending_for(text("finishReason"))?),
            "error" => return Err(UpstreamError::reported(text("errorText"))),
            "abort" => return Err(UpstreamError::reported(format_args!("the route aborted: {}", text("reason")))),
            _ => self.read_content(kind, chunk, out)?,
        }
        Ok(())
    }

    fn read_content(&mut self, kind: &str, chunk: Value, out: &mut Sink<'_>) -> Result<(), UpstreamError> {
        let text = |member: &str| chunk[member].as_str().unwrap_or_default();
        match kind {
            "text-start" | "reasoning-start" => {
                self.parts.expect(voice_of(kind), text("id"), false, out);
                self.parts.note(voice_of(kind), text("id"), &chunk, out)?;
            }
            "text-end" | "reasoning-end" => {
                self.parts.expect(voice_of(kind), text("id"), true, out);
                for citation in chunk["citations"].as_array().into_iter().flatten() {
                    self.citations.add(&citation["source"], out);
                }
                self.parts.note(voice_of(kind), text("id"), &chunk, out)?;
                self.parts.end(voice_of(kind), text("id"), out)?;
            }
            "source-url" | "source-document" => {
                self.citations.add(&chunk, out);
                out.hold(crate::agui::json::size(&chunk));
                self.sources.push(chunk);
            }
            "file" | "reasoning-file" => self.parts.show_file(&chunk, out)?,
            _ if kind.starts_with("tool-") => {
                let id = text("toolCallId");
                if kind.starts_with("tool-input") && !self.tools.knows(id) {
                    self.tools.start(id, text("toolName"), self.parts.parent_of(id), out)?;
                }
                self.tools.read(kind, &chunk, out)?;
            }
            _ if kind.starts_with("data-") && chunk["transient"] == true => {
                out.push(Update::Custom { name: kind, value: &chunk["data"] })?;
            }
            _ if kind.starts_with("data-") || kind == "custom" => self.parts.show_data(kind, chunk, out)?,
            "" => return Err(not_this_protocol()),
            // Of a later version of the SDK.
            _ => {
                out.count_repair();
                return Ok(());
            }
        }
        self.has_content = true;
        Ok(())
    }

    fn complete(&mut self, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        if !self.has_content && self.ending.is_none() {
            return Err(not_this_protocol());
        }
        self.parts.finish(out)?;
        let interrupts = self.tools.finish(out)?;
        notes::keep_with_answer(&self.metadata, std::mem::take(&mut self.sources), out)?;
        self.abort(out);
        Ok(if interrupts.is_empty() {
            self.ending.take().unwrap_or(Ending::Success)
        } else {
            Ending::Interrupted(interrupts)
        })
    }
}

impl Decoder for StreamDecoder {
    fn frame(&mut self, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        if frame.data == "[DONE]" {
            return self.complete(out).map(Flow::End);
        }
        let chunk: Chunk<'_> = frame.json()?;
        match &*chunk.kind {
            kind @ ("text-delta" | "reasoning-delta") => {
                self.has_content = true;
                self.parts.expect(voice_of(kind), &chunk.id, true, out);
                if chunk.provider_metadata.is_some() {
                    self.parts.note(voice_of(kind), &chunk.id, &frame.json()?, out)?;
                }
                self.parts.add(voice_of(kind), &chunk.id, &chunk.delta, out)?;
            }
            "tool-input-delta" => self.tools.add_input(&chunk.tool_call_id, &chunk.input_text_delta, out)?,
            kind => self.read(kind, frame.json()?, out)?,
        }
        Ok(Flow::More)
    }

    /// Routes in other languages often leave out `[DONE]`.
    fn eof(&mut self, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        if self.has_content && self.ending.is_none() {
            return Err(UpstreamError::truncated());
        }
        self.complete(out)
    }

    fn abort(&mut self, out: &mut Sink<'_>) {
        self.citations.report(&self.parts.last_text, out);
        let metadata = self.metadata.take();
        if metadata.is_null() {
            return;
        }
        // The stream has no usage of its own. These are the names under which the SDK's guides have a route add it.
        let counts = metadata.get("totalUsage").or(metadata.get("usage")).unwrap_or(&metadata);
        let [input_tokens, output_tokens, total_tokens] =
            ["inputTokens", "outputTokens", "totalTokens"].map(|name| counts[name].as_u64());
        let details = &counts["inputTokenDetails"];
        let usage = Usage {
            input_tokens,
            output_tokens,
            total_tokens,
            cached_input_tokens: details["cacheReadTokens"].as_u64().or(counts["cachedInputTokens"].as_u64()),
            cache_write_input_tokens: details["cacheWriteTokens"].as_u64(),
            ..Usage::default()
        };
        // Neither update opens an item, so neither can be refused.
        if usage != Usage::default() {
            let _ = out.push(Update::Usage(usage));
        }
        let _ = out.push(Update::RunMetadata(Map::from_iter([("messageMetadata".to_owned(), metadata)])));
    }

    fn memo(&self) -> Option<Value> {
        self.memo.clone()
    }
}

fn voice_of(kind: &str) -> Voice {
    if kind.starts_with("text") { Voice::Text } else { Voice::Reasoning }
}

fn ending_for(finish_reason: &str) -> Result<Ending, UpstreamError> {
    match finish_reason {
        "length" => Ok(Ending::TokenLimit),
        "content-filter" => Err(UpstreamError::new(Reason::ContentFilter, "the provider stopped the answer")),
        "error" => Err(UpstreamError::reported("the finish reason is error")),
        _ => Ok(Ending::Success),
    }
}

fn not_this_protocol() -> UpstreamError {
    let advice = "for a route that answers with toTextStreamResponse, use kind = \"http\"";
    UpstreamError::new(Reason::Malformed, format_args!("the answer holds no UI message; {advice}"))
}
