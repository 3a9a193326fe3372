//! LangChain's `HumanInTheLoopMiddleware`, which fails the run on any answer but one decision for each of its actions.

use serde_json::{Value, json};

use crate::agui::Answer;

/// What `interrupt()` returns for an answer. `cancelled_value` is the operator's.
pub fn answer_value(answer: &Answer, cancelled_value: &Value) -> Value {
    let value = if answer.cancelled { cancelled_value } else { &answer.payload };
    let Some(actions) = answer.interrupt.value.as_ref().and_then(actions) else { return value.clone() };
    let decision = match value.get("approved").unwrap_or(value).as_bool() {
        _ if value.get("decisions").is_some() => return value.clone(),
        _ if answer.cancelled => "reject",
        Some(true) => "approve",
        Some(false) => "reject",
        None => return value.clone(),
    };
    json!({"decisions": vec![json!({"type": decision}); actions.len()]})
}

/// The middleware's own words for what it wants approved.
pub fn description(question: &Value) -> Option<String> {
    let descriptions: Vec<&str> =
        actions(question)?.iter().filter_map(|action| action["description"].as_str()).collect();
    Some(descriptions.join("\n\n")).filter(|text| !text.is_empty())
}

fn actions(question: &Value) -> Option<&Vec<Value>> {
    question.get("action_requests").or(question.get("actionRequests"))?.as_array()
}
