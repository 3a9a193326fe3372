use std::collections::HashSet;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::event::{Actions, Event, Function, Part};
use super::pause::{self, Waiting};
use super::speaker::Speaker;
use crate::agui::{Content, Ending, Reason, Update, Violation};
use crate::upstream::{Decoder, Flow, Frame, Sink, UpstreamError};

const BLOCKED: &[&str] =
    &["SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "JAILBREAK"];

/// The stream has no end marker, so how the run ended is worked out from what is left open.
pub struct EventDecoder {
    client_tools: Vec<String>,
    /// Whether the body may end without having held an event, as it does when an answer is given twice.
    may_end: bool,
    /// The agents whose steps are open.
    speakers: Vec<Speaker>,
    /// Calls that ADK runs itself and has not answered.
    running: HashSet<String>,
    waiting: Vec<Waiting>,
    /// The `errorCode` and message of the latest answer. An agent may recover from one.
    trouble: Option<(String, String)>,
}

impl EventDecoder {
    pub fn new(client_tools: Vec<String>, resumed: bool) -> Self {
        Self {
            client_tools,
            may_end: resumed,
            speakers: Vec::new(),
            running: HashSet::new(),
            waiting: Vec::new(),
            trouble: None,
        }
    }

    fn speaker(&mut self, event: &Event<'_>, out: &mut Sink<'_>) -> Result<usize, Violation> {
        if let Some(at) = self.speakers.iter().position(|s| s.author == *event.author && s.branch == *event.branch) {
            return Ok(at);
        }
        for mut done in
            self.speakers.extract_if(.., |speaker| !speaker.unfinished && !speaker.runs_beside(&event.branch))
        {
            done.next_message(out)?;
            out.push(Update::StepEnd { name: &done.author })?;
        }
        if let Some(name) = event.author.present() {
            out.push(Update::StepStart { name })?;
        }
        self.speakers.push(Speaker::new(event));
        Ok(self.speakers.len() - 1)
    }

    fn call(&mut self, call: &Function<'_>, event: &Event<'_>, speaker: usize, out: &mut Sink<'_>) -> Step {
        let arguments = call.args.map_or("{}", RawValue::get);
        let (key, name) = (call.id.present().unwrap_or(&call.name), &*call.name);
        let is_question = pause::is_question(name);
        if is_question || event.long_running_tool_ids.iter().flatten().any(|id| **id == *key) {
            self.waiting.push(Waiting {
                id: key.into(),
                name: name.into(),
                arguments: serde_json::from_str(arguments)?,
            });
        } else {
            self.running.insert(key.to_owned());
        }
        if !is_question {
            out.push(Update::ToolCall { key, name, parent: Some(&self.speakers[speaker].message) })?;
            out.push(Update::ToolArgs { key, delta: arguments })?;
            out.push(Update::ToolCallEnd { key })?;
        }
        Ok(())
    }

    fn response(&mut self, response: &Function<'_>, actions: &Actions, speaker: usize, out: &mut Sink<'_>) -> Step {
        let call = response.id.present().unwrap_or(&response.name);
        self.speakers[speaker].next_message(out)?;
        if actions.awaits_user(call) {
            return Ok(());
        }
        self.running.remove(call);
        self.waiting.retain(|waiting| waiting.id != call);
        let content = Content::Text(response.response.map_or("{}", RawValue::get).to_owned());
        Ok(out.push(Update::ToolResult { call, key: None, content })?)
    }

    fn ending(&mut self) -> Result<Ending, UpstreamError> {
        let cut_short = match self.trouble.take() {
            Some((code, _)) if code == "MAX_TOKENS" => true,
            Some((code, _)) if BLOCKED.iter().any(|blocked| code.ends_with(blocked)) => {
                return Err(UpstreamError::new(Reason::ContentFilter, code));
            }
            Some((code, message)) => return Err(UpstreamError::reported(format_args!("{code}: {message}"))),
            None => false,
        };
        let for_the_user = self.waiting.drain(..).filter(|waiting| !self.client_tools.contains(&waiting.name));
        let interrupts: Vec<_> = for_the_user.map(Waiting::into_interrupt).collect();
        let broke_off = !self.may_end || self.speakers.iter().any(|speaker| speaker.unfinished);
        match interrupts.is_empty() {
            _ if broke_off => Err(UpstreamError::truncated()),
            false => Ok(Ending::Interrupted(interrupts)),
            true if !self.running.is_empty() => Err(UpstreamError::truncated()),
            true => Ok(if cut_short { Ending::TokenLimit } else { Ending::Success }),
        }
    }
}

type Step = Result<(), UpstreamError>;

/// Parts that AG-UI has no event for.
fn other_part(part: &Part<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
    let members = [
        ("inlineData", &part.inline_data),
        ("fileData", &part.file_data),
        ("executableCode", &part.executable_code),
        ("codeExecutionResult", &part.code_execution_result),
    ];
    let mut present = members.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
    present.try_for_each(|(name, value)| out.push(Update::Custom { name: "adk.part", value: &json!({name: value}) }))
}

fn apply(actions: Actions, out: &mut Sink<'_>) -> Result<(), Violation> {
    let mut state = actions.state_delta.unwrap_or_default();
    // All users share the `app:` keys, so one user's run could show another's data.
    state.retain(|key, _| !key.starts_with("app:") && !key.starts_with("temp:"));
    if !state.is_empty() {
        out.push(Update::StateKeys(state))?;
    }
    match actions.artifact_delta.filter(|versions| !versions.is_empty()) {
        Some(versions) => out.push(Update::Custom { name: "adk.artifacts", value: &Value::Object(versions) }),
        None => Ok(()),
    }
}

impl Decoder for EventDecoder {
    fn frame(&mut self, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        // Older versions paste the exception into this frame without escaping it, so it may not parse.
        if frame.data.starts_with("{\"error\"") {
            return Err(UpstreamError::reported(frame.data));
        }
        let mut event: Event<'_> = frame.json()?;
        if let Some(error) = event.error {
            return Err(UpstreamError::reported(error.get()));
        }
        self.may_end = true;
        let actions = event.actions.take().unwrap_or_default();
        if &*event.author != "user" {
            let speaker = self.speaker(&event, out)?;
            self.speakers[speaker].speak(&event, out)?;
            if event.partial == Some(true) && event.error_code.is_empty() {
                return Ok(Flow::More);
            }
            for part in event.parts().iter().filter(|_| event.partial != Some(true)) {
                match (&part.function_call, &part.function_response) {
                    (Some(call), _) => self.call(call, &event, speaker, out)?,
                    (_, Some(response)) => self.response(response, &actions, speaker, out)?,
                    _ => other_part(part, out)?,
                }
            }
        }
        match event.error_code.present().filter(|code| *code != "STOP") {
            Some(code) => self.trouble = Some((code.to_owned(), event.error_message.to_string())),
            None if !event.parts().is_empty() => self.trouble = None,
            None => {}
        }
        apply(actions, out)?;
        Ok(Flow::More)
    }

    fn eof(&mut self, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        self.speakers.iter_mut().try_for_each(|speaker| speaker.report_usage(out))?;
        self.ending()
    }

    fn abort(&mut self, out: &mut Sink<'_>) {
        // The run has failed already, so there is nothing to add if this does too.
        let _ = self.speakers.iter_mut().try_for_each(|speaker| speaker.report_usage(out));
    }
}
