//! What a request's `state` does to the stored one.

use serde_json::Value;

use super::HistorySource;

/// The client's keys are laid over the stored ones, or on a branching thread replace all that it can see.
/// A state that is not an object can only replace or be replaced.
pub fn merge_state(
    stored: Option<Value>,
    clients: Option<&Value>,
    history: HistorySource,
    hidden_keys: &[String],
) -> Option<Value> {
    match (stored, clients) {
        (Some(Value::Object(mut members)), Some(Value::Object(changes))) => {
            if history == HistorySource::Branch {
                members.retain(|key, _| changes.contains_key(key) || hidden_keys.contains(key));
            }
            members.extend(changes.clone());
            Some(Value::Object(members))
        }
        (stored, clients) => clients.cloned().or(stored),
    }
}
