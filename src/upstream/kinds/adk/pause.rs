//! ADK pauses by leaving a long-running call unanswered. This maps such calls to interrupts, and answers back.

use serde_json::{Value, json};

use crate::agui::{Answer, Interrupt};

const CONFIRMATION: &str = "adk_request_confirmation";
const INPUT: &str = "adk_request_input";
const CREDENTIAL: &str = "adk_request_credential";

/// Where a credential request holds the OAuth exchange.
const OAUTH: &str = "/exchangedAuthCredential/oauth2";

/// Whether a call is ADK's own way of asking the user something, and so no tool to show.
pub fn is_question(name: &str) -> bool {
    matches!(name, CONFIRMATION | INPUT | CREDENTIAL)
}

/// A long-running call without a response.
pub struct Waiting {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

impl Waiting {
    pub fn into_interrupt(self) -> Interrupt {
        let Self { id, name, arguments } = self;
        let member = |path: &str| arguments.pointer(path).filter(|value| !value.is_null()).cloned();
        let text = |path: &str| arguments.pointer(path).and_then(Value::as_str).map(str::to_owned);
        let base = Interrupt { id: id.clone(), memo: Some(json!({"name": name})), ..Interrupt::default() };
        match name.as_str() {
            CONFIRMATION => Interrupt {
                reason: Some("tool_call".into()),
                message: text("/toolConfirmation/hint"),
                tool_call_id: text("/originalFunctionCall/id"),
                response_schema: Some(json!({
                    "type": "object",
                    "properties": {"approved": {"type": "boolean"}, "payload": {}},
                    "required": ["approved"],
                })),
                value: Some(
                    json!({"call": member("/originalFunctionCall"), "payload": member("/toolConfirmation/payload")}),
                ),
                ..base
            },
            INPUT => Interrupt {
                message: text("/message"),
                response_schema: member("/response_schema"),
                value: member("/payload"),
                ..base
            },
            // The request can hold the app's OAuth secret, so the client gets only the address to sign in at.
            CREDENTIAL => Interrupt {
                reason: Some("auth_required".into()),
                tool_call_id: text("/functionCallId"),
                value: text(&format!("/authConfig{OAUTH}/authUri")).map(|uri| json!({"authUri": uri})),
                memo: Some(json!({"name": name, "authConfig": member("/authConfig")})),
                ..base
            },
            _ => Interrupt {
                reason: Some("tool_call".into()),
                tool_call_id: Some(id),
                value: Some(json!({"call": {"name": name, "args": arguments}})),
                ..base
            },
        }
    }
}

/// The part that answers an interrupt.
pub fn answer_part(answer: &Answer) -> Value {
    let Answer { interrupt, cancelled, payload, .. } = answer;
    let memo = interrupt.memo.as_ref().unwrap_or(&Value::Null);
    let name = memo["name"].as_str().unwrap_or_default();
    let response = match name {
        CONFIRMATION => json!({"confirmed": !cancelled && approves(payload), "payload": payload.get("payload")}),
        CREDENTIAL => signed_in(memo["authConfig"].clone(), payload),
        _ if *cancelled => json!({"error": "The user declined to answer."}),
        _ => payload.clone(),
    };
    response_part(&interrupt.id, name, response)
}

/// ADK takes only an object as a response, and wraps other values in this way itself.
pub fn response_part(id: &str, name: &str, response: Value) -> Value {
    let response = if response.is_object() { response } else { json!({"result": response}) };
    json!({"functionResponse": {"id": id, "name": name, "response": response}})
}

/// Resolving with no payload, or with a clear yes, approves. Anything else does not.
fn approves(payload: &Value) -> bool {
    const YES: &[&str] = &["yes", "true", "ok", "approve", "approved", "confirm", "confirmed"];
    match payload {
        Value::Null => true,
        Value::Bool(yes) => *yes,
        Value::String(word) => YES.iter().any(|yes| word.trim().eq_ignore_ascii_case(yes)),
        Value::Object(members) => {
            let verdicts: Vec<_> = ["approved", "confirmed"].iter().filter_map(|name| members.get(*name)).collect();
            !verdicts.is_empty() && verdicts.iter().all(|verdict| !verdict.is_null() && approves(verdict))
        }
        _ => false,
    }
}

/// ADK wants its own request back, with the address that the user was sent to after signing in.
fn signed_in(mut config: Value, payload: &Value) -> Value {
    if let Some(Value::Object(oauth)) = config.pointer_mut(OAUTH) {
        for name in ["authResponseUri", "redirectUri"] {
            oauth.extend(payload.get(name).filter(|uri| uri.is_string()).map(|uri| (name.to_owned(), uri.clone())));
        }
    }
    config
}
