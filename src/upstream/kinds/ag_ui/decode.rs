//! Reads an AG-UI stream. The first terminal event ends it, whatever ids that carries.

use serde_json::Value;
use serde_json::value::RawValue;

use super::ending;
use super::items::{Family, Items};
use super::snapshot::LastTurn;
use crate::agui::{Ending, Extra, Interrupt, Marks, Subagent, SubagentEnd, Update, Violation};
use crate::upstream::kinds::graph::{Members, lenient};
use crate::upstream::kinds::lenient::Text;
use crate::upstream::{Decoder, Flow, Frame, Sink, UpstreamError};

/// An event whose known fields are taken out one by one. Those that are left go on to the client.
pub struct Event<'a> {
    pub fields: Members<'a>,
    pub delta: Option<&'a RawValue>,
    owner: Option<String>,
}

impl<'a> Event<'a> {
    pub fn id(&mut self, family: Family) -> Option<Text<'a>> {
        self.fields.text(if family == Family::Call { "toolCallId" } else { "messageId" }).filter(|id| !id.is_empty())
    }

    pub fn owner(&self) -> Option<&str> {
        self.owner.as_deref()
    }

    pub fn inherit_owner(&mut self, owner: Option<&str>) {
        self.owner = self.owner.take().or_else(|| owner.map(str::to_owned));
    }

    pub fn is_marked(&self) -> bool {
        self.owner.is_some() || !unknown_fields(&self.fields).is_empty()
    }

    pub fn push(&self, update: Update<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        let extra = self.fields.iter().next().map(|_| unknown_fields(&self.fields)).filter(|extra| !extra.is_empty());
        out.push_marked(update, Marks { subagent: self.owner(), extra: extra.as_ref() })
    }
}

/// Clients refuse a `null` for an optional field, and metadata that is not an object.
pub fn unknown_fields(fields: &Members<'_>) -> Extra {
    let mut extra = fields.to_map(|_| true);
    extra.retain(|name, value| !value.is_null() && (name != "metadata" || value.is_object()));
    extra
}

#[derive(Default)]
pub struct RunDecoder {
    raw_events: bool,
    items: Items,
    snapshot: Option<LastTurn>,
    legacy_interrupt: Option<Interrupt>,
}

impl RunDecoder {
    pub fn new(raw_events: bool) -> Self {
        Self { raw_events, ..Self::default() }
    }

    fn event(&mut self, kind: &str, event: &mut Event<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        let items = &mut self.items;
        match kind {
            "TEXT_MESSAGE_CHUNK" => return items.chunk(Family::Text, event, out),
            "REASONING_MESSAGE_CHUNK" => return items.chunk(Family::Reasoning, event, out),
            "TOOL_CALL_CHUNK" => return items.chunk(Family::Call, event, out),
            "RAW" if !self.raw_events => return Ok(()),
            _ => items.end_chunks(out)?,
        }
        match kind {
            "TEXT_MESSAGE_CONTENT" => items.content(Family::Text, event, out),
            "TEXT_MESSAGE_START" => items.start(Family::Text, event, out),
            "TEXT_MESSAGE_END" => items.end(Family::Text, event, out),
            "REASONING_MESSAGE_CONTENT" | "THINKING_TEXT_MESSAGE_CONTENT" => {
                items.content(Family::Reasoning, event, out)
            }
            "REASONING_MESSAGE_START" | "THINKING_TEXT_MESSAGE_START" => items.start(Family::Reasoning, event, out),
            "REASONING_MESSAGE_END" | "THINKING_TEXT_MESSAGE_END" | "REASONING_END" | "THINKING_END" => {
                items.end(Family::Reasoning, event, out)
            }
            "REASONING_ENCRYPTED_VALUE" => items.encrypted(event, out),
            "TOOL_CALL_ARGS" => items.content(Family::Call, event, out),
            "TOOL_CALL_START" => items.start(Family::Call, event, out),
            "TOOL_CALL_END" => items.end(Family::Call, event, out),
            "TOOL_CALL_RESULT" => items.result(event, out),
            "RUN_STARTED" | "REASONING_START" | "THINKING_START" => Ok(()),
            "MESSAGES_SNAPSHOT" => {
                self.snapshot = event.fields.take::<Vec<_>>("messages").map(|messages| LastTurn::of(&messages));
                Ok(())
            }
            _ => self.single(kind, event, out).unwrap_or_else(|| {
                out.count_repair();
                Ok(())
            }),
        }
    }

