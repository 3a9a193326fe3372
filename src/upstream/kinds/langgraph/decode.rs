//! Reads a run's stream: the modes `messages-tuple`, `updates`, `values`, `custom` and `events`.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::checkpoint::{Checkpoint, Memo};
use super::is_missing;
use super::record::Record;
use super::replies::Replies;
use super::schema::Schema;
use super::subagents::{self, Subagents};
use super::wire::{Message, Meta, Question};
use crate::agui::{Ending, Interrupt, Reason, Update, Violation, mint_id};
use crate::upstream::kinds::graph::{self, Members, StateWatch, lenient};
use crate::upstream::{Decoder, Flow, Frame, Link, Sink, UpstreamError};

#[derive(Default)]
pub struct RunDecoder {
    thread: String,
    run: Option<String>,
    replies: Replies,
    record: Record,
    subagents: Subagents,
    /// How often the server has started the run over.
    retries: u64,
    /// The namespace and node of the last streamed message, so that a token need not look for its step.
    speaker: (String, String),
    /// The graph and subgraphs that have reported the state that they start with.
    started: HashSet<String>,
    state: StateWatch,
    /// A state that would undo what the client is predicting.
    held_state: Option<Map<String, Value>>,
    interrupts: Vec<Interrupt>,
    at_breakpoint: bool,
    memo: Memo,
    schema: Arc<Schema>,
    removed_keys: Vec<String>,
}

impl RunDecoder {
    /// `known` are the ids of the thread's messages.
    pub fn new(thread: &str, run: Option<String>, known: HashSet<String>, memo: Memo) -> Self {
        Self { thread: thread.to_owned(), run, replies: Replies::new(known), memo, ..Self::default() }
    }

    pub fn with_keys(self, schema: Arc<Schema>, removed_keys: &[String]) -> Self {
        Self { schema, removed_keys: removed_keys.to_vec(), ..self }
    }

    /// Whether a key of the thread's checkpoint, which has them all, is known to be the page's business.
    pub fn is_public(&self, key: &String) -> bool {
        if self.schema.knows_output() { !self.schema.hides(key) } else { self.memo.reported_keys.contains(key) }
    }

