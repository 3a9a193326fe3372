//! Reads an AG-UI stream. It may replay earlier runs before the one that was asked for, and report a failure after
//! `RUN_FINISHED`, so the last run's last terminal event decides.

use async_trait::async_trait;
use serde_json::{Value, json};

use super::brackets::Scope;
use super::ending::{self, Terminal};
use super::event::{Event, Family};
use super::items::Items;
use super::linger::Linger;
use super::server_copy::{Reads, ServerCopy};
use super::snapshot::{Sent, Snapshot};
use super::standalone;
use crate::agui::{Ending, Interrupt, Role, Update};
use crate::upstream::kinds::graph::Members;
use crate::upstream::kinds::lenient::Text;
use crate::upstream::{Call, Decoder, Flow, Frame, Link, Sink, UpstreamError};

type Step = Result<(), UpstreamError>;

#[derive(Default)]
pub struct RunDecoder {
    raw_events: bool,
    /// The id of the run that was asked for.
    run: String,
    /// Whether the server has been seen to use that id. Only then does another one mark a replay.
    echoes_run_ids: bool,
    is_asked_run: bool,
    sent: Sent,
    items: Items,
    snapshot: Option<Snapshot>,
    legacy_interrupt: Option<Interrupt>,
    terminal: Option<Terminal>,
    linger: Linger,
    copy: ServerCopy,
    /// The server has sent more than snapshots, which is all that one sends for a turn that it takes for an old one.
    has_acted: bool,
    /// A state with no list of messages beside it is an answer, such as that of an agent which only fills in a form.
    has_sent_state: bool,
    has_passed_over_the_turn: bool,
    /// The body of the request that stops the run, for a server that goes on when the connection closes.
    stop: Option<Value>,
}

impl RunDecoder {
    pub fn new(raw_events: bool) -> Self {
        Self { raw_events, ..Self::default() }
    }

    pub fn for_call(self, call: &Call<'_>, sent: Sent, linger: Linger, copy: ServerCopy) -> Self {
        let echoes_run_ids = call.memo.is_some_and(|memo| memo["echoes_run_ids"] == true);
        let mut decoder = Self { run: call.run.to_owned(), echoes_run_ids, sent, linger, copy, ..self };
        let results =
            call.history.iter().rev().take_while(|message| matches!(message.role, Role::Tool | Role::Activity));
        let confirmations = results.filter(|result| result.as_confirmation() == Some(true));
        decoder.items.confirmed = confirmations.filter_map(|result| result.tool_call_id.clone()).collect();
        decoder
    }

    pub fn stopped_by(self, stop: Option<Value>) -> Self {
        Self { stop, ..self }
    }

    fn run_started(&mut self, mut fields: Members<'_>) {
        self.is_asked_run = fields.text("runId").is_some_and(|id| *id == self.run);
        self.echoes_run_ids |= self.is_asked_run;
        if self.terminal.take().is_some() {
            self.items = Items::default();
            self.snapshot = None;
            self.legacy_interrupt = None;
            self.linger.stop();
        }
        self.items.replaying = self.echoes_run_ids && !self.is_asked_run;
    }

    fn run_ended(&mut self, terminal: Terminal) {
        self.terminal = Some(match self.terminal.take() {
            Some(earlier) => earlier.followed_by(terminal),
            None => terminal,
        });
        self.linger.start(self.is_asked_run);
    }