    /// An event that stands alone. `None` if its type is unknown or it lacks a field, so that it is left out.
    fn single(&mut self, kind: &str, event: &mut Event<'_>, out: &mut Sink<'_>) -> Option<Result<(), Violation>> {
        let fields = &mut event.fields;
        let data = |fields: &mut Members<'_>, name| fields.take::<Value>(name).unwrap_or_default();
        Some(match kind {
            "STEP_STARTED" | "STEP_FINISHED" => {
                let name = &fields.text("stepName")?;
                event.push(
                    if kind == "STEP_STARTED" { Update::StepStart { name } } else { Update::StepEnd { name } },
                    out,
                )
            }
            "STATE_SNAPSHOT" => {
                let state = lenient(fields.remove("snapshot")?)?;
                event.push(Update::State(state), out)
            }
            "STATE_DELTA" => event.push(Update::StatePatch(lenient(event.delta?)?), out),
            "ACTIVITY_SNAPSHOT" => {
                let (key, activity_type) = (&fields.text("messageId")?, &fields.text("activityType")?);
                let (content, replace) = (fields.take("content")?, fields.take("replace").unwrap_or(true));
                event.push(Update::Activity { key, activity_type, content, replace }, out)
            }
            "ACTIVITY_DELTA" => {
                let (key, patch) = (&fields.text("messageId")?, fields.take("patch")?);
                fields.remove("activityType");
                event.push(Update::ActivityPatch { key, patch }, out)
            }
            "CUSTOM" => {
                let (name, value) = (&fields.text("name")?, &data(fields, "value"));
                self.legacy_interrupt = self.legacy_interrupt.take().or_else(|| ending::legacy_interrupt(name, value));
                event.push(Update::Custom { name, value }, out)
            }
            "RAW" => {
                let (raw, source) = (data(fields, "event"), fields.text("source"));
                event.push(Update::Raw { event: &raw, source: source.as_deref() }, out)
            }
            "SUBAGENT_STARTED" => subagent_started(event, out)?,
            "SUBAGENT_FINISHED" | "SUBAGENT_ERROR" => subagent_ended(kind == "SUBAGENT_ERROR", event, out)?,
            _ => return None,
        })
    }

    fn finished(&mut self, mut fields: Members<'_>, out: &mut Sink<'_>) -> Result<Ending, Violation> {
        if let Some(snapshot) = self.snapshot.take() {
            snapshot.complete(out)?;
        }
        ending::report_usage(&mut fields, out)?;
        out.push(Update::Result(fields.take("result").unwrap_or_default()))?;
        Ok(match (ending::outcome(&mut fields), self.legacy_interrupt.take()) {
            (Ending::Success, Some(interrupt)) => Ending::Interrupted(vec![interrupt]),
            (ending, _) => ending,
        })
    }
}

fn subagent_started(event: &mut Event<'_>, out: &mut Sink<'_>) -> Option<Result<(), Violation>> {
    let id = event.owner.take()?;
    let [name, description, parent_subagent, parent_call, parent_message] =
        ["name", "description", "parentSubagentRunId", "parentToolCallId", "parentMessageId"]
            .map(|name| event.fields.text(name));
    let subagent = Subagent {
        id: &id,
        name: name.as_deref().unwrap_or(&id),
        description: description.as_deref(),
        parent_subagent: parent_subagent.as_deref(),
        parent_call: parent_call.as_deref(),
        parent_message: parent_message.as_deref(),
    };
    Some(event.push(Update::SubagentStart(subagent), out))
}

fn subagent_ended(failed: bool, event: &mut Event<'_>, out: &mut Sink<'_>) -> Option<Result<(), Violation>> {
    let id = &event.owner.take()?;
    if failed {
        // Any of its fields may hold the upstream's error text.
        return Some(out.push(Update::SubagentEnd { id, end: SubagentEnd::Failed }));
    }
    let mut outcome: Members<'_> = event.fields.take("outcome").unwrap_or_default();
    let result: Option<Value> = event.fields.take("result");
    let interrupt_ids: Vec<String> = outcome.take("interruptIds").unwrap_or_default();
    let end = match outcome.text("type").as_deref() {
        Some("suspended") => SubagentEnd::Suspended { interrupt_ids: &interrupt_ids },
        _ => SubagentEnd::Finished { result: result.as_ref() },
    };
    Some(event.push(Update::SubagentEnd { id, end }, out))
}

impl Decoder for RunDecoder {
    fn frame(&mut self, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        if frame.data == "[DONE]" {
            return Ok(Flow::More);
        }
        let is_error = frame.event == "error";
        let mut fields: Members<'_> = if is_error { frame.json().unwrap_or_default() } else { frame.json()? };
        let kind = fields.text("type");
        match kind.as_deref() {
            Some("RUN_FINISHED") => return Ok(Flow::End(self.finished(fields, out)?)),
            kind if is_error || kind == Some("RUN_ERROR") || (kind.is_none() && fields.remove("error").is_some()) => {
                ending::report_usage(&mut fields, out)?;
                return match fields.text("code").as_deref() {
                    Some("abort") => Ok(Flow::End(Ending::Cancelled)),
                    _ => Err(UpstreamError::reported(frame.data)),
                };
            }
            kind => {
                fields.remove("timestamp");
                if !self.raw_events {
                    fields.remove("rawEvent");
                }
                let mut event = Event { delta: fields.remove("delta"), owner: fields.take("subagentRunId"), fields };
                self.event(kind.unwrap_or(frame.event), &mut event, out)?;
            }
        }
        Ok(Flow::More)
    }

    fn eof(&mut self, _out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        Err(UpstreamError::truncated())
    }
}
