//! Events that open and close no item: steps, state, activity, subagents, custom and raw events.

use json_patch::Patch;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::brackets::{Brackets, Scope};
use super::event::Event;
use crate::agui::{Subagent, SubagentEnd, Update};
use crate::upstream::kinds::graph::Members;
use crate::upstream::kinds::lenient::Text;
use crate::upstream::{Sink, UpstreamError};

type Step = Result<(), UpstreamError>;

/// An event of an unknown type, or one that lacks a field, is left out. A field of the wrong type fails the run.
pub fn relay(kind: &str, event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
    match kind {
        "STATE_SNAPSHOT" => {
            let Some(state) = event.fields.remove("snapshot") else { return leave_out(out) };
            Ok(event.push(Update::State(serde_json::from_str(state.get())?), out)?)
        }
        "STATE_DELTA" => {
            let Some(patch) = patch(event.delta, out)? else { return leave_out(out) };
            Ok(event.push(Update::StatePatch(patch), out)?)
        }
        "ACTIVITY_SNAPSHOT" => activity(event, out),
        "ACTIVITY_DELTA" => activity_delta(event, out),
        "RAW" => {
            let raw: Value = event.fields.take("event").unwrap_or_default();
            let source = event.fields.text("source");
            Ok(event.push(Update::Raw { event: &raw, source: source.as_deref() }, out)?)
        }
        "SUBAGENT_STARTED" => subagent_started(event, out),
        "SUBAGENT_FINISHED" => subagent_finished(event, out),
        "SUBAGENT_ERROR" => {
            let Some(id) = &event.owner else { return leave_out(out) };
            // Any of its fields may hold the upstream's error text.
            Ok(out.push(Update::SubagentEnd { id, end: SubagentEnd::Failed })?)
        }
        _ => leave_out(out),
    }
}

pub fn leave_out(out: &mut Sink<'_>) -> Step {
    out.count_repair();
    Ok(())
}

pub fn step(starts: bool, event: &mut Event<'_>, brackets: &mut Brackets, out: &mut Sink<'_>) -> Step {
    let Some(name) = &event.fields.take_checked::<Text<'_>>("stepName")? else { return leave_out(out) };
    brackets.scope(Scope::Step, starts, event.owner.as_deref(), name, out);
    Ok(event.push(if starts { Update::StepStart { name } } else { Update::StepEnd { name } }, out)?)
}

fn activity(event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
    let fields = &mut event.fields;
    let key = fields.take_checked::<Text<'_>>("messageId")?;
    let activity_type = fields.take_checked::<Text<'_>>("activityType")?;
    let replace = fields.take_checked("replace")?.unwrap_or(true);
    let (Some(key), Some(activity_type), Some(content)) = (&key, &activity_type, fields.take_checked("content")?)
    else {
        return leave_out(out);
    };
    Ok(event.push(Update::Activity { key, activity_type, content, replace }, out)?)
}

fn activity_delta(event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
    let fields = &mut event.fields;
    let key = fields.take_checked::<Text<'_>>("messageId")?;
    let activity_type = fields.take_checked::<Text<'_>>("activityType")?;
    let (Some(key), Some(patch)) = (&key, patch(fields.remove("patch"), out)?) else { return leave_out(out) };
    Ok(event.push(Update::ActivityPatch { key, activity_type: activity_type.as_deref(), patch }, out)?)
}

/// A JSON Patch, less the operations that a later version may have added.
fn patch(raw: Option<&RawValue>, out: &mut Sink<'_>) -> serde_json::Result<Option<Patch>> {
    #[derive(Deserialize)]
    struct Named<'a> {
        #[serde(borrow)]
        op: Text<'a>,
    }
    let Some(listed) = serde_json::from_str::<Option<Vec<&RawValue>>>(raw.map_or("null", RawValue::get))? else {
        return Ok(None);
    };
    let mut operations = Vec::new();
    for operation in listed {
        match &*serde_json::from_str::<Named<'_>>(operation.get())?.op {
            "add" | "remove" | "replace" | "move" | "copy" | "test" => {
                operations.push(serde_json::from_str(operation.get())?);
            }
            _ => out.count_repair(),
        }
    }
    Ok(Some(Patch(operations)))
}

fn subagent_started(event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
    let Some(id) = event.owner.take() else { return leave_out(out) };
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
    Ok(event.push(Update::SubagentStart(subagent), out)?)
}

fn subagent_finished(event: &mut Event<'_>, out: &mut Sink<'_>) -> Step {
    let Some(id) = &event.owner.take() else { return leave_out(out) };
    let mut outcome: Members<'_> = event.fields.take("outcome").unwrap_or_default();
    let result: Option<Value> = event.fields.take("result");
    let interrupt_ids: Vec<String> = outcome.take("interruptIds").unwrap_or_default();
    let end = match outcome.text("type").as_deref() {
        Some("suspended") => SubagentEnd::Suspended { interrupt_ids: &interrupt_ids },
        _ => SubagentEnd::Finished { result: result.as_ref() },
    };
    Ok(event.push(Update::SubagentEnd { id, end }, out)?)
}
