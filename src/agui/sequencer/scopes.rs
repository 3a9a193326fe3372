//! Brackets around other events: steps and subagents.

use std::collections::HashMap;

use super::items::Kind;
use super::{MAX_OPEN, Sequencer, Violation};
use crate::agui::event::{Event, SubagentOutcome};
use crate::agui::{Ending, Marks, Subagent, SubagentEnd};

#[derive(Default)]
pub(super) struct Scopes {
    /// Open steps, as name and owner.
    steps: Vec<(String, Option<String>)>,
    /// Announced subagents that have not ended, oldest first.
    running: Vec<String>,
    subagents: HashMap<String, Phase>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// It has acted without being announced, which is allowed but rules out announcing it later.
    Unannounced,
    Announced,
    Ended,
}

impl Scopes {
    /// Notes who acts, and takes the tag off an event of a subagent that has ended.
    #[inline]
    pub(super) fn admit<'m>(&mut self, marks: Marks<'m>) -> Marks<'m> {
        let Some(id) = marks.subagent else { return marks };
        match self.subagents.get(id) {
            Some(Phase::Ended) => return Marks { subagent: None, ..marks },
            Some(_) => {}
            None => drop(self.subagents.insert(id.to_owned(), Phase::Unannounced)),
        }
        marks
    }

    fn find_step(&self, name: &str, owner: Option<&str>) -> Option<usize> {
        self.steps.iter().position(|step| step.0 == name && step.1.as_deref() == owner)
    }
}

impl Sequencer {
    pub(super) fn start_step(&mut self, name: &str, marks: Marks<'_>) -> Result<(), Violation> {
        if self.scopes.find_step(name, marks.subagent).is_some() {
            return Ok(());
        }
        if self.scopes.steps.len() >= MAX_OPEN {
            return Err(Violation::TooManyOpen);
        }
        self.scopes.steps.push((name.to_owned(), marks.subagent.map(str::to_owned)));
        self.out.emit(Event::StepStarted { step_name: name }, marks);
        Ok(())
    }

    pub(super) fn end_step(&mut self, name: &str, marks: Marks<'_>) {
        if let Some(at) = self.scopes.find_step(name, marks.subagent) {
            self.scopes.steps.remove(at);
            self.out.emit(Event::StepFinished { step_name: name }, marks);
        }
    }

    pub(super) fn start_subagent(&mut self, subagent: Subagent<'_>, marks: Marks<'_>) -> Result<(), Violation> {
        if self.scopes.subagents.contains_key(subagent.id) {
            self.repairs += 1;
            return Ok(());
        }
        if self.scopes.running.len() >= MAX_OPEN {
            return Err(Violation::TooManyOpen);
        }
        let was_announced = |id: &&str| self.scopes.subagents.get(*id).is_some_and(|s| *s != Phase::Unannounced);
        let parent_call = subagent.parent_call.map(|key| self.call_id(key).to_owned());
        let parent_message =
            subagent.parent_message.map(|key| self.id_of(Kind::Message, key).unwrap_or(key).to_owned());
        let event = Event::SubagentStarted {
            name: subagent.name,
            description: subagent.description,
            parent_subagent_run_id: subagent.parent_subagent.filter(was_announced),
            parent_tool_call_id: parent_call.as_deref(),
            parent_message_id: parent_message.as_deref(),
        };
        self.scopes.subagents.insert(subagent.id.to_owned(), Phase::Announced);
        self.scopes.running.push(subagent.id.to_owned());
        self.out.emit(event, Marks { subagent: Some(subagent.id), ..marks });
        Ok(())
    }

    pub(super) fn end_subagent(&mut self, id: &str, end: SubagentEnd<'_>, marks: Marks<'_>) {
        let Some(at) = self.scopes.running.iter().position(|running| running == id) else { return };
        self.scopes.running.remove(at);
        self.scopes.subagents.insert(id.to_owned(), Phase::Ended);
        let items: Vec<_> = self.open.extract_if(.., |item| item.owner.as_deref() == Some(id)).collect();
        for item in items {
            self.close(&item, !matches!(end, SubagentEnd::Failed), None);
        }
        self.close_steps(|owner| owner == Some(id));
        let event = match end {
            SubagentEnd::Finished { result } => {
                Event::SubagentFinished { result: result.filter(|r| !r.is_null()), outcome: SubagentOutcome::Success }
            }
            SubagentEnd::Suspended { interrupt_ids } => {
                Event::SubagentFinished { result: None, outcome: SubagentOutcome::Suspended { interrupt_ids } }
            }
            SubagentEnd::Failed => Event::SubagentError { message: "The subagent did not finish." },
        };
        self.out.emit(event, Marks { subagent: Some(id), ..marks });
    }

    pub(super) fn close_scopes(&mut self, ending: &Ending) {
        let end = match ending {
            Ending::Success | Ending::TokenLimit => SubagentEnd::Finished { result: None },
            Ending::Interrupted(_) => SubagentEnd::Suspended { interrupt_ids: &[] },
            Ending::Cancelled | Ending::Failed(_) => SubagentEnd::Failed,
        };
        while let Some(id) = self.scopes.running.last().cloned() {
            self.end_subagent(&id, end, Marks::default());
        }
        self.close_steps(|_| true);
    }

    fn close_steps(&mut self, owned_by: impl Fn(Option<&str>) -> bool) {
        let steps: Vec<_> = self.scopes.steps.extract_if(.., |(_, owner)| owned_by(owner.as_deref())).collect();
        for (name, owner) in steps.iter().rev() {
            self.out.emit(Event::StepFinished { step_name: name }, Marks { subagent: owner.as_deref(), extra: None });
        }
    }
}
