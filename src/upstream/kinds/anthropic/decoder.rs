use std::collections::HashMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{Seal, THINKING_KIND};
use crate::agui::{Ending, Reason, Update, Usage, Violation, mint_id};
use crate::upstream::kinds::lenient::Text;
use crate::upstream::kinds::model::{Reply, failure};
use crate::upstream::{Decoder, Flow, Frame, Sink, UpstreamError};

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: Text<'a>,
    index: Option<u32>,
    delta: Option<Fields<'a>>,
    content_block: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
    usage: Option<Counts>,
    error: Option<&'a RawValue>,
}

/// The members of any block or delta.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Fields<'a> {
    #[serde(rename = "type")]
    kind: Text<'a>,
    text: Text<'a>,
    thinking: Text<'a>,
    signature: Text<'a>,
    data: Text<'a>,
    partial_json: Text<'a>,
    id: Text<'a>,
    name: Text<'a>,
    input: Option<&'a RawValue>,
    tool_use_id: Text<'a>,
    stop_reason: Text<'a>,
}

#[derive(Deserialize)]
struct StartedMessage {
    usage: Option<Counts>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct Counts {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    output_tokens_details: Option<OutputDetails>,
}

#[derive(Clone, Copy, Deserialize)]
struct OutputDetails {
    thinking_tokens: Option<u64>,
}

impl Counts {
    fn over(self, earlier: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.or(earlier.input_tokens),
            output_tokens: self.output_tokens.or(earlier.output_tokens),
            cache_read_input_tokens: self.cache_read_input_tokens.or(earlier.cache_read_input_tokens),
            cache_creation_input_tokens: self.cache_creation_input_tokens.or(earlier.cache_creation_input_tokens),
            output_tokens_details: self.output_tokens_details.or(earlier.output_tokens_details),
        }
    }

    /// Anthropic counts the cache beside the input; AG-UI counts it in.
    fn usage(self) -> Usage {
        let inputs = [self.input_tokens, self.cache_read_input_tokens, self.cache_creation_input_tokens];
        Usage {
            input_tokens: inputs.into_iter().flatten().reduce(u64::saturating_add),
            output_tokens: self.output_tokens,
            cached_input_tokens: self.cache_read_input_tokens,
            cache_write_input_tokens: self.cache_creation_input_tokens,
            reasoning_tokens: self.output_tokens_details.and_then(|details| details.thinking_tokens),
            ..Usage::default()
        }
    }
}

pub struct MessagesDecoder {
    reply: Reply,
    signature: String,
    /// Call blocks that have not stopped, by index.
    calls: HashMap<Option<u32>, Call>,
    /// The blocks of calls that the provider runs, kept until their results come.
    provider_calls: HashMap<String, Value>,
    made_calls: bool,
    counts: Counts,
    stop_reason: String,
}

struct Call {
    key: String,
    streamed: bool,
    /// A placeholder as a rule, but some proxies put the whole input here.
    opening_input: String,
    /// The input so far, of a call that the provider runs.
    provider_input: Option<String>,
}

impl MessagesDecoder {
    pub fn new(reply: Reply) -> Self {
        Self {
            reply,
            signature: String::new(),
            calls: HashMap::new(),
            provider_calls: HashMap::new(),
            made_calls: false,
            counts: Counts::default(),
            stop_reason: String::new(),
        }
    }

    fn start_block(&mut self, index: Option<u32>, json: &RawValue, out: &mut Sink<'_>) -> Result<(), UpstreamError> {
        let block: Fields<'_> = serde_json::from_str(json.get())?;
        match &*block.kind {
            // Citations cut one answer into many text blocks, so only a call starts a new message.
            "text" if std::mem::take(&mut self.made_calls) => self.reply.next_message(out)?,
            "thinking" => self.reply.next_thought(out)?,
            "redacted_thinking" => {
                self.reply.next_thought(out)?;
                self.reply.carry(self.reply.thought(), THINKING_KIND, &Seal::Redacted(block.data.to_string()), out)?;
            }
            kind if kind.ends_with("tool_use") => {
                let key = block.id.present().map_or_else(mint_id, str::to_owned);
                self.reply.call(&key, &block.name, out)?;
                self.made_calls = true;
                let provided = kind != "tool_use";
                if provided {
                    self.provider_calls.insert(key.clone(), serde_json::from_str(json.get())?);
                    self.reply.await_provider(&key);
                }
                let opening_input = block.input.map(RawValue::get).filter(|input| *input != "{}").unwrap_or_default();
                let provider_input = provided.then(String::new);
                self.calls
                    .insert(index, Call { key, streamed: false, opening_input: opening_input.into(), provider_input });
            }
            kind if kind.ends_with("_tool_result") => {
                if let Some(call) = self.provider_calls.remove(&*block.tool_use_id) {
                    let result: Value = serde_json::from_str(json.get())?;
                    let shown = readable(&result["content"]).to_string();
                    self.reply.provider_result(&block.tool_use_id, shown, &[call, result], out)?;
                }
            }
            _ => {}
        }
        Ok(self.delta(index, &block, out)?)
    }

