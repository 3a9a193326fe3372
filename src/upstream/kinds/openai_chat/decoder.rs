use serde_json::value::RawValue;

use super::calls::Calls;
use super::carried::{Block, Carried, MESSAGE_KIND};
use super::chunk::{Choice, Chunk, Content, Delta};
use super::extras::{Extras, show_image};
use crate::agui::{Ending, Reason, Violation};
use crate::upstream::kinds::model::{OpenAiUsage, Reply, failure};
use crate::upstream::kinds::token_form::TokenForm;
use crate::upstream::{Decoder, Flow, Frame, Sink, UpstreamError};

const USUAL_FINISHES: [&str; 7] = ["", "stop", "end_turn", "stop_sequence", "eos", "eos_token", "completed"];

#[derive(Clone)]
pub struct ChatDecoder {
    reply: Reply,
    calls: Calls,
    carried: Carried,
    extras: Extras,
    form: TokenForm,
    has_tools: bool,
    /// Whether a delta has come, after which a whole `message` can only be a repeat.
    streamed: bool,
    /// Whether the model has put its refusal into words.
    refused: bool,
    /// What the finish reason said. Usage, and even an error, may still follow it.
    finish: Option<Ending>,
    /// A finish reason that promises calls, or that is none of the usual ones. It explains an answer that is empty.
    unusual_finish: Option<String>,
}

impl ChatDecoder {
    pub fn new(reply: Reply, has_tools: bool) -> Self {
        Self {
            reply,
            calls: Calls::default(),
            carried: Carried::default(),
            extras: Extras::default(),
            form: TokenForm::default(),
            has_tools,
            streamed: false,
            refused: false,
            finish: None,
            unusual_finish: None,
        }
    }

    fn choice(&mut self, choice: Choice<'_>, out: &mut Sink<'_>) -> Result<(), UpstreamError> {
        match (choice.delta, choice.message) {
            (Some(delta), _) => self.delta(delta, out)?,
            (None, Some(message)) if !self.streamed => self.delta(serde_json::from_str(message.get())?, out)?,
            (None, _) => {}
        }
        if let Some(error) = choice.error {
            return Err(failure::reported(error.get()));
        }
        if choice.finish_reason.is_empty() {
            return Ok(());
        }
        let is_usual = |reason: &&str| USUAL_FINISHES.iter().any(|usual| reason.eq_ignore_ascii_case(usual));
        if let Some(reason) = [&*choice.native_finish_reason, &*choice.finish_reason].into_iter().find(|r| !is_usual(r))
        {
            self.unusual_finish = Some(reason.to_owned());
        }
        self.finish = match &*choice.finish_reason {
            "length" | "model_length" | "max_tokens" => Some(Ending::TokenLimit),
            word if !is_usual(&word)
                && let Some(reason) = failure::in_finish_reason(word) =>
            {
                Some(Ending::Failed(reason))
            }
            reason if is_filter(reason) && !self.refused => Some(Ending::Failed(Reason::ContentFilter)),
            _ => self.finish.take().or(Some(Ending::Success)),
        };
        Ok(())
    }

    fn delta(&mut self, delta: Delta<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.streamed = true;
        // Some servers repeat the same reasoning under several names.
        let plain = delta.reasoning_content.present().or(delta.reasoning.present());
        if let Some(plain) = plain {
            self.carried.reasoning_content |= !delta.reasoning_content.is_empty();
            self.reply.think(plain, out)?;
        }
        if delta.reasoning_details.or(delta.thinking_blocks).is_some() {
            self.blocks(&delta, plain.is_some(), out)?;
        }
        if let Some(extra_content) = delta.extra_content {
            out.hold(extra_content.get().len());
            self.carried.extra_content = Some(extra_content.to_owned());
        }
        if let Some(content) = &delta.content {
            self.parts(content, Reply::say, out)?;
        }
        if let Some(refusal) = delta.refusal.present() {
            self.refused = true;
            self.reply.say(refusal, out)?;
        }
        self.extras.read_delta(&delta, &mut self.reply, out)?;
        for fragment in delta.tool_calls.into_iter().flatten() {
            self.calls.add(fragment, &mut self.reply, out)?;
        }
        Ok(())
    }

