//! A question that a running MCP tool puts to the user, as an interrupt, and the answer in MCP's form.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::mcp::PARKING_TIME;
use crate::agui::approval::{Decision, Proposal, unquoted};
use crate::agui::{Answer, Interrupt};
use crate::thread::{Question, Reply, ReplyTo};

/// The payload is the form's content. A page that knows MCP may send MCP's own `{action, content}` instead.
pub fn reply(asked: Question, answer: &Answer) -> Reply {
    let payload = &*unquoted(&answer.payload);
    let fields = &asked.params["requestedSchema"]["properties"];
    let unless_a_field = |name: &str| if fields.get(name).is_some() { &Value::Null } else { &payload[name] };
    let (action, content) = match unless_a_field("action").as_str() {
        _ if answer.cancelled => ("cancel", &Value::Null),
        Some(action @ ("accept" | "decline" | "cancel")) => (action, &payload["content"]),
        _ if says_no(payload, fields) => ("decline", &Value::Null),
        _ => ("accept", payload),
    };
    let mut response = json!({"action": action});
    if action == "accept" && asked.params["mode"] != "url" {
        response["content"] = if content.is_object() { content.clone() } else { json!({}) };
    }
    Reply { question: asked, response }
}

/// The form's own fields are its content, whatever they are called.
fn says_no(payload: &Value, fields: &Value) -> bool {
    let mut rest = payload.clone();
    if let Value::Object(members) = &mut rest {
        members.retain(|name, _| fields.get(name).is_none());
    }
    matches!(Decision::of(&rest, &Proposal::default()), Some(Decision::Decline(_)))
}

/// Whether a call that was begun afresh asks, with `params`, what `reply` answers.
pub(super) fn answers(reply: &Reply, params: &Value) -> bool {
    ["message", "requestedSchema", "url"].iter().all(|member| reply.question.params[member] == params[member])
}

/// `call_id` is `None` for a call that is hidden.
pub fn interrupt(call_id: Option<&str>, server: &str, asked: &Question) -> Interrupt {
    let question = &asked.params;
    let mut message = question["message"].as_str().unwrap_or_default().to_owned();
    let mut value = json!({"message": message, "server": server});
    // A page may well make a link of it.
    let web_address = question["url"].as_str().filter(|url| url.starts_with("https://") || url.starts_with("http://"));
    if let Some(url) = web_address {
        message = format!("{message}\n{url}");
        value["url"] = url.into();
    }
    if asked.reply_to == ReplyTo::Connect {
        value["connect"] = true.into();
    }
    let response_schema = question.get("requestedSchema").cloned();
    if let Some(schema) = &response_schema {
        value["requestedSchema"] = schema.clone();
    }
    let expires_at = match asked.reply_to {
        ReplyTo::Repeat { .. } | ReplyTo::Again | ReplyTo::Connect => None,
        ReplyTo::Parked { .. } => Some(humantime::format_rfc3339_seconds(SystemTime::now() + PARKING_TIME).to_string()),
    };
    Interrupt {
        message: Some(message),
        value: Some(value),
        response_schema,
        expires_at,
        ..Interrupt::of_gateway(call_id)
    }
}
