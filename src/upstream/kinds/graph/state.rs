//! A graph's state on its way in and out, without the keys that belong to the runtime.

use serde_json::{Map, Value, json};

use super::Members;
use crate::agui::State;
use crate::agui::json::undo_javascript;

/// The keys of the client's state that the graph holds another value for.
pub fn changed_keys(
    state: Option<&State>,
    held: &Map<String, Value>,
    is_private: fn(&str) -> bool,
) -> Map<String, Value> {
    let mut changed = Map::new();
    let members = state.and_then(State::members).unwrap_or_default();
    for (key, text) in members.0.iter().filter(|(key, _)| !is_private(key)) {
        let Ok(mut value) = serde_json::from_str(text.get()) else { continue };
        if let Some(held) = held.get(key) {
            undo_javascript(&mut value, held);
        }
        if held.get(key) != Some(&value) {
            changed.insert(key.clone(), value);
        }
    }
    changed
}

pub fn empty_like(value: &Value) -> Value {
    match value {
        Value::Null => Value::Null,
        Value::Bool(_) => json!(false),
        Value::Number(_) => json!(0),
        Value::String(_) => json!(""),
        Value::Array(_) => json!([]),
        Value::Object(_) => json!({}),
    }
}

pub fn is_empty(value: &Value) -> bool {
    *value == empty_like(value) || value.as_f64() == Some(0.0)
}

/// Runtimes repeat their whole state many times in a run. This parses it only when its text has changed.
#[derive(Default)]
pub struct StateWatch {
    last: Option<Vec<(String, String)>>,
}

impl StateWatch {
    pub fn changed(&mut self, state: &Members<'_>, is_private: impl Fn(&str) -> bool) -> Option<Map<String, Value>> {
        let public = || state.iter().filter(|(key, _)| !is_private(key)).map(|(key, raw)| (key, raw.get()));
        if self.last.as_ref().is_some_and(|last| public().eq(last.iter().map(|(key, text)| (&**key, &**text)))) {
            return None;
        }
        self.last = Some(public().map(|(key, text)| (key.to_owned(), text.to_owned())).collect());
        Some(state.to_map(|key| !is_private(key)))
    }
}