    fn delta(&mut self, index: Option<u32>, delta: &Fields<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.reply.think(&delta.thinking, out)?;
        self.reply.say(&delta.text, out)?;
        self.signature.push_str(&delta.signature);
        if let Some(json) = delta.partial_json.present() {
            self.calls.get_mut(&index).ok_or(Violation::ArgumentsWithoutCall)?.write(json, out)?;
        }
        Ok(())
    }

    fn stop_block(&mut self, index: Option<u32>, out: &mut Sink<'_>) -> Result<(), Violation> {
        if !self.signature.is_empty() {
            let seal = Seal::Signature(std::mem::take(&mut self.signature));
            self.reply.carry(self.reply.thought(), THINKING_KIND, &seal, out)?;
        }
        let Some(mut call) = self.calls.remove(&index) else { return Ok(()) };
        if !call.streamed {
            let input = std::mem::take(&mut call.opening_input);
            call.write(&input, out)?;
        }
        if let (Some(input), Some(Value::Object(block))) =
            (&call.provider_input, self.provider_calls.get_mut(&call.key))
        {
            block.insert("input".into(), serde_json::from_str::<Map<_, _>>(input).unwrap_or_default().into());
        }
        // One without arguments stays open, because the token limit may be what stopped it.
        if call.streamed { out.push(Update::ToolCallEnd { key: &call.key }) } else { Ok(()) }
    }

    fn count(&mut self, counts: Option<Counts>) {
        self.counts = counts.unwrap_or_default().over(self.counts);
        self.reply.usage = Some(self.counts.usage());
    }

    fn end(&mut self, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        self.reply.finish(out)?;
        match self.stop_reason.as_str() {
            "refusal" => Err(failure::filtered()),
            "schema_enforcement_failed" => Err(UpstreamError::new(Reason::UpstreamFailed, &self.stop_reason)),
            // A paused turn has reached a limit too: that on the provider's own tool loop.
            "max_tokens" | "model_context_window_exceeded" | "pause_turn" => Ok(Ending::TokenLimit),
            _ => Ok(Ending::Success),
        }
    }
}

impl Call {
    fn write(&mut self, json: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.streamed |= !json.is_empty();
        if let Some(input) = &mut self.provider_input {
            input.push_str(json);
        }
        out.push(Update::ToolArgs { key: &self.key, delta: json })
    }
}

/// A result without the encrypted fields that only the provider can read.
fn readable(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(readable).collect(),
        Value::Object(members) => {
            let shown = members.iter().filter(|(name, _)| !name.starts_with("encrypted_"));
            shown.map(|(name, member)| (name.clone(), readable(member))).collect()
        }
        other => other.clone(),
    }
}

impl Decoder for MessagesDecoder {
    fn frame(&mut self, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        if frame.event == "error" {
            return Err(failure::reported(frame.data));
        }
        let event: Event<'_> = frame.json()?;
        match (&*event.kind, &event.delta, event.content_block) {
            ("content_block_delta", Some(delta), _) => self.delta(event.index, delta, out)?,
            ("content_block_start", _, Some(block)) => self.start_block(event.index, block, out)?,
            ("content_block_stop", ..) => self.stop_block(event.index, out)?,
            ("message_start", ..) => {
                let message = event.message.and_then(|json| serde_json::from_str::<StartedMessage>(json.get()).ok());
                self.count(message.and_then(|message| message.usage));
            }
            ("message_delta", delta, _) => {
                self.count(event.usage);
                if let Some(reason) = delta.as_ref().and_then(|delta| delta.stop_reason.present()) {
                    reason.clone_into(&mut self.stop_reason);
                }
            }
            ("message_stop", ..) => return self.end(out).map(Flow::End),
            (kind, ..) if kind == "error" || event.error.is_some() => return Err(failure::reported(frame.data)),
            _ => {}
        }
        Ok(Flow::More)
    }

    fn eof(&mut self, _out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        Err(UpstreamError::truncated())
    }

    fn abort(&mut self, out: &mut Sink<'_>) {
        self.reply.report_usage(out);
    }
}
