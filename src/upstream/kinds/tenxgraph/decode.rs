//! Reads a run's lines.

use std::collections::HashSet;

use async_trait::async_trait;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::is_private;
use super::record::Record;
use super::thread::Thread;
use super::wire::{Execution, Line, Message, text_of};
use crate::agui::{self, Content, Ending, Role, ToolCall, Update, Violation, mint_id};
use crate::upstream::kinds::graph::{self, Members, StateWatch, Texts, lenient};
use crate::upstream::{Decoder, Flow, Frame, Link, Sink, UpstreamError};

#[derive(Default)]
pub struct RunDecoder {
    /// Whole messages that the client has.
    known: HashSet<String>,
    announced_calls: HashSet<String>,
    reply: Reply,
    record: Record,
    step: Option<String>,
    state: StateWatch,
    removed_keys: Vec<String>,
    stopped: bool,
    finished: bool,
    /// The thread to read the ending from, for a stream that does not tell it.
    read_back: Option<String>,
}

/// One turn of the model. The server's ids cannot name it: they may change with each delta, and do at the end.
struct Reply {
    id: String,
    reasoning_id: String,
    has_text: bool,
    has_reasoning: bool,
}

impl Default for Reply {
    fn default() -> Self {
        Self { id: mint_id(), reasoning_id: mint_id(), has_text: false, has_reasoning: false }
    }
}

impl RunDecoder {
    pub fn new(known: Vec<String>, read_back: Option<String>) -> Self {
        Self { known: known.into_iter().collect(), read_back, ..Self::default() }
    }

    pub fn without(self, removed_keys: &[String]) -> Self {
        Self { removed_keys: removed_keys.to_vec(), ..self }
    }

    /// A field that the page has removed stays away until the graph fills it.
    fn show_state(&self, mut state: Map<String, Value>, out: &mut Sink<'_>) -> Result<(), Violation> {
        state.retain(|key, value| !(self.removed_keys.contains(key) && graph::is_empty(value)));
        out.push(Update::State(state.into()))
    }

    /// `before` is what the server's messages said when the run began.
    pub fn with_record(self, before: Texts) -> Self {
        Self { record: Record::new(before), ..self }
    }

    fn message(&mut self, message: &Message<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        let id = if message.delta { None } else { message.id() };
        out.hold(id.as_ref().map_or(0, String::len));
        let is_repeat = id.clone().is_some_and(|id| !self.known.insert(id));
        match &*message.role {
            // Some models give every reply the same id, so one that has streamed is new whatever its id.
            "assistant" if !is_repeat || self.reply.has_text || self.reply.has_reasoning => {
                if !message.delta {
                    self.record.reply_ended(&self.reply.id, id, is_repeat);
                }
                self.assistant(message, out)
            }
            "tool" => message.blocks("tool_result").try_for_each(|block| {
                let text = block.payload.map(text_of).unwrap_or_default();
                let content = if block.is_error { graph::failure(&text) } else { Content::Text(text) };
                out.push(Update::ToolResult { call: block.id.as_deref().unwrap_or_default(), key: None, content })
            }),
            _ => Ok(()),
        }
    }

    /// A delta, or the whole message that ends a turn and repeats its deltas.
    fn assistant(&mut self, message: &Message<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        let texts =
            |kind| message.blocks(kind).filter_map(|block| block.text.as_deref()).filter(|text| !text.is_empty());
        let reply = &mut self.reply;
        if message.delta || !reply.has_reasoning {
            for delta in texts("reasoning") {
                reply.has_reasoning = true;
                out.push(Update::Reasoning { key: &reply.reasoning_id, delta })?;
            }
        }
        if message.delta || !reply.has_text {
            for delta in texts("text") {
                reply.has_text = true;
                out.push(Update::ReasoningEnd { key: &reply.reasoning_id })?;
                out.push(Update::Text { key: &reply.id, delta })?;
            }
        }
        for call in message.calls() {
            self.call(&call, out)?;
        }
        if message.delta {
            return Ok(());
        }
        if texts("text").next().is_some() {
            let content = Some(Content::Text(texts("text").collect()));
            out.push(Update::Rewrite(Box::new(agui::Message::new(&self.reply.id, Role::Assistant, content))))?;
        }
        if let Some(usage) = message.usage() {
            out.push(Update::Usage(usage))?;
        }
        self.end_reply(out)
    }

    fn call(&mut self, call: &ToolCall, out: &mut Sink<'_>) -> Result<(), Violation> {
        let (key, name) = (call.id.as_str(), call.function.name.as_str());
        if name.is_empty() || !self.announced_calls.insert(key.to_owned()) {
            return Ok(());
        }
        out.push(Update::ReasoningEnd { key: &self.reply.reasoning_id })?;
        out.push(Update::ToolCall { key, name, parent: Some(&self.reply.id) })?;
        out.push(Update::ToolArgs { key, delta: &call.function.arguments })?;
        out.push(Update::ToolCallEnd { key })
    }

