//! Shared state: what a client may see of it, and the smallest event that brings a client's copy up to date.

use std::borrow::Cow;
use std::slice;

use json_patch::jsonptr::Pointer;
use json_patch::{Patch, PatchOperation};
use serde_json::Value;

use super::event::Event;
use super::json;

/// `state` without the top-level keys that the operator hides.
pub fn visible_state<'s>(state: &'s Value, hidden: &[String]) -> Cow<'s, Value> {
    match state {
        Value::Object(members) if hidden.iter().any(|key| members.contains_key(key)) => {
            let shown = members.iter().filter(|(key, _)| !hidden.contains(key));
            Cow::Owned(shown.map(|(key, value)| (key.clone(), value.clone())).collect())
        }
        _ => Cow::Borrowed(state),
    }
}

/// The smaller of `delta` and a snapshot of its result.
pub(super) fn smaller_event<'a>(delta: &'a Patch, snapshot: &'a Value) -> Event<'a> {
    let delta_size = json::size_within(delta, usize::MAX).unwrap_or(usize::MAX);
    // Clients do not agree on what an operation on the root does.
    if delta.iter().any(|operation| operation.path().is_root()) || json::size_within(snapshot, delta_size).is_some() {
        Event::StateSnapshot { snapshot }
    } else {
        Event::StateDelta { delta }
    }
}

/// Whether `patch` reads or writes a hidden key, or the root, which holds them all.
pub(super) fn touches_hidden(patch: &Patch, hidden: &[String]) -> bool {
    let is_hidden = |path: &Pointer| path.first().is_none_or(|key| hidden.iter().any(|name| *name == key.decoded()));
    patch.iter().any(|operation| is_hidden(operation.path()) || source(operation).is_some_and(is_hidden))
}

/// Applies all of `patch` or none of it, and says which. A patch may not build a value without bound.
/// `copied` counts the bytes that all of a run's patches have copied, which the size of its output does not show.
pub(super) fn apply_patch(target: &mut Value, patch: &Patch, copied: &mut usize) -> bool {
    const MAX_DEPTH: usize = 128;
    const MAX_COPIED_BYTES: usize = 16 << 20;
    if patch.iter().any(|operation| operation.path().count() > MAX_DEPTH) {
        return false;
    }
    if patch.iter().all(|operation| source(operation).is_none()) {
        return json_patch::patch(target, patch).is_ok();
    }
    // Each `copy` can double the value and each `move` deepen it, so these are weighed one at a time.
    let mut draft = target.clone();
    let mut moved_before = 0;
    for operation in patch.iter() {
        if let Some(moved) = source(operation).and_then(|from| draft.pointer(from.as_str())) {
            let spent = if matches!(operation, PatchOperation::Copy(_)) { &mut *copied } else { &mut moved_before };
            match json::size_within(moved, MAX_COPIED_BYTES - *spent) {
                Some(size) if !json::deeper_than(moved, MAX_DEPTH) => *spent += size,
                _ => return false,
            }
        }
        if json_patch::patch(&mut draft, slice::from_ref(operation)).is_err() {
            return false;
        }
    }
    *target = draft;
    true
}

fn source(operation: &PatchOperation) -> Option<&Pointer> {
    match operation {
        PatchOperation::Move(operation) => Some(&operation.from),
        PatchOperation::Copy(operation) => Some(&operation.from),
        _ => None,
    }
}
