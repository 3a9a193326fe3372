//! A tool that needs approval, as an interrupt and back.

use serde_json::{Value, json};

use crate::agui::approval::{Decision, Proposal, Terms};
use crate::agui::{Answer, Interrupt};

/// The part's `approval`, from a `tool-approval-request`.
pub fn requested(chunk: &Value) -> Value {
    let renamed = [
        ("approvalId", "id"),
        ("approvalDescriptor", "descriptor"),
        ("inputSchemaInput", "inputSchemaInput"),
        ("reason", "requestReason"),
        ("isAutomatic", "isAutomatic"),
        ("signature", "signature"),
    ];
    let members = renamed.iter().filter(|(from, _)| !chunk[from].is_null());
    Value::Object(members.map(|&(from, to)| (to.to_owned(), chunk[from].clone())).collect())
}

pub fn interrupt(call: &str, name: &str, input: Option<Value>, approval: &Value) -> Interrupt {
    let text = |member: &str| approval[member].as_str().map(str::to_owned);
    Interrupt {
        id: text("id").filter(|id| !id.is_empty()).unwrap_or_else(|| call.to_owned()),
        reason: Some("tool_call".into()),
        message: text("requestReason").or_else(|| Some(format!("Run {name}?"))),
        tool_call_id: Some(call.to_owned()),
        response_schema: Some(json!({
            "type": "object",
            "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
            "required": ["approved"],
        })),
        value: Some(json!({"call": {"name": name, "args": input}})),
        // The signature stays here, where no client sees it.
        memo: Some(approval.clone()),
        ..Interrupt::default()
    }
}

/// A route has no way to take other arguments.
pub fn terms(interrupt: &Interrupt) -> Terms {
    let call = &interrupt.value.as_ref().unwrap_or(&Value::Null)["call"];
    Terms::of(Proposal::new(&call["name"], &call["args"]))
}

/// The part's `approval` once the caller has answered.
pub fn answered(answer: &Answer) -> Value {
    let Some(Value::Object(mut approval)) = answer.interrupt.memo.clone() else { return json!({"approved": false}) };
    approval.insert("approved".to_owned(), (*answer.decision() == Decision::Approve).into());
    let reason = match answer.decision() {
        Decision::Decline(reason) => reason.as_deref(),
        _ => answer.payload["reason"].as_str(),
    };
    approval.extend(reason.map(|reason| ("reason".to_owned(), reason.into())));
    approval.into()
}

pub fn without_signature(mut approval: Value) -> Value {
    if let Some(members) = approval.as_object_mut() {
        members.shift_remove("signature");
    }
    approval
}
