//! The tools that the provider runs. Each has an item type, and fields, of its own.

use serde_json::{Map, Value};

use super::event::OutputItem;
use crate::agui::{MediaKind, Reason, Update, Violation};
use crate::upstream::kinds::model::Reply;
use crate::upstream::{Sink, UpstreamError};

/// Fails for an item that waits for the caller to act, which only a tool that the operator has configured can cause.
pub fn refuse_if_callers(item: &OutputItem<'_>) -> Result<(), UpstreamError> {
    const NEEDS_CALLER: [&str; 5] =
        ["custom_tool_call", "computer_call", "local_shell_call", "apply_patch_call", "mcp_approval_request"];
    let is_local = item.environment.as_ref().is_some_and(|environment| &*environment.kind == "local");
    if NEEDS_CALLER.contains(&&*item.kind) || is_local || &*item.execution == "client" {
        return Err(cannot_answer(&item.kind));
    }
    Ok(())
}

fn cannot_answer(kind: &str) -> UpstreamError {
    UpstreamError::new(
        Reason::Malformed,
        format_args!("the gateway cannot answer a {kind}; change that tool in extra_body"),
    )
}

#[derive(Clone, Default)]
pub struct HostedCalls {
    /// The keys of calls that have no result yet.
    unanswered: Vec<String>,
    /// Those of them that are shell commands. Only an output item shows that the provider ran one.
    shell_calls: Vec<String>,
}

impl HostedCalls {
    pub fn begin(&mut self, key: &str) {
        self.unanswered.push(key.to_owned());
    }

    /// Reports a finished call item: its arguments, and its result unless that is an item of its own.
    pub fn end(
        &mut self,
        key: &str,
        mut item: Map<String, Value>,
        reply: &mut Reply,
        out: &mut Sink<'_>,
    ) -> Result<(), Violation> {
        item.retain(|_, value| !value.is_null());
        let kind = item.shift_remove("type").unwrap_or_default();
        let image = if kind == "image_generation_call" { item.shift_remove("result") } else { None };
        let result = take_result(&mut item);
        item.retain(|field, _| !matches!(field.as_str(), "id" | "call_id" | "name"));
        let arguments = match (item.shift_remove("arguments"), item.get("action")) {
            (Some(arguments), _) => arguments,
            (None, Some(action)) if action.is_object() => action.clone(),
            (None, _) => item.into(),
        };
        out.push(Update::ToolArgs { key, delta: &as_text(arguments) })?;
        if kind == "shell_call" {
            self.shell_calls.push(key.to_owned());
            return out.push(Update::ToolCallEnd { key });
        }
        self.answer(key, result, reply, out)?;
        match image {
            Some(Value::String(base64)) => reply.show_data(MediaKind::Image, "image/png", &base64, out),
            _ => Ok(()),
        }
    }

    /// Reports an item that is the result of an earlier one.
    pub fn output(
        &mut self,
        mut item: Map<String, Value>,
        reply: &mut Reply,
        out: &mut Sink<'_>,
    ) -> Result<(), Violation> {
        let key = item.shift_remove("call_id").map(as_text).unwrap_or_default();
        if !self.unanswered.contains(&key) {
            return Ok(());
        }
        self.answer(&key, take_result(&mut item), reply, out)
    }

    fn answer(&mut self, key: &str, result: String, reply: &mut Reply, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.unanswered.retain(|call| call != key);
        self.shell_calls.retain(|call| call != key);
        reply.provider_result(key, result, &(), out)
    }

    pub fn finish(&mut self, reply: &mut Reply, out: &mut Sink<'_>) -> Result<(), UpstreamError> {
        if !self.shell_calls.is_empty() {
            return Err(cannot_answer("shell_call"));
        }
        for call in std::mem::take(&mut self.unanswered) {
            reply.give_up_provider_call(&call, out)?;
        }
        Ok(())
    }
}

fn take_result(item: &mut Map<String, Value>) -> String {
    let outcomes = ["output", "outputs", "result", "results", "error", "status"].map(|field| item.shift_remove(field));
    outcomes.into_iter().flatten().next().map(as_text).unwrap_or_default()
}

fn as_text(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}
