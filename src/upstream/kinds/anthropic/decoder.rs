use std::collections::HashMap;

use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::event::{Counts, Event, Fields, Message, RawDelta};
use super::hosted::HostedCalls;
use super::{Seal, THINKING_KIND};
use crate::agui::{Ending, Update, Violation, mint_id};
use crate::upstream::kinds::model::{Reply, failure};
use crate::upstream::{Decoder, Flow, Frame, Sink, UpstreamError};

#[derive(Clone)]
pub struct MessagesDecoder {
    reply: Reply,
    signature: String,
    /// The compaction block that has not stopped, if any.
    compaction: Option<Map<String, Value>>,
    /// Call blocks that have not stopped, by index.
    calls: HashMap<Option<u32>, Call>,
    hosted: HostedCalls,
    last_client_call: Option<String>,
    made_calls: bool,
    counts: Counts,
    stop_reason: String,
}

#[derive(Clone)]
struct Call {
    key: String,
    streamed: bool,
    /// A placeholder as a rule, but some proxies put the whole input here.
    opening_input: String,
    /// The input so far, of a call that the provider runs.
    provider_input: Option<String>,
}

impl MessagesDecoder {
    pub fn new(reply: Reply, hosted: HostedCalls) -> Self {
        Self {
            reply,
            signature: String::new(),
            compaction: None,
            calls: HashMap::new(),
            hosted,
            last_client_call: None,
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
            "redacted_thinking" => self.carry_as_thought(&Seal::Redacted(block.data.to_string()), out)?,
            "compaction" => return self.compact(json, out),
            kind if kind.ends_with("tool_use") => self.start_call(index, &block, json, out)?,
            kind if kind.ends_with("_tool_result") => {
                self.hosted.answer(&block.tool_use_id, serde_json::from_str(json.get())?, &mut self.reply, out)?;
            }
            _ => {}
        }
        Ok(self.delta(index, &block, out)?)
    }

    fn start_call(
        &mut self,
        index: Option<u32>,
        block: &Fields<'_>,
        json: &RawValue,
        out: &mut Sink<'_>,
    ) -> Result<(), UpstreamError> {
        out.hold(json.get().len());
        let key = block.id.present().map_or_else(mint_id, str::to_owned);
        self.reply.call(&key, &block.name, out)?;
        self.made_calls = true;
        let mut provider_input = None;
        if &*block.kind == "tool_use" {
            self.last_client_call = Some(key.clone());
        } else {
            self.hosted.begin(&key, serde_json::from_str(json.get())?);
            provider_input = Some(String::new());
        }
        let opening_input = block.input.map(RawValue::get).filter(|input| *input != "{}").unwrap_or_default();
        self.calls.insert(index, Call { key, streamed: false, opening_input: opening_input.into(), provider_input });
        Ok(())
    }

    /// Adds the members of a compaction block's start or delta to it.
    fn compact(&mut self, json: &RawValue, out: &mut Sink<'_>) -> Result<(), UpstreamError> {
        out.hold(json.get().len());
        let mut members: Map<String, Value> = serde_json::from_str(json.get())?;
        members.retain(|name, value| name != "type" && !value.is_null());
        self.compaction.get_or_insert_default().extend(members);
        Ok(())
    }

    fn carry_as_thought(&mut self, seal: &Seal, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.reply.next_thought(out)?;
        self.reply.carry(self.reply.thought(), THINKING_KIND, seal, out)
    }

    fn delta(&mut self, index: Option<u32>, delta: &Fields<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.reply.think(&delta.thinking, out)?;
        self.reply.say(&delta.text, out)?;
        out.hold(delta.signature.len());
        self.signature.push_str(&delta.signature);
        if let Some(json) = delta.citation.or(delta.citations) {
            match serde_json::from_str(json.get()).unwrap_or_default() {
                Value::Array(citations) => citations.iter().for_each(|citation| self.reply.cite(citation, out)),
                citation => self.reply.cite(&citation, out),
            }
        }
        if let Some(json) = delta.partial_json.present() {
            self.calls.get_mut(&index).ok_or(Violation::ArgumentsWithoutCall)?.write(json, out)?;
        }
        Ok(())
    }

