use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::answer::{Answer, Arrival, Shown, StatusText};
use super::protocol::Protocol;
use super::text;
use super::wire::{Payload, State, Status};
use crate::agui::{Ending, Interrupt, Reason, Violation, mint_id};
use crate::upstream::{Decoder, Flow, Frame, Link, Sink, UpstreamError};

/// Where a run picks a task up: kept with an interrupt, and with a run that may be taken over.
#[derive(Serialize, Deserialize)]
pub struct Pause {
    pub task: String,
    /// The identity of the status that asked.
    pub question: Option<String>,
    shown: Shown,
}

impl Pause {
    pub fn of(interrupt: &Interrupt) -> Result<Self, UpstreamError> {
        let pause = interrupt.memo.as_ref().and_then(|memo| Self::deserialize(memo).ok());
        pause.ok_or_else(|| UpstreamError::new(Reason::UnknownInterrupt, "the interrupt names no task").not_sent())
    }
}

pub struct TaskDecoder {
    protocol: Protocol,
    answer: Answer,
    /// The task, for as long as it may be working.
    task: Option<String>,
    context: Option<String>,
    /// The question that this run answers.
    answered: Option<String>,
    /// Whether the body may end here: the agent has replied with a message instead of working on a task.
    replied: bool,
    working: bool,
    /// For a task that is polled: the text of the latest working status that a poll has seen.
    glimpsed: Option<String>,
    shown_at_start: Shown,
    /// Past statuses are not sent again, so their text has to come from the first frame's history.
    lacks_past_statuses: bool,
}

impl TaskDecoder {
    pub fn new(protocol: Protocol, status_text: StatusText, pause: Option<Pause>) -> Self {
        let (task, answered, shown) = pause.map(|p| (Some(p.task), p.question, p.shown)).unwrap_or_default();
        Self {
            protocol,
            answer: Answer::new(status_text, shown.clone()),
            task,
            context: None,
            answered,
            replied: false,
            working: false,
            glimpsed: None,
            shown_at_start: shown,
            lacks_past_statuses: false,
        }
    }

    pub fn rejoined(self) -> Self {
        Self { lacks_past_statuses: true, ..self }
    }

    /// Polling sees only some of a task's statuses, and a part of them would mislead. So they are shown only if the
    /// task ends with no other answer.
    pub fn polled(self) -> Self {
        Self { glimpsed: Some(String::new()), ..self }
    }

    /// For a run that has only cancelled a waiting task, and so has nothing to read.
    pub fn declined(protocol: Protocol) -> Self {
        Self { replied: true, ..Self::new(protocol, StatusText::Ignore, None) }
    }

    fn status(&mut self, payload: &Payload<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        let Some(status) = &payload.status else { return Ok(Flow::More) };
        let ending = match status.state {
            _ if payload.is_snapshot() && status.is_answered(self.answered.as_deref()) => return Ok(Flow::More),
            State::Working => {
                self.working(status, out)?;
                return Ok(Flow::More);
            }
            State::Completed => {
                self.completed(payload, status, out)?;
                Ok(Ending::Success)
            }
            State::Canceled => Ok(Ending::Cancelled),
            State::Failed => Err(UpstreamError::reported(text::of_message(status.parts()))),
            State::Rejected => Err(UpstreamError::new(Reason::Rejected, text::of_message(status.parts()))),
            State::InputRequired => self.interrupt("input_required", status),
            State::AuthRequired => self.interrupt("auth_required", status),
        };
        self.task = None;
        self.answer.release_all(out)?;
        ending.map(Flow::End)
    }

    fn working(&mut self, status: &Status<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.working = true;
        let Some(glimpsed) = &mut self.glimpsed else { return self.answer.progress(status.parts(), out) };
        let text = text::of_message(status.parts());
        if !text.is_empty() {
            *glimpsed = text;
        }
        self.answer.other_parts(status.parts(), None, false, out)
    }

    fn completed(&mut self, payload: &Payload<'_>, status: &Status<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        if let Some(artifacts) = payload.artifacts.as_deref().filter(|artifacts| !artifacts.is_empty()) {
            self.answer.keep_only(artifacts, out)?;
        }
        self.answer.message(status.parts(), out)?;
        if self.answer.has_spoken() {
            return Ok(());
        }
        // The answer was in working statuses, which a finished task has in its history.
        payload.replies_in_history().try_for_each(|parts| self.answer.progress(parts, out))?;
        match &self.glimpsed {
            Some(text) if !self.answer.has_spoken() => self.answer.progress_text(text, out),
            _ => Ok(()),
        }
    }

    fn interrupt(&self, reason: &str, status: &Status<'_>) -> Result<Ending, UpstreamError> {
        let task = self.task.clone().ok_or_else(|| UpstreamError::new(Reason::Malformed, "a task has no id"))?;
        let question = status.identity().map(str::to_owned);
        Ok(Ending::Interrupted(vec![Interrupt {
            // One task can ask more than once.
            id: mint_id(),
            reason: Some(reason.to_owned()),
            message: Some(text::of_message(status.parts())).filter(|text| !text.is_empty()),
            value: status.parts().iter().find_map(|part| part.data.clone()),
            memo: Some(serde_json::to_value(Pause { task, question, shown: self.answer.shown() })?),
            ..Interrupt::default()
        }]))
    }
}

#[async_trait]
impl Decoder for TaskDecoder {
    fn frame(&mut self, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        let payload = Payload::read(frame.data)?;
        if frame.event == "error" {
            return Err(UpstreamError::reported(frame.data));
        }
        if self.task.is_none() {
            self.task = payload.task_id().map(|id| id.to_string());
        }
        if self.context.is_none() {
            self.context = payload.context_id.present().map(str::to_owned);
        }
        if std::mem::take(&mut self.lacks_past_statuses) {
            payload.replies_in_history().try_for_each(|parts| self.answer.progress(parts, out))?;
        }
        if let Some(parts) = &payload.parts {
            self.replied = true;
            self.answer.message(parts, out)?;
        }
        if let Some(artifact) = &payload.artifact {
            let arrival = if payload.append == Some(true) { Arrival::Appended } else { Arrival::Whole };
            self.answer.artifact(artifact, arrival, payload.last_chunk == Some(true), out)?;
        }
        for artifact in payload.artifacts.iter().flatten() {
            self.answer.artifact(artifact, Arrival::Stored, false, out)?;
        }
        self.status(&payload, out)
    }

    fn eof(&mut self, _out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        if self.replied && !self.working { Ok(Ending::Success) } else { Err(UpstreamError::truncated()) }
    }

    fn abort(&mut self, out: &mut Sink<'_>) {
        // The run has failed already, so there is nothing to add if this does too.
        let _ = self.answer.release_all(out);
    }

    fn can_cancel(&self) -> bool {
        self.task.is_some() || self.replied
    }

    async fn cancel(&mut self, link: &Link) -> Result<(), UpstreamError> {
        match self.task.take() {
            Some(task) => self.protocol.cancel(link, &task).await,
            None => Ok(()),
        }
    }

    fn handle(&self) -> Option<Value> {
        let start =
            Pause { task: self.task.clone()?, question: self.answered.clone(), shown: self.shown_at_start.clone() };
        serde_json::to_value(start).ok()
    }

    /// The agent may have answered under a context id of its own.
    fn memo(&self) -> Option<Value> {
        self.context.clone().map(Value::String)
    }
}
