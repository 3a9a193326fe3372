//! A tool that needs approval, as an interrupt and back.

use serde_json::{Value, json};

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

/// The part's `approval` once the caller has answered. Only a clear yes approves, and not one with other arguments,
/// which the route has no way to take.
pub fn answered(answer: &Answer) -> Value {
    let payload = &answer.payload;
    let says_yes = payload.get("approved").unwrap_or(payload) == true;
    let Some(Value::Object(mut approval)) = answer.interrupt.memo.clone() else { return json!({"approved": false}) };
    approval.insert("approved".to_owned(), (says_yes && !answer.cancelled && payload["editedArgs"].is_null()).into());
    approval.extend(payload["reason"].as_str().map(|reason| ("reason".to_owned(), reason.into())));
    approval.into()
}

pub fn without_signature(mut approval: Value) -> Value {
    if let Some(members) = approval.as_object_mut() {
        members.shift_remove("signature");
    }
    approval
}