    fn blocks(&mut self, delta: &Delta<'_>, mut shown: bool, out: &mut Sink<'_>) -> Result<(), Violation> {
        let Carried { reasoning_details, thinking_blocks, .. } = &mut self.carried;
        for (json, blocks) in [(delta.reasoning_details, reasoning_details), (delta.thinking_blocks, thinking_blocks)] {
            let read = |json: &RawValue| serde_json::from_str::<Vec<Block>>(json.get()).ok();
            let fragments = json.and_then(read).unwrap_or_default();
            for fragment in fragments.iter().filter(|_| !shown) {
                self.reply.think(fragment.readable(), out)?;
            }
            shown |= !fragments.is_empty();
            fragments.into_iter().for_each(|fragment| fragment.append_to(blocks, out));
        }
        Ok(())
    }

    fn parts(&mut self, content: &Content<'_>, write: Write, out: &mut Sink<'_>) -> Result<(), Violation> {
        match content {
            Content::Text(text) => write(&mut self.reply, text, out),
            Content::Parts(parts) => parts.iter().try_for_each(|part| match (&part.thinking, part.image_url) {
                (Some(thinking), _) => self.parts(thinking, Reply::think, out),
                (None, Some(url)) => {
                    show_image(&serde_json::from_str(url.get()).unwrap_or_default(), &mut self.reply, out)
                }
                (None, None) => write(&mut self.reply, &part.text, out),
            }),
        }
    }

    fn end(&mut self, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        let ending = self.finish.take().unwrap_or(Ending::Success);
        if let Ending::Failed(reason) = ending {
            return Err(UpstreamError::new(reason, "the finish reason says so"));
        }
        out.flush()?;
        let made_calls = !self.calls.is_empty();
        let loose_signature = self.carried.extra_content.take_if(|_| made_calls);
        self.calls.finish(loose_signature, &self.reply, out)?;
        if self.carried.is_needed(made_calls, self.has_tools) {
            self.reply.carry(self.reply.message(), MESSAGE_KIND, &self.carried, out)?;
        }
        self.extras.finish(&mut self.reply, out)?;
        self.reply.finish(out);
        let has_answered = made_calls || (self.reply.has_answered() && !out.has_only_thought());
        match &self.unusual_finish {
            Some(reason) if ending == Ending::Success && !has_answered => Err(failure::empty(reason)),
            _ => Ok(ending),
        }
    }
}

/// Gemini's and Zhipu's words come through some proxies as they are.
fn is_filter(finish_reason: &str) -> bool {
    const FILTERS: [&str; 6] = ["safety", "recitation", "prohibited_content", "blocklist", "spii", "sensitive"];
    finish_reason.starts_with("content_filter") || FILTERS.iter().any(|word| finish_reason.eq_ignore_ascii_case(word))
}

type Write = fn(&mut Reply, &str, &mut Sink<'_>) -> Result<(), Violation>;

impl Decoder for ChatDecoder {
    fn frame(&mut self, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        match frame.event {
            "error" => return Err(failure::reported(frame.data)),
            _ if frame.data == "[DONE]" => return self.end(out).map(Flow::End),
            _ => {}
        }
        if let Some(token) = self.form.token_in(frame.data) {
            self.reply.say(&token, out)?;
            return Ok(Flow::More);
        }
        let chunk: Chunk<'_> = frame.json()?;
        if let Some(token) = chunk.lone_token() {
            self.form.learn(frame.data, token);
        }
        self.extras.read_chunk(&chunk, out);
        let (groq_usage, groq_error) = chunk.x_groq.map(|groq| (groq.usage, groq.error)).unwrap_or_default();
        if let Some(usage) = chunk.usage.or(groq_usage).and_then(OpenAiUsage::read) {
            self.reply.usage = Some(usage);
        }
        if let Some(choice) = chunk.choices.and_then(|first| first.0).filter(|choice| choice.index.unwrap_or(0) == 0) {
            self.choice(choice, out)?;
        }
        match chunk.error.or(groq_error) {
            Some(error) => Err(failure::reported(error.get())),
            None if &*chunk.object == "error" => Err(failure::reported(frame.data)),
            None => Ok(Flow::More),
        }
    }

    fn eof(&mut self, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        if self.finish.is_none() {
            return Err(UpstreamError::truncated());
        }
        self.end(out)
    }

    fn abort(&mut self, out: &mut Sink<'_>) {
        // The run has failed already, so there is nothing to add if this does too.
        let _ = out.flush();
        let _ = self.extras.finish(&mut self.reply, out);
        self.reply.finish(out);
    }
}
