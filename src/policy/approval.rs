//! The interrupt with which the gateway asks whether a call may run, and what the answer means.

use serde_json::{Map, Value, json};

use crate::agui::{Answer, Interrupt, ToolCall};

pub fn interrupt(call: &ToolCall, arguments: Map<String, Value>) -> Interrupt {
    let name = &call.function.name;
    let message = format!("Allow the agent to use {name}?");
    let properties = json!({
        "approved": {"type": "boolean"},
        "editedArgs": {"type": "object", "description": "Arguments to use instead."},
    });
    Interrupt {
        reason: Some("tool_call".to_owned()),
        value: Some(json!({"message": message, "toolCallId": call.id, "toolName": name, "args": arguments})),
        message: Some(message),
        response_schema: Some(json!({"type": "object", "properties": properties, "required": ["approved"]})),
        ..Interrupt::of_gateway(Some(&call.id))
    }
}

pub enum Decision {
    Approved,
    Edited(Map<String, Value>),
    Declined,
}

impl Decision {
    /// Only a plain yes is one. An edit that cannot be used must not let the original run.
    pub fn of(answer: &Answer) -> Self {
        match (&answer.payload["approved"], &answer.payload["editedArgs"]) {
            (Value::Bool(true), Value::Null) => Self::Approved,
            (Value::Bool(true), Value::Object(edited)) => Self::Edited(edited.clone()),
            _ => Self::Declined,
        }
    }
}
