//! The `tool-*` chunks.

use indexmap::IndexMap;
use serde_json::Value;

use super::approval;
use super::notes::{Notes, ToolOutcome};
use crate::agui::{Answer, Content, Entity, Interrupt, Message, Role, ToolCall, Update, Violation, json};
use crate::upstream::Sink;

const DECLINED: &str = "The user declined to run this tool.";

/// The calls that have no result yet, by the route's ids.
#[derive(Default)]
pub struct Tools(IndexMap<String, Call>);

#[derive(Default)]
struct Call {
    name: String,
    /// Known once it is whole.
    input: Option<Value>,
    has_streamed_input: bool,
    notes: Notes,
    /// The `approval` that waits for an answer.
    question: Option<Value>,
}

impl Tools {
    /// The calls that `resume` decides on. Their results come first in the answer.
    pub fn resuming(resume: &[Answer], history: &[Message]) -> Self {
        let decided = resume.iter().filter_map(|answer| {
            let id = answer.interrupt.tool_call_id.as_ref()?;
            let made = history.iter().rev().flat_map(|message| &message.tool_calls).find(|call| call.id == *id)?;
            let mut notes = Notes::of(made.encrypted_value.as_deref());
            notes.members.insert("approval".to_owned(), approval::without_signature(approval::answered(answer)));
            Some((id.clone(), Call { notes, input: Some(Value::Null), ..Call::default() }))
        });
        Self(decided.collect())
    }

    pub fn knows(&self, id: &str) -> bool {
        self.0.contains_key(id)
    }

    pub fn start(&mut self, id: &str, name: &str, parent: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.0.insert(id.to_owned(), Call { name: name.to_owned(), ..Call::default() });
        out.push(Update::ToolCall { key: id, name, parent: Some(parent) })
    }

    #[inline]
    pub fn add_input(&mut self, id: &str, delta: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        let Some(call) = self.0.get_mut(id).filter(|call| call.input.is_none()) else {
            out.count_repair();
            return Ok(());
        };
        call.has_streamed_input |= !delta.is_empty();
        out.push(Update::ToolArgs { key: id, delta })
    }

    pub fn read(&mut self, kind: &str, chunk: &Value, out: &mut Sink<'_>) -> Result<(), Violation> {
        let asked = |call: &Call| call.question.as_ref().is_some_and(|question| question["id"] == chunk["approvalId"]);
        let found = match chunk["toolCallId"].as_str() {
            Some(id) => self.0.get_index_of(id),
            None => self.0.values().position(asked),
        };
        // An input that is in error is followed by an output that says so again.
        let Some((id, call)) = found.and_then(|at| self.0.get_index_mut(at)) else { return Ok(()) };
        let id = id.clone();
        call.note(kind, chunk, out);
        let error_text = || chunk["errorText"].as_str().unwrap_or_default().to_owned();
        match kind {
            "tool-input-available" => call.complete_input(&id, &chunk["input"], out),
            "tool-input-error" => {
                call.complete_input(&id, &chunk["input"], out)?;
                self.answer(&id, error_text(), Some(ToolOutcome::Error), out)
            }
            "tool-output-available" if chunk["preliminary"] == true => Ok(()),
            "tool-output-available" => match &chunk["output"] {
                Value::String(text) => {
                    let outcome = text.parse::<Value>().is_ok().then_some(ToolOutcome::Text);
                    self.answer(&id, text.clone(), outcome, out)
                }
                output => self.answer(&id, output.to_string(), None, out),
            },
            "tool-output-error" => self.answer(&id, error_text(), Some(ToolOutcome::Error), out),
            "tool-output-denied" => self.answer(&id, DECLINED.to_owned(), Some(ToolOutcome::Denied), out),
            _ => Ok(()),
        }
    }

    /// The route has taken this call back.
    pub fn forget(&mut self, id: &str) {
        self.0.shift_remove(id);
    }

    /// Ends an answer that is whole, and returns its questions. Any other call that is left is the page's to run.
    pub fn finish(&mut self, out: &mut Sink<'_>) -> Result<Vec<Interrupt>, Violation> {
        let mut interrupts = Vec::new();
        for (id, call) in std::mem::take(&mut self.0) {
            if call.notes.members.get("approval").is_some_and(|approval| approval["approved"] == false) {
                call.answer(&id, DECLINED.to_owned(), Some(ToolOutcome::Denied), out)?;
                continue;
            }
            call.notes.attach_to(Entity::ToolCall(&id), out)?;
            interrupts
                .extend(call.question.map(|question| approval::interrupt(&id, &call.name, call.input, &question)));
        }
        Ok(interrupts)
    }

    fn answer(
        &mut self,
        id: &str,
        text: String,
        outcome: Option<ToolOutcome>,
        out: &mut Sink<'_>,
    ) -> Result<(), Violation> {
        self.0.shift_remove(id).map_or(Ok(()), |call| call.answer(id, text, outcome, out))
    }
}

impl Call {
    fn note(&mut self, kind: &str, chunk: &Value, out: &mut Sink<'_>) {
        let is_output = kind.starts_with("tool-output") || kind == "tool-input-error";
        self.notes.is_dynamic |= chunk["dynamic"] == true;
        self.notes.copy(chunk, "providerExecuted", "providerExecuted");
        self.notes.copy(chunk, "toolMetadata", "toolMetadata");
        self.notes.copy(
            chunk,
            "providerMetadata",
            if is_output { "resultProviderMetadata" } else { "callProviderMetadata" },
        );
        if kind == "tool-approval-request" {
            self.question = Some(approval::requested(chunk));
        }
        // The route's own policy has decided.
        if kind == "tool-approval-response"
            && let Some(mut approval) = self.question.take().map(approval::without_signature)
        {
            approval["approved"] = (chunk["approved"] == true).into();
            if chunk["reason"].is_string() {
                approval["reason"] = chunk["reason"].clone();
            }
            self.notes.members.insert("approval".to_owned(), approval);
        }
        if !is_output {
            out.hold(json::size(chunk));
        }
    }

    /// The SDK may have repaired the input that was streamed, or added defaults. What it runs is what counts.
    fn complete_input(&mut self, id: &str, input: &Value, out: &mut Sink<'_>) -> Result<(), Violation> {
        if self.input.replace(input.clone()).is_some() {
            return Ok(());
        }
        let arguments = if input.is_null() { String::new() } else { input.to_string() };
        if !self.has_streamed_input {
            out.push(Update::ToolArgs { key: id, delta: &arguments })?;
        }
        out.push(Update::ToolCallEnd { key: id })?;
        let tool_calls = vec![ToolCall::new(id, "", arguments)];
        out.push(Update::Rewrite(Box::new(Message { tool_calls, ..Message::new("", Role::Assistant, None) })))
    }

    fn answer(
        mut self,
        id: &str,
        text: String,
        outcome: Option<ToolOutcome>,
        out: &mut Sink<'_>,
    ) -> Result<(), Violation> {
        self.notes.outcome = outcome;
        self.notes.attach_to(Entity::ToolCall(id), out)?;
        out.push(Update::ToolResult { call: id, key: None, content: Content::Text(text) })
    }
}
