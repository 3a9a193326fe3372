//! A question that a running MCP tool puts to the user, as an interrupt, and the answer in MCP's form.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::approval::HeldCall;
use super::mcp::PARKING_TIME;
use crate::agui::{Answer, Interrupt};

#[derive(Clone, Serialize, Deserialize)]
pub struct Asked {
    /// The params of `elicitation/create`.
    pub question: Value,
    pub way_back: WayBack,
}

/// How the answer gets to the tool.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WayBack {
    /// From revision 2026-07-28 on, the call is made again, with the answer under `key`.
    Repeat { key: String, request_state: Option<String> },
    /// Before that, the call stays open in the process that made it.
    Parked { ticket: String },
}

pub struct Reply {
    pub asked: Asked,
    /// `{action, content}`
    pub response: Value,
}

impl Reply {
    /// The payload is the form's content. A page that knows MCP may send MCP's own `{action, content}` instead.
    pub fn new(asked: Asked, answer: &Answer) -> Self {
        let payload = &answer.payload;
        let fields = &asked.question["requestedSchema"]["properties"];
        let unless_a_field = |name: &str| if fields.get(name).is_some() { &Value::Null } else { &payload[name] };
        let (action, content) = match unless_a_field("action").as_str() {
            _ if answer.cancelled => ("cancel", &Value::Null),
            Some(action @ ("accept" | "decline" | "cancel")) => (action, &payload["content"]),
            _ if *payload == false || *unless_a_field("approved") == false => ("decline", &Value::Null),
            _ => ("accept", payload),
        };
        let mut response = json!({"action": action});
        if action == "accept" && asked.question["mode"] != "url" {
            response["content"] = if content.is_object() { content.clone() } else { json!({}) };
        }
        Self { asked, response }
    }

    /// Whether a call that was begun afresh asks the same again.
    pub(super) fn answers(&self, question: &Value) -> bool {
        ["message", "requestedSchema", "url"].iter().all(|member| self.asked.question[member] == question[member])
    }
}

pub fn interrupt(call_id: &str, target: (String, String), asked: Asked) -> Interrupt {
    let question = &asked.question;
    let mut message = question["message"].as_str().unwrap_or_default().to_owned();
    let mut value = json!({"message": message, "server": target.0});
    // A page may well make a link of it.
    let web_address = question["url"].as_str().filter(|url| url.starts_with("https://") || url.starts_with("http://"));
    if let Some(url) = web_address {
        message = format!("{message}\n{url}");
        value["url"] = url.into();
    }
    let response_schema = question.get("requestedSchema").cloned();
    if let Some(schema) = &response_schema {
        value["requestedSchema"] = schema.clone();
    }
    let expires_at = match asked.way_back {
        WayBack::Repeat { .. } => None,
        WayBack::Parked { .. } => Some(humantime::format_rfc3339_seconds(SystemTime::now() + PARKING_TIME).to_string()),
    };
    Interrupt {
        message: Some(message),
        value: Some(value),
        response_schema,
        expires_at,
        ..HeldCall { call_id: call_id.to_owned(), target: Some(target), asked: Some(asked) }.into_interrupt()
    }
}
