//! Which of an AG-UI server's interrupts are approvals, and the payload that it reads for a decision.

use serde_json::{Map, Value};

use crate::agui::approval::{Decision, Proposal, Terms, unquoted};
use crate::agui::{Answer, Interrupt};
use crate::upstream::kinds::graph;

/// The members of the protocol's own form for an approval, with an older name for the first.
const MEMBERS: [&str; 4] = ["approved", "accepted", "editedArgs", "reason"];

pub fn terms(interrupt: &Interrupt) -> Option<Terms> {
    graph::middleware_terms(interrupt).or_else(|| protocol_terms(interrupt))
}

/// A server says that it takes edits by listing `editedArgs` in its schema. One with a form of its own asks a question.
fn protocol_terms(interrupt: &Interrupt) -> Option<Terms> {
    let fields = interrupt.response_schema.as_ref().and_then(|schema| schema["properties"].as_object());
    let call = match interrupt.reason.as_deref()? {
        "mastra:tool_approval" => interrupt.metadata.get("mastra").unwrap_or(&Value::Null),
        "tool_call" if !interrupt.by_command && fields.is_some_and(is_the_protocols_form) => &Value::Null,
        _ => return None,
    };
    let takes_edits = fields.is_some_and(|fields| fields.contains_key("editedArgs"));
    let takes_bare_edits = fields.is_some_and(|fields| fields.keys().any(|name| is_an_argument(name, fields)));
    let proposal = Proposal { takes_bare_edits, ..Proposal::new(&call["toolName"], &call["args"]) };
    Some(Terms::of(proposal.editable_if(takes_edits)))
}

fn is_the_protocols_form(fields: &Map<String, Value>) -> bool {
    fields.contains_key("approved")
        && fields.keys().all(|name| MEMBERS.contains(&name.as_str()) || is_an_argument(name, fields))
}

/// Microsoft Agent Framework lists each argument beside `editedArgs` as well as in it.
fn is_an_argument(name: &str, fields: &Map<String, Value>) -> bool {
    fields.get("editedArgs").is_some_and(|edited| edited["properties"].get(name).is_some())
}

/// For an answer that is not cancelled.
pub fn payload(answer: &Answer) -> Value {
    if protocol_terms(&answer.interrupt).is_none() || graph::middleware_terms(&answer.interrupt).is_some() {
        return graph::answer_value(answer, &Value::Null);
    }
    let mut members = unquoted(&answer.payload).as_object().cloned().unwrap_or_default();
    members.shift_remove("editedArgs");
    members.insert("approved".to_owned(), answer.decision().runs().into());
    members.extend(match answer.decision() {
        Decision::Edit { arguments, .. } => Some(("editedArgs".to_owned(), arguments.clone().into())),
        Decision::Decline(Some(reason)) => Some(("reason".to_owned(), reason.as_str().into())),
        _ => None,
    });
    // A closed form fails the run on any other member, and takes an edit in only one place.
    if let Some(schema) = answer.interrupt.response_schema.as_ref().filter(|form| form["additionalProperties"] == false)
        && let Some(fields) = schema["properties"].as_object()
    {
        members.retain(|name, _| name == "approved" || (fields.contains_key(name) && !is_an_argument(name, fields)));
    }
    members.into()
}
