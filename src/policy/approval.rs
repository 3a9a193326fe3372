//! The interrupt with which the gateway asks whether one of its own calls may run.

use serde_json::{Map, Value, json};

use crate::agui::approval::{Proposal, Terms};
use crate::agui::{Interrupt, ToolCall};

const REASON: &str = "tool_call";

pub fn interrupt(call: &ToolCall, arguments: Map<String, Value>) -> Interrupt {
    let name = &call.function.name;
    let message = format!("Allow the agent to use {name}?");
    let properties = json!({
        "approved": {"type": "boolean"},
        "editedArgs": {"type": "object", "description": "Arguments to use instead."},
    });
    Interrupt {
        reason: Some(REASON.to_owned()),
        value: Some(json!({"message": message, "toolCallId": call.id, "toolName": name, "args": arguments})),
        message: Some(message),
        response_schema: Some(json!({"type": "object", "properties": properties, "required": ["approved"]})),
        ..Interrupt::of_gateway(Some(&call.id))
    }
}

/// `None` for the gateway's other interrupts, which are a tool's questions.
pub fn terms(interrupt: &Interrupt) -> Option<Terms> {
    let asked = interrupt.value.as_ref().filter(|_| interrupt.reason.as_deref() == Some(REASON))?;
    Some(Terms::of(Proposal::new(&asked["toolName"], &asked["args"]).editable_if(true)))
}
