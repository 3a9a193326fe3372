use std::collections::HashMap;

use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::event::{Actions, Event, Function, TOKEN_LIMIT, is_blocked};
use super::extras;
use super::pause::{self, Waiting};
use super::speaker::Speaker;
use crate::agui::{Content, Ending, Entity, Reason, Update, Violation};
use crate::upstream::{Decoder, Flow, Frame, Sink, UpstreamError};

/// The stream has no end marker, so how the run ended is worked out from what is left open.
pub struct EventDecoder {
    client_tools: Vec<String>,
    /// Whether the body may end without having held an event, as it does when an answer is given twice.
    may_end: bool,
    /// The agents whose steps are open.
    speakers: Vec<Speaker>,
    /// Calls that ADK runs itself and has not answered, and whether an agent has taken each up as its task.
    running: HashMap<String, bool>,
    waiting: Vec<Waiting>,
    /// The `errorCode` and message of the latest answer. An agent may recover from one.
    trouble: Option<(String, String)>,
    /// The keys of the state that a rewind has put back, until they are reported.
    restored_state: Map<String, Value>,
    /// The calls that the user's answers are the results of, and those results, until they are reported.
    given_results: Vec<(String, String)>,
}

impl EventDecoder {
    pub fn new(client_tools: Vec<String>, resumed: bool) -> Self {
        Self {
            client_tools,
            may_end: resumed,
            speakers: Vec::new(),
            running: HashMap::new(),
            waiting: Vec::new(),
            trouble: None,
            restored_state: Map::new(),
            given_results: Vec::new(),
        }
    }

    pub fn after_rewind(self, restored_state: Map<String, Value>) -> Self {
        Self { restored_state, ..self }
    }

    pub fn after_results(self, given_results: Vec<(String, String)>) -> Self {
        Self { given_results, ..self }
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
        out.hold(size_of::<Speaker>() + event.author.len() + event.branch.len());
        self.speakers.push(Speaker::new(event));
        Ok(self.speakers.len() - 1)
    }

    fn call(&mut self, call: &Function<'_>, event: &Event<'_>, speaker: usize, out: &mut Sink<'_>) -> Step {
        let arguments = call.args.map_or("{}", RawValue::get);
        let (key, name) = (call.id.present().unwrap_or(&call.name), &*call.name);
        let is_question = pause::is_question(name);
        if is_question || event.long_running_tool_ids.iter().flatten().any(|id| **id == *key) {
            out.hold(key.len() + name.len() + arguments.len());
            self.waiting.push(Waiting {
                id: key.into(),
                name: name.into(),
                arguments: serde_json::from_str(arguments)?,
            });
        } else {
            self.running.insert(key.to_owned(), false);
        }
        if !is_question {
            out.push(Update::ToolCall { key, name, parent: Some(&self.speakers[speaker].message) })?;
            out.push(Update::ToolArgs { key, delta: arguments })?;
            out.push(Update::ToolCallEnd { key })?;
        }
        Ok(())
    }

    fn response(&mut self, response: &Function<'_>, actions: &Actions, out: &mut Sink<'_>) -> Step {
        let call = response.id.present().unwrap_or(&response.name);
        if actions.awaits_user(call) {
            return Ok(());
        }
        self.running.remove(call);
        self.waiting.retain(|waiting| waiting.id != call);
        let content = Content::Text(response.response.map_or("{}", RawValue::get).to_owned());
        Ok(out.push(Update::ToolResult { call, key: None, content })?)
    }

    fn agents_event(&mut self, event: &Event<'_>, actions: &Actions, out: &mut Sink<'_>) -> Step {
        let speaker = self.speaker(event, out)?;
        self.speakers[speaker].speak(event, out)?;
        if event.partial == Some(true) {
            return Ok(());
        }
        for (call, is_task) in &mut self.running {
            *is_task |= event.works_for(call);
        }
        for part in event.parts() {
            match (&part.function_call, &part.function_response) {
                (Some(call), _) => self.call(call, event, speaker, out)?,
                (_, Some(response)) => {
                    self.speakers[speaker].next_message(out)?;
                    self.response(response, actions, out)?;
                }
                _ => extras::other_part(part, out)?,
            }
        }
        if event.has_final_output() { extras::final_output(event, out) } else { Ok(()) }
    }

    /// ADK reports the result of an agent's task as if the user had given it.
    fn users_event(&mut self, event: &Event<'_>, actions: &Actions, out: &mut Sink<'_>) -> Step {
        for response in event.parts().iter().filter_map(|part| part.function_response.as_ref()) {
            self.speakers.iter_mut().filter(|speaker| !speaker.unfinished).try_for_each(|s| s.next_message(out))?;
            self.response(response, actions, out)?;
        }
        Ok(())
    }

    fn ending(&mut self, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        let cut_short = match self.trouble.take() {
            Some((code, _)) if code == TOKEN_LIMIT => true,
            Some((code, _)) if is_blocked(&code) => return Err(UpstreamError::new(Reason::ContentFilter, code)),
            Some((code, message)) => return Err(UpstreamError::reported(format_args!("{code}: {message}"))),
            None => false,
        };
        if !self.may_end || self.speakers.iter().any(|speaker| speaker.unfinished) {
            return Err(UpstreamError::truncated());
        }
        let for_the_user = self.waiting.drain(..).filter(|waiting| !self.client_tools.contains(&waiting.name));
        let interrupts: Vec<_> = for_the_user.map(Waiting::into_interrupt).collect();
        if !interrupts.is_empty() {
            return Ok(Ending::Interrupted(interrupts));
        }
        for (call, is_task) in &self.running {
            if !is_task {
                return Err(UpstreamError::truncated());
            }
            // The agent has a question for the user, and its task goes on next turn. A page would try to run the call.
            out.push(Update::Withdraw(Entity::ToolCall(call)))?;
        }
        Ok(if cut_short { Ending::TokenLimit } else { Ending::Success })
    }
}

type Step = Result<(), UpstreamError>;

impl Decoder for EventDecoder {
    fn frame(&mut self, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        for (call, text) in self.given_results.drain(..) {
            out.push(Update::ToolResult { call: &call, key: None, content: Content::Text(text) })?;
        }
        // Older versions paste the exception into this frame without escaping it, so it may not parse.
        if frame.data.starts_with("{\"error\"") {
            return Err(UpstreamError::reported(frame.data));
        }
        let mut event: Event<'_> = frame.json()?;
        if let Some(error) = event.error {
            return Err(UpstreamError::reported(error.get()));
        }
        self.may_end = true;
        if !self.restored_state.is_empty() {
            extras::change_state(std::mem::take(&mut self.restored_state), out)?;
        }
        let actions = event.actions.take().unwrap_or_default();
        if &*event.author == "user" {
            self.users_event(&event, &actions, out)?;
        } else {
            self.agents_event(&event, &actions, out)?;
        }
        if event.partial == Some(true) && event.error_code.is_empty() {
            return Ok(Flow::More);
        }
        match event.trouble() {
            Some(code) => self.trouble = Some((code.to_owned(), event.error_message.to_string())),
            None if !event.parts().is_empty() => self.trouble = None,
            None => {}
        }
        extras::apply(actions, out)?;
        Ok(Flow::More)
    }

    fn eof(&mut self, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        self.speakers.iter_mut().try_for_each(|speaker| speaker.report_usage(out))?;
        self.ending(out)
    }

    fn abort(&mut self, out: &mut Sink<'_>) {
        // The run has failed already, so there is nothing to add if this does too.
        let _ = self.speakers.iter_mut().try_for_each(|speaker| speaker.report_usage(out));
    }
}
