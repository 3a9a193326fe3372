//! Warnings for what of a request a runtime has no place for.

use serde_json::Value;

use crate::agui::WarningCode;
use crate::upstream::{Call, is_for_the_agent};

/// For a runtime that takes neither context nor `forwardedProps`.
pub fn warn_of_context_and_props(call: &Call<'_>) {
    if !call.context.is_empty() {
        call.warnings.add(WarningCode::ContextIgnored, None);
    }
    let mut props = call.forwarded_props.and_then(Value::as_object).into_iter().flatten();
    if props.any(|(key, value)| is_for_the_agent(key, value)) {
        call.warnings.add(WarningCode::PropsIgnored, None);
    }
}

/// The client's results for calls that the runtime does not have open.
pub fn warn_of_stray_results(call: &Call<'_>, is_open: impl Fn(&str) -> bool) {
    let is_clients = |id: &str| call.history.iter().rev().any(|stored| stored.id == id);
    for result in call.input.iter().filter(|message| message.tool_call_id.as_deref().is_some_and(|id| !is_open(id))) {
        if is_clients(&result.id) {
            call.warnings.add(WarningCode::MessageIgnored, Some(&result.id));
        }
    }
}
