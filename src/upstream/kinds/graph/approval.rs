//! LangChain's `HumanInTheLoopMiddleware`, which fails the run on any answer but a decision that it has offered.
//! It asks about a turn's calls in one interrupt, or with `interrupt_mode = "per_call"` in one for each.

use serde_json::{Value, json};

use crate::agui::approval::{Choices, Decision, Proposal, Terms};
use crate::agui::{Answer, Interrupt};

/// `None` unless the interrupt is the middleware's.
pub fn middleware_terms(interrupt: &Interrupt) -> Option<Terms> {
    let question = question(interrupt)?;
    let Some(actions) = actions(question) else { return per_call_terms(question, interrupt.response_schema.as_ref()?) };
    let configs = either(question, "review_configs", "reviewConfigs");
    let proposal = |(at, action): (usize, &Value)| {
        let allowed = either(&configs[at], "allowed_decisions", "allowedDecisions").as_array();
        let choices = choices(|name| allowed.is_none_or(|allowed| allowed.iter().any(|each| each == name)));
        let arguments = either(action, "args", "arguments");
        Proposal { choices: Choices { change_tool: true, ..choices }, ..Proposal::new(&action["name"], arguments) }
    };
    Some(Terms { calls: actions.iter().enumerate().map(proposal).collect(), needs_no_payload: false })
}

/// Only its schema tells the middleware's question from a graph's own, and says what is allowed.
fn per_call_terms(question: &Value, schema: &Value) -> Option<Terms> {
    let choices = choices(|name| offers(schema, name));
    let is_middlewares = question["type"] == "tool_approval" && (choices.approve || choices.edit || choices.decline);
    is_middlewares.then(|| Terms::of(Proposal { choices, ..Proposal::new(&question["name"], &question["args"]) }))
}

fn choices(is_allowed: impl Fn(&str) -> bool) -> Choices {
    let [approve, decline, edit, respond] = ["approve", "reject", "edit", "respond"].map(is_allowed);
    Choices { approve, decline, edit, respond, change_tool: false }
}

/// Whether some branch of the schema is an object with that `type`.
fn offers(schema: &Value, decision: &str) -> bool {
    let kind = &schema["properties"]["type"];
    let branches = ["oneOf", "anyOf"].iter().filter_map(|list| schema[list].as_array()).flatten();
    let definitions = schema["$defs"].as_object().into_iter().flat_map(|named| named.values());
    kind["const"] == decision
        || kind["enum"].as_array().is_some_and(|names| names.iter().any(|name| name == decision))
        || branches.chain(definitions).any(|branch| offers(branch, decision))
}

/// What `interrupt()` returns for an answer. `cancelled_value` is the operator's.
pub fn answer_value(answer: &Answer, cancelled_value: &Value) -> Value {
    let Some(terms) = middleware_terms(&answer.interrupt) else {
        return if answer.cancelled { cancelled_value } else { &answer.payload }.clone();
    };
    if question(&answer.interrupt).and_then(actions).is_none() {
        return to_wire(answer.decision(), &terms.calls[0], &["edited_action"]);
    }
    if answer.cancelled && cancelled_value.get("decisions").is_some() {
        return cancelled_value.clone();
    }
    // Python reads the first name, and JavaScript the second.
    let write = |(decision, call)| to_wire(decision, call, &["edited_action", "editedAction"]);
    json!({"decisions": answer.decisions.iter().zip(&terms.calls).map(write).collect::<Value>()})
}

fn to_wire(decision: &Decision, call: &Proposal, names_for_an_edit: &[&str]) -> Value {
    match decision {
        Decision::Approve => json!({"type": "approve"}),
        Decision::Decline(None) => json!({"type": "reject"}),
        Decision::Decline(Some(reason)) => json!({"type": "reject", "message": reason}),
        Decision::Respond(text) => json!({"type": "respond", "message": text}),
        Decision::Edit { tool, arguments } => {
            let mut edit = json!({"type": "edit"});
            for name in names_for_an_edit {
                edit[name] = json!({"name": tool.as_ref().or(call.tool.as_ref()), "args": arguments});
            }
            edit
        }
    }
}

/// The middleware's own words for what it wants approved.
pub fn description(question: &Value) -> Option<String> {
    let lone = (question["type"] == "tool_approval").then(|| std::slice::from_ref(question));
    let descriptions: Vec<&str> =
        actions(question).or(lone)?.iter().filter_map(|action| action["description"].as_str()).collect();
    Some(descriptions.join("\n\n")).filter(|text| !text.is_empty())
}

/// LangGraph's own AG-UI integration puts it in the metadata.
fn question(interrupt: &Interrupt) -> Option<&Value> {
    interrupt.value.as_ref().or_else(|| interrupt.metadata.get("langgraph")?.get("raw"))
}

fn actions(question: &Value) -> Option<&[Value]> {
    either(question, "action_requests", "actionRequests").as_array().map(Vec::as_slice).filter(|list| !list.is_empty())
}

fn either<'v>(value: &'v Value, name: &str, other_name: &str) -> &'v Value {
    value.get(name).unwrap_or(&value[other_name])
}
