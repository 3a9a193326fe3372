//! The calls that a thread has in hand: those that are open or hidden, and those of its current run.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::{CallOutcome, CallRecord, CallStatus, Executor, Wait};
use crate::agui::{Message, ToolCall, ToolsByCall, Transcript};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Calls(IndexMap<String, CallRecord>);

impl FromIterator<CallRecord> for Calls {
    fn from_iter<I: IntoIterator<Item = CallRecord>>(records: I) -> Self {
        let mut records = Vec::from_iter(records);
        records.sort_by_key(|call| call.number);
        Self(records.into_iter().map(|call| (call.id.clone(), call)).collect())
    }
}

impl Calls {
    pub fn get(&self, id: &str) -> Option<&CallRecord> {
        self.0.get(id)
    }

    pub fn get_mut(&mut self, id: &str) -> Option<&mut CallRecord> {
        self.0.get_mut(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &CallRecord> {
        self.0.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut CallRecord> {
        self.0.values_mut()
    }

    pub fn set_status(&mut self, id: &str, status: CallStatus) {
        if let Some(call) = self.0.get_mut(id) {
            call.status = status;
        }
    }

    /// The ids of the calls whose results the page has to bring.
    pub fn for_page(&self) -> impl Iterator<Item = &str> {
        self.iter().filter(|call| call.awaits_page()).map(|call| call.id.as_str())
    }

    pub fn hidden(&self) -> ToolsByCall {
        self.iter().filter(|call| call.is_hidden).map(|call| (call.id.clone(), call.tool.clone())).collect()
    }

    pub fn changed_since<'c>(&'c self, before: &Self) -> impl Iterator<Item = &'c CallRecord> {
        self.iter().filter(|call| before.get(&call.id) != Some(call))
    }

    /// Takes the place of any earlier call with that id.
    pub fn add(&mut self, id: &str, tool: &str, run: &str, status: CallStatus) -> &mut CallRecord {
        self.0.shift_remove(id);
        let executor = if status == CallStatus::Waiting(Wait::Page) { Executor::Page } else { Executor::Upstream };
        let record = CallRecord {
            id: id.to_owned(),
            run: run.to_owned(),
            number: self.0.last().map_or(0, |(_, last)| last.number.saturating_add(1)),
            tool: tool.to_owned(),
            executor,
            is_hidden: false,
            approval: None,
            status,
        };
        self.0.entry(record.id.clone()).or_insert(record)
    }

    /// For a call that was made before a rule came to hide it, or before calls had records.
    pub fn hide(&mut self, call: &ToolCall) {
        match self.0.get_mut(&call.id) {
            Some(record) => record.is_hidden = true,
            None => {
                self.add(&call.id, &call.function.name, "", CallStatus::Done(CallOutcome::Unknown)).is_hidden = true
            }
        }
    }

    /// Brings the records in line with what the upstream has said in the run `run`.
    pub fn observe(&mut self, run: &str, transcript: &Transcript, is_hidden: impl Fn(&str) -> bool) {
        for call in transcript.added().iter().flat_map(|message| &message.tool_calls) {
            let is_this_call =
                |known: &CallRecord| known.run == run && known.status != CallStatus::Done(CallOutcome::Withdrawn);
            if !self.get(&call.id).is_some_and(is_this_call) {
                self.add(&call.id, &call.function.name, run, CallStatus::Proposed).is_hidden = is_hidden(&call.id);
            }
        }
        for record in self.iter_mut().filter(|record| record.is_open()) {
            let is_upstreams = matches!(record.status, CallStatus::Proposed | CallStatus::Waiting(Wait::Upstream));
            if transcript.call(&record.id).is_none() {
                record.status = CallStatus::Done(CallOutcome::Withdrawn);
            } else if is_upstreams && transcript.is_answered(&record.id) {
                record.status = CallStatus::Done(CallOutcome::Succeeded);
            }
        }
    }

    /// Gives each open call for which `outcome` has one its outcome.
    pub fn close(&mut self, outcome: impl Fn(&CallRecord) -> Option<CallOutcome>) {
        for call in self.iter_mut().filter(|call| call.is_open()) {
            if let Some(outcome) = outcome(call) {
                call.status = CallStatus::Done(outcome);
            }
        }
    }

    /// Closes the calls that a run which was cut off has left to the gateway, unless one `goes_on`, and returns their
    /// results. A tool that was started is never run again. `messages` are those that the thread keeps.
    pub fn close_cut_off(&mut self, messages: &[Message], goes_on: impl Fn(&CallRecord) -> bool) -> Vec<Message> {
        if !self.iter().any(|call| call.is_open()) {
            return Vec::new();
        }
        let made: HashSet<&String> = messages.iter().flat_map(|message| &message.tool_calls).map(|c| &c.id).collect();
        let mut results = Vec::new();
        for call in self.iter_mut().filter(|call| call.is_open()) {
            let outcome = if !made.contains(&call.id) {
                CallOutcome::Withdrawn
            } else if call.status == CallStatus::Started {
                results.push(Message::result_unknown(&call.id));
                CallOutcome::Unknown
            } else if call.awaits_gateway() && !goes_on(call) {
                results.push(Message::not_run(&call.id));
                CallOutcome::NotRun
            } else {
                continue;
            };
            call.status = CallStatus::Done(outcome);
        }
        results
    }
}