    fn message(&mut self, namespace: &str, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<(), UpstreamError> {
        let (message, meta): (Message<'_>, Meta<'_>) = frame.json()?;
        if let Some(node) = meta.langgraph_node.as_deref()
            && (self.speaker.0 != namespace || self.speaker.1 != node)
        {
            self.speaker = (namespace.to_owned(), node.to_owned());
            enter_step(namespace, node, out)?;
        }
        if let Some(call) = message.tool_call_id.as_deref() {
            self.subagents.end_for(call, out)?;
        }
        Ok(self.replies.streamed(&message, &meta, &mut out.of_subagent(subagents::acting_in(namespace)))?)
    }

    /// A server that retries a run goes on from its last checkpoint, so the step that was under way comes again.
    fn metadata(&mut self, mut members: Members<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.run = members.take("run_id").or(self.run.take());
        let retries = members.take::<u64>("attempt").unwrap_or(1).saturating_sub(1);
        if retries > self.retries {
            self.retries = retries;
            self.speaker = Default::default();
            self.interrupts.clear();
            self.replies.take_back_drafts(out)?;
        }
        Ok(())
    }

    /// What nodes wrote as they ended.
    fn updates(&mut self, namespace: &str, nodes: &Members<'_>, out: &mut Sink<'_>) -> Result<(), UpstreamError> {
        self.speaker = Default::default();
        let subagent = subagents::acting_in(namespace);
        for (node, writes) in nodes.iter() {
            if node == "__interrupt__" {
                out.hold(writes.get().len());
                self.pause(serde_json::from_str(writes.get())?, subagent);
            } else if !node.starts_with("__") {
                let step = enter_step(namespace, node, out)?;
                // A node that returns several commands has a list of writes.
                let writes: Vec<Members<'_>> =
                    lenient(writes).or_else(|| Some(vec![lenient(writes)?])).unwrap_or_default();
                for messages in writes.into_iter().filter_map(|mut keys| keys.remove("messages")) {
                    for message in Message::list(messages) {
                        if let Some(call) = message.tool_call_id.as_deref() {
                            self.subagents.end_for(call, out)?;
                        }
                        self.replies.saved(&message, &mut out.of_subagent(subagent))?;
                    }
                    self.record.expect(namespace, messages, &self.replies);
                }
                out.push(Update::StepEnd { name: &step })?;
            }
        }
        Ok(())
    }

    fn pause(&mut self, questions: Vec<Question>, subagent: Option<&str>) {
        self.at_breakpoint |= questions.is_empty();
        let of_subagent =
            |question: Question| Interrupt { subagent_run_id: subagent.map(str::to_owned), ..question.into() };
        self.interrupts.extend(questions.into_iter().map(of_subagent));
    }

    /// A whole state. That of a subgraph has a schema of its own, and is not the client's business.
    fn values(&mut self, namespace: &str, mut state: Members<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        let is_paused = state.remove("__interrupt__").is_some();
        // The JavaScript server reports a pause in a frame of its own, which says nothing about the state.
        if is_paused && state.iter().next().is_none() {
            return Ok(());
        }
        let is_first = self.started.insert(namespace.to_owned());
        if is_first {
            out.hold(namespace.len());
        }
        if let Some(messages) = state.remove("messages") {
            self.messages(namespace, messages, is_first, out)?;
        }
        if !namespace.is_empty() {
            return Ok(());
        }
        if !is_paused {
            self.record.step_ended();
        }
        if let Some(mut state) = self.state.changed(&state, |key| self.schema.hides(key)) {
            self.memo.reported_keys = state.keys().cloned().collect();
            super::state::leave_out_cleared(&mut state, &self.removed_keys, &self.schema);
            self.held_state = Some(state);
        }
        if self.replies.is_predicting() { Ok(()) } else { self.release_state(out) }
    }

    fn messages(
        &mut self,
        namespace: &str,
        list: &RawValue,
        is_first: bool,
        out: &mut Sink<'_>,
    ) -> Result<(), Violation> {
        if is_first {
            Message::list(list).for_each(|message| self.replies.pass_over(&message, out));
            if let Some(subagent) = subagents::acting_in(namespace) {
                self.subagents.start(subagent, list, out)?;
            }
        }
        if !namespace.is_empty() {
            self.record.expect(namespace, list, &self.replies);
        } else if is_first {
            self.record.start(list, out);
        } else {
            self.record.follow(list, &mut self.replies, out)?;
        }
        Ok(())
    }

    fn release_state(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.held_state.take().map_or(Ok(()), |state| out.push(Update::State(state.into())))
    }

    /// An event from `dispatch_custom_event`.
    fn dispatched(&mut self, name: &str, data: &RawValue, out: &mut Sink<'_>) -> Result<(), UpstreamError> {
        let mut members: Members<'_> = lenient(data).unwrap_or_default();
        match name.strip_prefix("copilotkit_").unwrap_or(name) {
            "manually_emit_message" => {
                let id = members.take("message_id").unwrap_or_else(mint_id);
                self.replies.say(&id, &members.text("message").unwrap_or_default(), out)?;
            }
            "manually_emit_tool_call" => {
                self.replies.call(&serde_json::from_str(data.get())?, None, &Meta::default(), out)?
            }
            "manually_emit_state" | "manually_emit_intermediate_state" => {
                // The graph's next state has to replace this one even if it equals its last.
                self.state = StateWatch::default();
                out.push(Update::StateKeys(members.to_map(|key| !self.schema.hides(key))))?;
            }
            _ => out.push(Update::Custom { name, value: &serde_json::from_str(data.get())? })?,
        }
        Ok(())
    }

    /// A run that someone else cancels ends its stream just as one that succeeds.
    pub async fn recorded_ending(&self, link: &Link) -> Result<Ending, UpstreamError> {
        #[derive(Deserialize)]
        struct Run {
            status: String,
        }
        let run = self.run.as_deref().ok_or_else(UpstreamError::truncated)?;
        // The stream can end a moment before the status is written.
        for pause in [0, 50, 250, 1000] {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            let Run { status } = link.fetch_json(link.get(&["threads", &self.thread, "runs", run])).await?;
            match status.as_str() {
                "success" => return Ok(Ending::Success),
                "interrupted" => return Ok(Ending::Cancelled),
                "timeout" => return Err(UpstreamError::new(Reason::Timeout, "the run passed the server's time limit")),
                "pending" | "running" => {}
                status => return Err(UpstreamError::reported(format_args!("the run's status is {status}"))),
            }
        }
        Err(UpstreamError::truncated())
    }
}

/// Opens the step of a node, and those of the subgraphs around it, and gives its name: `outer/inner/node`.
fn enter_step(namespace: &str, node: &str, out: &mut Sink<'_>) -> Result<String, Violation> {
    let parents = namespace.split('|').filter_map(|task| Some(task.split_once(':')?.0));
    let mut name = String::new();
    for part in parents.chain([node]).filter(|part| !part.starts_with("__")) {
        name = if name.is_empty() { part.to_owned() } else { format!("{name}/{part}") };
        out.push(Update::StepStart { name: &name })?;
    }
    Ok(name)
}

#[async_trait]
impl Decoder for RunDecoder {
    fn frame(&mut self, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        let (mode, namespace) = frame.event.split_once('|').unwrap_or((frame.event, ""));
        match mode {
            "messages" => self.message(namespace, frame, out)?,
            "updates" => self.updates(namespace, &frame.json()?, out)?,
            // A graph's state need not be an object.
            "values" if frame.data.starts_with('{') => self.values(namespace, frame.json()?, out)?,
            "custom" => out.push(Update::Custom { name: "langgraph.custom", value: &frame.json()? })?,
            // Each token comes again in this mode, and is not worth parsing.
            "events" if frame.data.contains("on_custom_event") => {
                let mut event: Members<'_> = frame.json()?;
                if let (Some("on_custom_event"), Some(name), Some(data)) =
                    (event.text("event").as_deref(), event.text("name"), event.remove("data"))
                {
                    self.dispatched(&name, data, out)?;
                }
            }
            "metadata" => self.metadata(frame.json()?, out)?,
            "error" => return Err(UpstreamError::reported(frame.data)),
            _ => {}
        }
        Ok(Flow::More)
    }