    fn event(&mut self, kind: &str, event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
        self.has_acted |= !matches!(kind, "STATE_SNAPSHOT" | "MESSAGES_SNAPSHOT");
        self.has_sent_state |= kind == "STATE_SNAPSHOT";
        if kind == "RAW" && event.fields.iter().any(|(name, value)| name == "source" && value.get() == r#""agno""#) {
            self.copy.note(Reads::LastTurn);
        }
        let items = &mut self.items;
        match kind {
            "TEXT_MESSAGE_CHUNK" => return items.chunk(Family::Text, event, out),
            "REASONING_MESSAGE_CHUNK" => return items.chunk(Family::Reasoning, event, out),
            "TOOL_CALL_CHUNK" => return items.chunk(Family::Call, event, out),
            "RAW" if !self.raw_events => return Ok(()),
            // These stand aside from an item that comes in chunks.
            "RAW" | "ACTIVITY_SNAPSHOT" | "ACTIVITY_DELTA" | "REASONING_ENCRYPTED_VALUE" | "SUBAGENT_STARTED" => {}
            "SUBAGENT_FINISHED" | "SUBAGENT_ERROR" => items.end_subagent(event.owner.as_deref().unwrap_or_default()),
            _ => items.end_chunks(event.owner.as_deref(), out)?,
        }
        match kind {
            "TEXT_MESSAGE_CONTENT" => items.content(Family::Text, event, out),
            "TEXT_MESSAGE_START" => items.start(Family::Text, event, out),
            "TEXT_MESSAGE_END" => items.end(Family::Text, event, out),
            "REASONING_MESSAGE_CONTENT" | "THINKING_TEXT_MESSAGE_CONTENT" => {
                items.content(Family::Reasoning, event, out)
            }
            "REASONING_MESSAGE_START" | "THINKING_TEXT_MESSAGE_START" => items.start(Family::Reasoning, event, out),
            "REASONING_MESSAGE_END" | "THINKING_TEXT_MESSAGE_END" => items.end(Family::Reasoning, event, out),
            "REASONING_END" | "THINKING_END" => items.end_reasoning(event, out),
            "REASONING_ENCRYPTED_VALUE" => items.encrypted(event, out),
            "TOOL_CALL_ARGS" => items.content(Family::Call, event, out),
            "TOOL_CALL_START" => items.start(Family::Call, event, out),
            "TOOL_CALL_END" => items.end(Family::Call, event, out),
            "TOOL_CALL_RESULT" => items.result(event, out),
            "REASONING_START" | "THINKING_START" => items.start_reasoning(event, out),
            "MESSAGES_SNAPSHOT" => {
                let Some(messages) = event.fields.take_checked("messages")? else { return standalone::leave_out(out) };
                self.snapshot = Some(Snapshot::new(messages, out.transcript()));
                Ok(())
            }
            "STEP_STARTED" | "STEP_FINISHED" => {
                standalone::step(kind == "STEP_STARTED", event, &mut items.brackets, out)
            }
            "SUBAGENT_STARTED" | "SUBAGENT_FINISHED" | "SUBAGENT_ERROR" => {
                if let Some(subagent) = &event.owner {
                    items.brackets.scope(Scope::Subagent, kind == "SUBAGENT_STARTED", None, subagent, out);
                }
                standalone::relay(kind, event, out)
            }
            "CUSTOM" => self.custom(event, out),
            _ => standalone::relay(kind, event, out),
        }
    }

    fn custom(&mut self, event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
        let Some(name) = &event.fields.take_checked::<Text<'_>>("name")? else { return standalone::leave_out(out) };
        let value = &event.fields.take::<Value>("value").unwrap_or_default();
        if self.legacy_interrupt.is_none() {
            self.legacy_interrupt = ending::legacy_interrupt(name, value);
        }
        Ok(event.push(Update::Custom { name, value }, out)?)
    }

    fn follow_snapshot(&mut self, out: &mut Sink<'_>) -> Step {
        match self.snapshot.take() {
            Some(snapshot) => Ok(snapshot.follow(&self.sent, out)?),
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Decoder for RunDecoder {
    fn frame(&mut self, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        let is_error = frame.event == "error";
        let mut fields: Members<'_> = match frame.json() {
            Ok(fields) => fields,
            Err(_) if is_error || self.terminal.is_some() || frame.data == "[DONE]" => Members::default(),
            Err(error) => return Err(error),
        };
        let kind = fields.text("type");
        let kind = match kind.as_deref() {
            _ if is_error => "RUN_ERROR",
            None if fields.remove("error").is_some() => "RUN_ERROR",
            kind => kind.unwrap_or(frame.event),
        };
        match kind {
            "RUN_STARTED" => self.run_started(fields),
            "RUN_ERROR" => self.run_ended(Terminal::error(fields, frame.data)),
            _ if frame.data == "[DONE]" => {}
            _ if self.terminal.is_some() => out.count_repair(),
            "RUN_FINISHED" => {
                std::mem::take(&mut self.items.brackets).finish(out);
                let terminal = Terminal::finished(fields, self.legacy_interrupt.take())?;
                if terminal.is_mastras() {
                    self.copy.note(Reads::AllThatIsNew);
                }
                self.run_ended(terminal);
            }
            _ => {
                if !self.raw_events {
                    fields.remove("rawEvent");
                }
                self.event(kind, &mut Event::new(fields), out)?;
            }
        }
        Ok(Flow::More)
    }

    fn eof(&mut self, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        let terminal = self.terminal.take().ok_or_else(UpstreamError::truncated)?;
        self.has_acted |= self.has_sent_state && self.snapshot.is_none();
        self.follow_snapshot(out)?;
        let ending = terminal.report(out)?;
        let has_done_nothing = ending == Ending::Success && !self.has_acted && out.transcript().this_turn().is_empty();
        if has_done_nothing && self.copy.may_pass_over_the_turn() {
            self.copy.note(Reads::LastTurn);
            self.has_passed_over_the_turn = true;
        }
        Ok(ending)
    }

    fn wants_another_turn(&self) -> bool {
        self.has_passed_over_the_turn
    }

    fn abort(&mut self, out: &mut Sink<'_>) {
        // The run has failed already, so there is nothing to add if this does too.
        self.follow_snapshot(out).ok();
    }

    async fn cancel(&mut self, link: &Link) -> Step {
        let Some(stop) = &self.stop else { return Ok(()) };
        link.fetch(link.post(&[], stop)).await.map(drop)
    }

    fn memo(&self) -> Option<Value> {
        let mut memo = json!(self.copy);
        if self.echoes_run_ids {
            memo["echoes_run_ids"] = true.into();
        }
        (self.echoes_run_ids || self.copy.is_worth_keeping()).then_some(memo)
    }
}
