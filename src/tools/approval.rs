//! The interrupts that the gateway raises for a call, and approval as one kind of them.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::elicitation::Asked;
use crate::agui::{Answer, Interrupt, ToolCall, mint_id};

/// Kept with the interrupt, so that any replica can take up the call.
#[derive(Serialize, Deserialize)]
pub struct HeldCall {
    pub call_id: String,
    /// An MCP tool's server and own name. The name that it is offered under can pass to another tool.
    pub target: Option<(String, String)>,
    /// Present if the tool has begun, and asks the user something.
    pub asked: Option<Asked>,
}

impl HeldCall {
    pub fn of(answer: &Answer) -> Option<Self> {
        Self::deserialize(answer.interrupt.memo.as_ref()?).ok()
    }

    pub(super) fn into_interrupt(self) -> Interrupt {
        Interrupt {
            id: mint_id(),
            tool_call_id: Some(self.call_id.clone()),
            by_gateway: true,
            memo: Some(json!(self)),
            ..Interrupt::default()
        }
    }
}

pub fn interrupt(call: &ToolCall, arguments: Map<String, Value>, target: Option<(String, String)>) -> Interrupt {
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
        ..HeldCall { call_id: call.id.clone(), target, asked: None }.into_interrupt()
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
