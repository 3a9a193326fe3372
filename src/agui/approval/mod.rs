//! The one reader of approvals. Whoever raised an interrupt states its [`Terms`], and gets [`Decision`]s that fit them.
//! An interrupt without terms is a question, and its answer is nobody's business but the asker's.

mod reading;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::reading::unquoted;
use super::{Answer, Message, Reason};

/// What the user wants done with one call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Approve,
    /// Run it with these arguments. `tool` is present if another tool is to run in its place.
    Edit {
        tool: Option<String>,
        arguments: Map<String, Value>,
    },
    /// With the user's reason.
    Decline(Option<String>),
    /// Do not run it, and take this text as its result.
    Respond(String),
}

/// What an approval is about, and which answers its asker can carry out.
#[derive(Clone, Debug)]
pub struct Terms {
    /// Never empty.
    pub calls: Vec<Proposal>,
    /// Resolving the interrupt without a payload is the usual way to say yes.
    pub needs_no_payload: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Proposal {
    pub tool: Option<String>,
    pub arguments: Option<Map<String, Value>>,
    pub choices: Choices,
    /// The tool itself reads an answer's `payload`.
    pub takes_payload: bool,
    /// A member of a yes that is named like an argument is a new value for that argument.
    pub takes_bare_edits: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Choices {
    pub approve: bool,
    pub decline: bool,
    pub edit: bool,
    pub change_tool: bool,
    pub respond: bool,
}

impl Default for Choices {
    /// Yes or no.
    fn default() -> Self {
        Self { approve: true, decline: true, edit: false, change_tool: false, respond: false }
    }
}

impl Choices {
    fn have(self, decision: &Decision) -> bool {
        match decision {
            Decision::Approve => self.approve,
            Decision::Edit { tool, .. } => self.edit && (tool.is_none() || self.change_tool),
            Decision::Decline(_) => self.decline,
            Decision::Respond(_) => self.respond,
        }
    }
}

impl Proposal {
    /// One that can only be approved or declined.
    pub fn new(tool: &Value, arguments: &Value) -> Self {
        Self { tool: tool.as_str().map(str::to_owned), arguments: arguments.as_object().cloned(), ..Self::default() }
    }

    pub fn editable_if(mut self, is_editable: bool) -> Self {
        self.choices.edit = is_editable;
        self
    }
}

impl Terms {
    pub fn of(call: Proposal) -> Self {
        Self { calls: vec![call], needs_no_payload: false }
    }

    /// A decision for each call, or why the answer cannot be carried out as it was meant. Cancelling always can.
    pub fn read(&self, answer: &Answer) -> Result<Vec<Decision>, Reason> {
        if answer.cancelled {
            return Ok(vec![Decision::Decline(None); self.calls.len()]);
        }
        let payload = unquoted(&answer.payload);
        let listed = payload.get("decisions").unwrap_or(&payload).as_array();
        if listed.is_some_and(|listed| listed.len() != self.calls.len()) {
            return Err(Reason::UnclearAnswer);
        }
        let decide = |(at, call): (usize, &Proposal)| {
            let decision = match listed {
                None if payload.is_null() && self.needs_no_payload => Decision::Approve,
                None => Decision::of(&payload, call).ok_or(Reason::UnclearAnswer)?,
                Some(listed) => Decision::of(&listed[at], call).ok_or(Reason::UnclearAnswer)?,
            };
            // One set of arguments cannot be meant for several calls.
            let is_ambiguous = listed.is_none() && self.calls.len() > 1 && matches!(decision, Decision::Edit { .. });
            let is_contradicted = listed.is_some() && reading::says_no(&payload) && decision.runs();
            match call.choices.have(&decision) {
                _ if is_ambiguous || is_contradicted => Err(Reason::UnclearAnswer),
                true => Ok(decision),
                false => Err(Reason::UnsupportedAnswer),
            }
        };
        self.calls.iter().enumerate().map(decide).collect()
    }
}

impl Decision {
    /// Whether a tool runs.
    pub fn runs(&self) -> bool {
        matches!(self, Self::Approve | Self::Edit { .. })
    }
}

impl Answer {
    /// For an approval of one call. One that was never read is a no.
    pub fn decision(&self) -> &Decision {
        self.decisions.first().unwrap_or(&Decision::Decline(None))
    }
}

impl Message {
    /// Present for a result that is the user's answer to a call that Agno has left open: whether the call may run.
    pub fn as_confirmation(&self) -> Option<bool> {
        let text = self.tool_call_id.as_ref().map(|_| self.text())?;
        let answer: Value = text.trim_start().starts_with('{').then(|| serde_json::from_str(&text).ok())??;
        let gives_input = ["values", "selections"].iter().any(|member| answer[member].is_object());
        Some(answer["accepted"].as_bool().or(gives_input.then_some(true))? && self.error.is_none())
    }
}
