//! Judges a stream, frame by frame. It shares no code with the gateway.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::script::{CYCLE, TOKEN_BYTES};

/// The protocol that a server answers in.
#[derive(Clone, Copy, PartialEq)]
pub enum Wire {
    AgUi,
    Chat,
    Graph,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Finished,
    /// With the whole `RUN_ERROR` event.
    Failed(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event<'a> {
    r#type: &'a str,
    run_id: Option<&'a str>,
    message_id: Option<&'a str>,
    step_name: Option<&'a str>,
    #[serde(borrow)]
    delta: Option<&'a serde_json::value::RawValue>,
    #[serde(borrow)]
    outcome: Option<Outcome<'a>>,
}

#[derive(Deserialize)]
struct Outcome<'a> {
    r#type: &'a str,
}

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Vec<Choice<'a>>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Content<'a>,
}

#[derive(Deserialize)]
struct Content<'a> {
    #[serde(borrow, default)]
    content: Cow<'a, str>,
}

pub struct Check {
    wire: Wire,
    run_id: String,
    started: bool,
    open_steps: Vec<String>,
    open_message: Option<String>,
    /// The id of the assistant's message, once it is complete.
    pub message_id: Option<String>,
    text_bytes: usize,
    ending: Option<Ending>,
}

impl Check {
    pub fn new(wire: Wire, run_id: String) -> Self {
        let (open_steps, open_message, message_id) = Default::default();
        Self { wire, run_id, started: false, open_steps, open_message, message_id, text_bytes: 0, ending: None }
    }

    pub fn tokens(&self) -> usize {
        self.text_bytes / TOKEN_BYTES
    }

    pub fn frame(&mut self, name: &str, data: &str) -> Result<()> {
        ensure!(self.ending.is_none(), "a frame follows the end of the run");
        match (self.wire, name) {
            (Wire::AgUi, _) => self.event(data)?,
            (Wire::Chat, _) if data == "[DONE]" => self.ending = Some(Ending::Finished),
            (Wire::Chat, _) => {
                for choice in serde_json::from_str::<Chunk>(data)?.choices {
                    self.text(&choice.delta.content)?;
                }
            }
            (Wire::Graph, "messages") => self.text(&serde_json::from_str::<(Content, IgnoredAny)>(data)?.0.content)?,
            (Wire::Graph, _) => {}
        }
        Ok(())
    }

    /// Call this when the body has ended cleanly.
    pub fn ending(&self) -> Result<Ending> {
        match self.wire {
            // This protocol has no end marker.
            Wire::Graph => Ok(Ending::Finished),
            _ => self.ending.clone().context("the stream ended without a terminal event"),
        }
    }

    fn event(&mut self, data: &str) -> Result<()> {
        let event: Event = serde_json::from_str(data)?;
        ensure!(self.started != (event.r#type == "RUN_STARTED"), "RUN_STARTED must come first and once");
        self.started = true;
        match event.r#type {
            "RUN_STARTED" => ensure!(event.run_id == Some(&self.run_id), "the run id is not echoed"),
            "TEXT_MESSAGE_START" => {
                ensure!(self.open_message.is_none(), "a second message starts");
                self.open_message = Some(event.message_id.context("no message id")?.to_owned());
            }
            "TEXT_MESSAGE_CONTENT" => {
                ensure!(self.is_open(event.message_id), "text for a message that is not open");
                let delta: &str = serde_json::from_str(event.delta.context("no delta")?.get())?;
                ensure!(!delta.is_empty(), "an empty delta");
                self.text(delta)?;
            }
            "TEXT_MESSAGE_END" => {
                ensure!(self.is_open(event.message_id), "the end of a message that is not open");
                self.message_id = self.open_message.take();
            }
            "STEP_STARTED" => self.open_steps.push(event.step_name.context("no step name")?.to_owned()),
            "STEP_FINISHED" => ensure!(self.open_steps.pop().as_deref() == event.step_name, "the step is not open"),
            "STATE_SNAPSHOT" | "STATE_DELTA" | "MESSAGES_SNAPSHOT" => {}
            "TOOL_CALL_START" | "TOOL_CALL_ARGS" | "TOOL_CALL_END" | "TOOL_CALL_RESULT" => {}
            "RUN_FINISHED" => {
                ensure!(event.run_id == Some(&self.run_id), "the run id is not echoed");
                ensure!(self.open_message.is_none() && self.open_steps.is_empty(), "something is still open");
                ensure!(event.outcome.is_none_or(|outcome| outcome.r#type == "success"), "the outcome is no success");
                self.ending = Some(Ending::Finished);
            }
            "RUN_ERROR" => self.ending = Some(Ending::Failed(data.to_owned())),
            other => bail!("nothing that the mock sent explains a {other} event"),
        }
        Ok(())
    }

    fn is_open(&self, message_id: Option<&str>) -> bool {
        message_id.is_some() && message_id == self.open_message.as_deref()
    }

    fn text(&mut self, delta: &str) -> Result<()> {
        let expected = CYCLE.as_bytes()[self.text_bytes % CYCLE.len()..].iter().chain(CYCLE.as_bytes().iter().cycle());
        ensure!(delta.as_bytes().iter().eq(expected.take(delta.len())), "wrong text after token {}", self.tokens());
        self.text_bytes += delta.len();
        Ok(())
    }
}