    fn eof(&mut self, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        self.release_state(out)?;
        let mut interrupts = std::mem::take(&mut self.interrupts);
        if interrupts.is_empty() && self.at_breakpoint {
            interrupts.push(graph::breakpoint(None));
        }
        if interrupts.is_empty() {
            return Ok(Ending::Success);
        }
        self.record.withdraw_the_rest(&self.replies, out)?;
        Ok(Ending::Interrupted(interrupts))
    }

    fn abort(&mut self, out: &mut Sink<'_>) {
        // A state is never a violation.
        self.release_state(out).ok();
    }

    async fn confirm(&mut self, link: &Link, ending: Ending, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        match ending {
            Ending::Success => {
                let ending = self.recorded_ending(link).await?;
                // The state never gets a reply that was cut off, and the user keeps what they have read of it.
                if ending == Ending::Success {
                    self.record.withdraw_the_rest(&self.replies, out)?;
                }
                Ok(ending)
            }
            Ending::Interrupted(mut interrupts) if self.at_breakpoint => {
                if let [interrupt] = interrupts.as_mut_slice()
                    && let Ok(checkpoint) = Checkpoint::latest(link, &self.thread).await
                {
                    interrupt.node = checkpoint.next.into_iter().next();
                }
                Ok(Ending::Interrupted(interrupts))
            }
            ending => Ok(ending),
        }
    }

    /// A disconnect may cancel too, but only this waits until the thread can take another run.
    async fn cancel(&mut self, link: &Link) -> Result<(), UpstreamError> {
        let Some(run) = &self.run else { return Ok(()) };
        let request = link.post(&["threads", &self.thread, "runs", run, "cancel"], &json!({})).query(&[("wait", 1)]);
        match link.fetch(request).await {
            Err(error) if !is_missing(&error) && error.reason != Reason::UpstreamBusy => Err(error),
            _ => Ok(()),
        }
    }

    fn handle(&self) -> Option<Value> {
        self.run.clone().map(Value::String)
    }

    fn memo(&self) -> Option<Value> {
        Some(json!(self.memo))
    }
}