    fn end_reply(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        let reply = std::mem::take(&mut self.reply);
        self.announced_calls.clear();
        out.push(Update::ReasoningEnd { key: &reply.reasoning_id })?;
        out.push(Update::TextEnd { key: &reply.id })
    }

    /// Ends the open step and starts that of `node`.
    fn move_to(&mut self, node: Option<String>, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.end_reply(out)?;
        if let Some(name) = std::mem::replace(&mut self.step, node.filter(|node| !node.starts_with("__"))) {
            out.push(Update::StepEnd { name: &name })?;
        }
        self.step.as_deref().map_or(Ok(()), |name| out.push(Update::StepStart { name }))
    }

    /// A line that has no message: the graph's progress, a tool's notice, or a failure.
    fn notice(
        &mut self,
        event: &str,
        raw: &RawValue,
        state: Option<Members<'_>>,
        out: &mut Sink<'_>,
    ) -> Result<Flow, UpstreamError> {
        let mut data: Members<'_> = lenient(raw).unwrap_or_default();
        let (status, reason, call) = (data.text("status"), data.text("reason"), data.text("tool_call_id"));
        self.stopped |= reason.as_deref() == Some("Graph execution stopped by request");
        match (event, status.as_deref(), call.as_deref()) {
            // A tool's own error notice has a message, and its real result still follows.
            ("error", Some("tool_failed"), Some(call)) if data.remove("message").is_none() => {
                let content = graph::failure(&data.remove("error").map(text_of).unwrap_or_default());
                out.push(Update::ToolResult { call, key: None, content })?;
            }
            ("error", status, _) if status != Some("tool_failed") => return Err(UpstreamError::reported(raw)),
            (_, Some("invoking_tool" | "tool_result"), _) => {}
            (_, status, Some(_)) => {
                let kind = status.filter(|status| status.starts_with("tool_")).unwrap_or("tool_update");
                out.push(Update::Custom {
                    name: &format!("10xgraph.{kind}"),
                    value: &serde_json::from_str(raw.get())?,
                })?;
            }
            // With a state, the line comes after a node and names the next one.
            (_, Some("node_invoked"), _) if reason.is_none() && data.remove("step").is_some() => {
                self.move_to(data.take("node").filter(|_| state.is_none()), out)?;
            }
            (_, Some("graph_invoked"), _) if data.remove("is_interrupted").is_some() => {
                let mut state = state.unwrap_or_default();
                let execution: Execution = state.take("execution_meta").unwrap_or_default();
                let ending = if self.stopped { Ending::Cancelled } else { execution.ending() };
                let context: Vec<Message<'_>> = state.take("context").unwrap_or_default();
                self.record.follow(context.iter().flat_map(Message::to_agui).collect(), ending.is_complete(), out)?;
                self.finished = true;
                return Ok(Flow::End(ending));
            }
            _ => {}
        }
        Ok(Flow::More)
    }
}

#[async_trait]
impl Decoder for RunDecoder {
    fn frame(&mut self, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        let line: Line<'_> = frame.json()?;
        if let Some(state) = line.state.as_ref().and_then(|state| self.state.changed(state, is_private)) {
            self.show_state(state, out)?;
        }
        match (&line.message, line.data) {
            (_, Some(data)) if line.message.is_none() => return self.notice(&line.event, data, line.state, out),
            (Some(message), _) if !line.is_echo() => self.message(message, out)?,
            (None, _) if &*line.event == "error" => return Err(UpstreamError::reported("an error without details")),
            _ => {}
        }
        Ok(Flow::More)
    }

    fn eof(&mut self, _out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        self.read_back.as_ref().map(|_| Ending::Success).ok_or_else(UpstreamError::truncated)
    }

    async fn confirm(&mut self, link: &Link, ending: Ending, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        let Some(thread) = &self.read_back else { return Ok(ending) };
        let Thread::Saved(saved) = Thread::read(link, thread).await? else { return Ok(ending) };
        self.show_state(saved.values, out)?;
        if saved.execution.status.as_deref() == Some("running") {
            return Err(UpstreamError::truncated());
        }
        self.finished = true;
        let ending = saved.execution.ending();
        self.record.follow(saved.context, ending.is_complete(), out)?;
        Ok(ending)
    }

    /// Marks a thread that the server has saved for good.
    fn memo(&self) -> Option<Value> {
        self.finished.then_some(Value::Bool(true))
    }
}