    fn stop_block(&mut self, index: Option<u32>, out: &mut Sink<'_>) -> Result<(), Violation> {
        if let Some(mut block) = self.compaction.take() {
            if !self.signature.is_empty() {
                block.insert("signature".into(), std::mem::take(&mut self.signature).into());
            }
            self.carry_as_thought(&Seal::Compaction(block), out)?;
        }
        if !self.signature.is_empty() {
            let seal = Seal::Signature(std::mem::take(&mut self.signature));
            self.reply.carry(self.reply.thought(), THINKING_KIND, &seal, out)?;
        }
        let Some(mut call) = self.calls.remove(&index) else { return Ok(()) };
        if !call.streamed {
            let input = std::mem::take(&mut call.opening_input);
            call.write(&input, out)?;
        }
        if let Some(input) = &call.provider_input {
            self.hosted.set_input(&call.key, input);
        }
        // One without arguments stays open, because the token limit may be what stopped it.
        if call.streamed { out.push(Update::ToolCallEnd { key: &call.key }) } else { Ok(()) }
    }

    fn read_message(&mut self, message: Message<'_>, out: &mut Sink<'_>) -> Result<(), UpstreamError> {
        self.count(message.usage);
        self.stop_reason = message.stop_reason.to_string();
        for block in message.content.into_iter().flatten() {
            self.start_block(None, block, out)?;
            self.stop_block(None, out)?;
        }
        Ok(())
    }

    fn count(&mut self, counts: Option<Counts>) {
        self.counts = counts.unwrap_or_default().over(std::mem::take(&mut self.counts));
        self.reply.usage = Some(self.counts.usage());
    }

    fn end(&mut self, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        match (self.stop_reason.as_str(), &self.last_client_call) {
            ("tool_use", Some(client_call)) => self.hosted.defer(client_call, &self.reply, out)?,
            _ if self.wants_another_turn() => self.hosted.pause(&self.reply, out)?,
            _ => self.hosted.give_up(&mut self.reply, out)?,
        }
        self.reply.finish(out);
        match self.stop_reason.as_str() {
            "refusal" => Err(failure::filtered()),
            word if let Some(reason) = failure::in_finish_reason(word) => Err(UpstreamError::new(reason, word)),
            // The ending of a paused turn counts only when the run has had all its turns.
            "max_tokens" | "model_context_window_exceeded" | "pause_turn" | "compaction" => Ok(Ending::TokenLimit),
            "" | "end_turn" | "stop_sequence" => Ok(Ending::Success),
            unusual if !self.reply.has_answered() => Err(failure::empty(unusual)),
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

impl Decoder for MessagesDecoder {
    fn frame(&mut self, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        if frame.event == "error" {
            return Err(failure::reported(frame.data));
        }
        let event: Event<'_> = frame.json()?;
        match (&*event.kind, &event.delta, event.content_block) {
            ("content_block_delta", Some(delta), _) if &*delta.kind == "compaction_delta" => {
                self.compact(frame.json::<RawDelta<'_>>()?.delta, out)?;
            }
            ("content_block_delta", Some(delta), _) => self.delta(event.index, delta, out)?,
            ("content_block_start", _, Some(block)) => self.start_block(event.index, block, out)?,
            ("content_block_stop", ..) => self.stop_block(event.index, out)?,
            ("message_start", ..) => {
                let message = event.message.and_then(|json| serde_json::from_str(json.get()).ok());
                self.read_message(message.unwrap_or_default(), out)?;
            }
            ("message", ..) => {
                self.read_message(frame.json()?, out)?;
                return self.end(out).map(Flow::End);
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
        self.reply.finish(out);
    }

    fn wants_another_turn(&self) -> bool {
        matches!(self.stop_reason.as_str(), "pause_turn" | "compaction") && self.last_client_call.is_none()
    }
}
