//! Turns a frame into updates, as the rule that took it says.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;

use super::calls::Calls;
use super::mapping::Mapping;
use super::rule::{CallPointers, Rule};
use super::selector::{Found, Slot, string};
use super::writer::Writer;
use crate::agui::{Update, Usage};
use crate::upstream::kinds::citations::Citations;
use crate::upstream::{Frame, Sink, UpstreamError};

pub struct Mapper {
    mapping: Arc<Mapping>,
    writer: Writer,
    calls: Calls,
    citations: Citations,
    /// The newest counts, which are reported once, at the end.
    usage: Usage,
    /// The step that the next one ends, where no rule ends steps.
    step: Option<String>,
    /// Room for the name of a frame's message.
    lane_name: String,
    /// A frame has shown that the stream's text is not written as JSON strings.
    is_plain: bool,
    /// A rule has found text, a call or state. The text may be empty, if the service says so.
    pub has_answer: bool,
}

impl Mapper {
    pub fn new(mapping: Arc<Mapping>) -> Self {
        Self {
            writer: Writer::new(mapping.has_full_text),
            mapping,
            calls: Calls::default(),
            citations: Citations::default(),
            usage: Usage::default(),
            step: None,
            lane_name: String::new(),
            is_plain: false,
            has_answer: false,
        }
    }

    #[inline]
    pub fn apply(
        &mut self,
        rule: &Rule,
        frame: Frame<'_>,
        found: Found<'_>,
        out: &mut Sink<'_>,
    ) -> Result<(), UpstreamError> {
        if let Some(name) = found.text(rule.step).filter(|name| !name.is_empty()) {
            self.start_step(&name, out)?;
        }
        if rule.message.iter().any(|&slot| found.json(slot).is_some()) {
            self.lane_name.clear();
            self.lane_name.extend(rule.message.iter().flat_map(|&slot| [found.json(slot).unwrap_or_default(), ","]));
            self.writer.switch_to(&self.lane_name, out)?;
        }
        if let Some(delta) = self.words(rule.reasoning, frame, found) {
            self.writer.think(&delta, out)?;
        }
        if let Some(pointers) = &rule.call {
            self.read_calls(pointers, found, out)?;
        }
        if let Some(delta) = self.words(rule.text, frame, found) {
            self.has_answer = true;
            match text_within(&delta, &rule.text_within) {
                // A node that passes on what an earlier one has streamed.
                Some(text) if out.transcript().this_turn().iter().any(|said| said.text().trim() == text.trim()) => {}
                Some(text) => self.writer.say(&text, out)?,
                None => self.writer.say(&delta, out)?,
            }
        }
        if let Some(whole) = self.words(rule.new_text, frame, found) {
            self.has_answer = true;
            self.writer.replace_all(&whole, out)?;
        }
        if let Some(whole) = self.words(rule.full_text, frame, found) {
            self.has_answer = true;
            self.writer.restate(&whole, out)?;
        }
        if let Some(json) = found.json(rule.sources) {
            let sources: Value = serde_json::from_str(json)?;
            for source in sources.as_array().map_or(std::slice::from_ref(&sources), Vec::as_slice) {
                self.citations.add(source, out);
            }
        }
        if let Some(json) = found.json(rule.state) {
            self.has_answer = true;
            out.push(Update::StateKeys(serde_json::from_str(json)?))?;
        }
        let count = |slot| found.text(slot)?.parse::<f64>().ok().map(|count| count as u64);
        self.usage.input_tokens = count(rule.input_tokens).or(self.usage.input_tokens);
        self.usage.output_tokens = count(rule.output_tokens).or(self.usage.output_tokens);
        self.usage.total_tokens = count(rule.total_tokens).or(self.usage.total_tokens);
        if let Some(name) = found.text(rule.step_end) {
            out.push(Update::StepEnd { name: &name })?;
        }
        Ok(())
    }

    /// The reply has ended as it should.
    pub fn complete(&mut self, out: &mut Sink<'_>) -> Result<(), UpstreamError> {
        self.calls.settle(out)?;
        self.report(out);
        Ok(())
    }

    /// Reports what has waited for the reply's end, however it ended.
    pub fn report(&mut self, out: &mut Sink<'_>) {
        self.citations.report(self.writer.message_key(), out);
        if self.usage != Usage::default() {
            // A run has room for far more counts than this one.
            let _ = out.push(Update::Usage(std::mem::take(&mut self.usage)));
        }
    }

    /// The text at `slot`.
    #[inline]
    fn words<'f>(&mut self, slot: Option<Slot>, frame: Frame<'f>, found: Found<'f>) -> Option<Cow<'f, str>> {
        if slot? != Slot::WHOLE {
            let json = found.json(slot)?;
            return string(json).or_else(|| blocks(json)).or(Some(Cow::Borrowed(json)));
        }
        if frame.data.is_empty() {
            return None;
        }
        let is_plain = self.is_plain || frame.event == Frame::TEXT;
        let decoded = if is_plain { None } else { string(frame.data.trim_ascii_end()) };
        self.is_plain = decoded.is_none();
        decoded.or(Some(Cow::Borrowed(frame.data)))
    }

    fn read_calls(
        &mut self,
        pointers: &CallPointers,
        found: Found<'_>,
        out: &mut Sink<'_>,
    ) -> Result<(), UpstreamError> {
        if pointers.each.is_none() {
            self.has_answer |= self.calls.read(pointers, found, &mut self.writer, out)?;
            return Ok(());
        }
        let Some(list) = found.text(pointers.each).filter(|list| !list.is_empty()) else { return Ok(()) };
        let mut spans = Vec::new();
        for item in serde_json::from_str::<Vec<&RawValue>>(&list)? {
            let found = self.mapping.selector.select(item.get(), &mut spans);
            self.has_answer |= self.calls.read(pointers, found, &mut self.writer, out)?;
        }
        Ok(())
    }

    fn start_step(&mut self, name: &str, out: &mut Sink<'_>) -> Result<(), UpstreamError> {
        let ends_by_itself = self.mapping.rules.iter().all(|rule| rule.step_end.is_none());
        if ends_by_itself
            && self.step.as_deref() != Some(name)
            && let Some(last) = self.step.replace(name.to_owned())
        {
            out.push(Update::StepEnd { name: &last })?;
        }
        Ok(out.push(Update::StepStart { name })?)
    }
}

/// The string at one of `pointers`, if `text` is a whole JSON document.
#[inline]
fn text_within(text: &str, pointers: &[String]) -> Option<String> {
    if pointers.is_empty() || !text.starts_with(['{', '[']) || !text.trim_ascii_end().ends_with(['}', ']']) {
        return None;
    }
    let document: Value = serde_json::from_str(text).ok()?;
    pointers.iter().find_map(|pointer| document.pointer(pointer)?.as_str()).map(str::to_owned)
}

/// The text of a list of strings or of content blocks, which is how LangChain and Anthropic write a message.
fn blocks(json: &str) -> Option<Cow<'static, str>> {
    let items: Vec<Value> = serde_json::from_str(json.starts_with('[').then_some(json)?).ok()?;
    let texts = items.iter().map(|item| item.as_str().or(item["text"].as_str()).or(item.get("type").map(|_| "")));
    texts.collect::<Option<String>>().map(Cow::Owned)
}
