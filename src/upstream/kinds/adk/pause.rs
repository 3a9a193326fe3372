//! ADK pauses by leaving a long-running call unanswered. This maps such calls to interrupts, and answers back.

use serde_json::{Value, json};

use crate::agui::approval::{Decision, Proposal, Terms, unquoted};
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

/// A confirmation is yes or no: ADK runs the call that its session holds.
pub fn approval_terms(interrupt: &Interrupt) -> Option<Terms> {
    interrupt.memo.as_ref().filter(|memo| memo["name"] == CONFIRMATION)?;
    let call = &interrupt.value.as_ref().unwrap_or(&Value::Null)["call"];
    let proposal = Proposal { takes_payload: true, ..Proposal::new(&call["name"], &call["args"]) };
    Some(Terms { needs_no_payload: true, ..Terms::of(proposal) })
}

/// The part that answers an interrupt.
pub fn answer_part(answer: &Answer) -> Value {
    let Answer { interrupt, cancelled, payload, .. } = answer;
    let memo = interrupt.memo.as_ref().unwrap_or(&Value::Null);
    let name = memo["name"].as_str().unwrap_or_default();
    let response = match name {
        CONFIRMATION => {
            json!({"confirmed": *answer.decision() == Decision::Approve, "payload": unquoted(payload).get("payload")})
        }
        CREDENTIAL => signed_in(memo["authConfig"].clone(), payload),
        _ if *cancelled => json!({"error": "The user declined to answer."}),
        _ => payload.clone(),
    };
    response_part(&interrupt.id, name, response)
}

/// The call that an answer is the result of, and that result. ADK does not stream back what it has been given.
pub fn given_result(answer: &Answer) -> Option<(String, String)> {
    let call = answer.interrupt.tool_call_id.clone().filter(|call| *call == answer.interrupt.id)?;
    Some((call, answer_part(answer)["functionResponse"]["response"].to_string()))
}

/// ADK takes only an object as a response, and wraps other values in this way itself.
pub fn response_part(id: &str, name: &str, response: Value) -> Value {
    let response = if response.is_object() { response } else { json!({"result": response}) };
    json!({"functionResponse": {"id": id, "name": name, "response": response}})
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
