//! What a run writes to the graph's state, so that it comes to hold what the thread does.

use serde_json::{Map, Value};

use super::checkpoint::Checkpoint;
use super::is_private;
use super::reducers::Reducer;
use super::schema::Schema;
use crate::upstream::Call;
use crate::upstream::kinds::graph::{self, empty_like, is_empty};

type Object = Map<String, Value>;

/// The values that are to change. A graph cannot lose a key, so one that a client has removed is cleared.
pub fn changes(call: &Call<'_>, latest: &Checkpoint, schema: &Schema) -> Object {
    if latest.is_too_large {
        return Object::new();
    }
    let state = if latest.exists() { call.client_state } else { call.state };
    let mut changed = graph::changed_keys(state, &latest.values, is_private);
    for key in call.removed_keys.iter().filter(|key| !is_private(key)) {
        let Some(held) = latest.values.get(key) else { continue };
        let has_reducer = latest.reducers.get(key).is_some_and(|reducer| *reducer != Reducer::None);
        let cleared = match schema.default_of(key) {
            Some(default) => default.clone(),
            None if has_reducer || held.is_array() || held.is_object() || is_empty(held) => empty_like(held),
            None => Value::Null,
        };
        if cleared != *held {
            changed.insert(key.clone(), cleared);
        }
    }
    changed
}

/// [`changes`] as they have to be written, given that they go through the graph's reducers.
pub fn writes(call: &Call<'_>, latest: &Checkpoint, schema: &Schema) -> Object {
    let write = |(key, wanted): (String, Value)| {
        let write = latest.reducers.get(&key).copied().unwrap_or_default().write(latest.values.get(&key), wanted);
        (key, write)
    };
    changes(call, latest, schema).into_iter().map(write).collect()
}

/// Adds `writes` to the input with which a turn first ran.
pub fn add_writes(input: &mut Object, writes: Object, latest: &Checkpoint) {
    for (key, write) in writes {
        let appends = latest.reducers.get(&key) == Some(&Reducer::Appends);
        match (input.get_mut(&key), write) {
            (Some(Value::Array(first)), Value::Array(added)) if appends => first.extend(added),
            (_, write) => drop(input.insert(key, write)),
        }
    }
}

/// Takes out of a state that the graph reports the keys that are only there because they cannot be removed.
pub fn leave_out_cleared(state: &mut Object, removed_keys: &[String], schema: &Schema) {
    state.retain(|key, value| {
        !removed_keys.contains(key) || !(is_empty(value) || schema.default_of(key) == Some(&*value))
    });
}
