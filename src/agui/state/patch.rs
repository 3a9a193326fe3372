//! Applies an upstream's JSON Patch at a cost in proportion to the values that it names, and within bounds.

use std::slice;

use json_patch::jsonptr::{Pointer, PointerBuf};
use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation, ReplaceOperation};
use serde_json::Value;

use crate::agui::json;

const MAX_DEPTH: usize = 128;
const MAX_COPIED_BYTES: usize = 16 << 20;
/// As a tree. A copy is made before the run can reserve room for it.
const MAX_COPY_WEIGHT: usize = 32 << 20;

/// What a run's patches have built, which the size of its output does not show.
#[derive(Clone, Copy, Default)]
pub struct PatchTally {
    copied_bytes: usize,
    /// The weight of the trees that they apply to.
    pub weight: usize,
}

/// Applies all of `patch` or none of it, and says which.
pub fn apply_patch(target: &mut Value, patch: &Patch, tally: &mut PatchTally) -> bool {
    let weight_before = tally.weight;
    let mut undo = Vec::new();
    let mut copied_weight = 0;
    for (at, operation) in patch.iter().enumerate() {
        // The library undoes an operation that fails, so the last needs no record.
        let undo_record = (at + 1 < patch.len()).then_some(&mut undo);
        let applied =
            weigh(target, operation, tally, &mut copied_weight).and_then(|()| apply(target, operation, undo_record));
        if applied.is_none() {
            undo.reverse();
            json_patch::patch(target, &undo).ok();
            tally.weight = weight_before;
            return false;
        }
    }
    true
}

/// `None` if the operation is refused: each `copy` can double a value, and each `move` deepen it.
fn weigh(target: &Value, operation: &PatchOperation, tally: &mut PatchTally, copied_weight: &mut usize) -> Option<()> {
    let depth = operation.path().count();
    if depth > MAX_DEPTH {
        return None;
    }
    if let Some(from) = source(operation)
        && depth > from.count()
        && json::deeper_than(target.pointer(from.as_str())?, MAX_DEPTH)
    {
        return None;
    }
    let added = match operation {
        PatchOperation::Add(AddOperation { value, .. }) | PatchOperation::Replace(ReplaceOperation { value, .. }) => {
            json::weight(value)
        }
        PatchOperation::Copy(copy) => {
            let copied = target.pointer(copy.from.as_str())?;
            tally.copied_bytes += json::size_within(copied, MAX_COPIED_BYTES - tally.copied_bytes)?;
            let weight = json::weight(copied);
            *copied_weight += weight;
            if *copied_weight > MAX_COPY_WEIGHT {
                return None;
            }
            weight
        }
        PatchOperation::Remove(_) => 0,
        // What a move puts out of place stays counted, since it may hold the value that is moved.
        PatchOperation::Move(_) | PatchOperation::Test(_) => return Some(()),
    };
    tally.weight = (tally.weight + added).saturating_sub(displaced(target, operation).map_or(0, json::weight));
    Some(())
}

/// Records in `undo`, if given, the operations that take this one back when they are applied in reverse.
fn apply(target: &mut Value, operation: &PatchOperation, undo: Option<&mut Vec<PatchOperation>>) -> Option<()> {
    let Some(undo) = undo else { return json_patch::patch(target, slice::from_ref(operation)).ok() };
    if let PatchOperation::Move(moved) = operation {
        let value = target.pointer(moved.from.as_str())?.clone();
        if moved.path == moved.from {
            return Some(());
        }
        if moved.path.starts_with(&moved.from) {
            return None;
        }
        apply(target, &PatchOperation::Remove(RemoveOperation { path: moved.from.clone() }), Some(undo))?;
        return apply(target, &PatchOperation::Add(AddOperation { path: moved.path.clone(), value }), Some(undo));
    }
    let path = resolved(target, operation.path());
    let reverse = match (operation, displaced(target, operation).cloned()) {
        (PatchOperation::Test(_), _) => None,
        (PatchOperation::Remove(_), Some(value)) => Some(PatchOperation::Add(AddOperation { path, value })),
        (_, Some(value)) => Some(PatchOperation::Replace(ReplaceOperation { path, value })),
        (_, None) => Some(PatchOperation::Remove(RemoveOperation { path })),
    };
    json_patch::patch(target, slice::from_ref(operation)).ok()?;
    undo.extend(reverse);
    Some(())
}

/// The value that `operation` would take the place of. Adding to an array displaces none.
fn displaced<'t>(target: &'t Value, operation: &PatchOperation) -> Option<&'t Value> {
    let inserts = matches!(operation, PatchOperation::Add(_) | PatchOperation::Copy(_))
        && parent_array(target, operation.path()).is_some();
    if inserts || matches!(operation, PatchOperation::Test(_)) {
        None
    } else {
        target.pointer(operation.path().as_str())
    }
}

/// `path`, with the index that a final `-` stands for.
fn resolved(target: &Value, path: &Pointer) -> PointerBuf {
    match (path.split_back(), parent_array(target, path)) {
        (Some((parent, last)), Some(items)) if last.encoded() == "-" => parent.with_trailing_token(items.len()),
        _ => path.to_buf(),
    }
}

fn parent_array<'t>(target: &'t Value, path: &Pointer) -> Option<&'t Vec<Value>> {
    target.pointer(path.parent()?.as_str())?.as_array()
}

pub(super) fn source(operation: &PatchOperation) -> Option<&Pointer> {
    match operation {
        PatchOperation::Move(operation) => Some(&operation.from),
        PatchOperation::Copy(operation) => Some(&operation.from),
        _ => None,
    }
}
