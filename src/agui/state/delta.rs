//! The JSON Patch that turns one text into another. Only the parts that differ are looked into.

use json_patch::jsonptr::{PointerBuf, Token};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::State;
use super::parts::{MAX_DEPTH, MAX_PARTS, elements, members};
use crate::agui::json;

/// Operations, written as they are found. It stops growing once it is over its limit.
pub(super) struct Delta {
    /// Each operation with a comma after it.
    operations: Vec<u8>,
    limit: usize,
    path: PointerBuf,
}

#[derive(Serialize)]
struct Operation<'a> {
    op: &'static str,
    path: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<&'a RawValue>,
}

impl Delta {
    pub(super) fn new() -> Self {
        Self { operations: Vec::new(), limit: usize::MAX, path: PointerBuf::new() }
    }

    pub(super) fn between(before: &State, after: &State, limit: usize) -> Self {
        let mut delta = Self { limit, ..Self::new() };
        delta.compare(before.raw(), after.raw());
        delta
    }

    pub(super) fn is_empty(&self) -> bool {
        self.operations.is_empty()
    }

    /// As JSON.
    pub(super) fn size(&self) -> usize {
        self.operations.len() + 1
    }

    pub(super) fn push(&mut self, operation: &impl Serialize) {
        json::write(&mut self.operations, operation);
        self.operations.push(b',');
    }

    /// Adds what has become of the member or element `name`.
    pub(super) fn compare_part<'t>(
        &mut self,
        name: impl Into<Token<'t>>,
        before: Option<&RawValue>,
        after: Option<&RawValue>,
    ) {
        if self.operations.len() > self.limit || before.map(RawValue::get) == after.map(RawValue::get) {
            return;
        }
        self.path.push_back(name);
        match (before, after) {
            (Some(before), Some(after)) => self.compare(before, after),
            (None, after) => self.push_here("add", after),
            (_, None) => self.push_here("remove", None),
        }
        self.path.pop_back();
    }

    pub(super) fn into_json(mut self) -> Box<RawValue> {
        self.operations.pop();
        RawValue::from_string(format!("[{}]", String::from_utf8_lossy(&self.operations))).unwrap_or_default()
    }

    fn compare(&mut self, before: &RawValue, after: &RawValue) {
        if before.get() == after.get() || are_equal_scalars(before, after) {
            return;
        }
        let is_compared = self.path.count() < MAX_DEPTH
            && (self.compare_objects(before, after).is_some() || self.compare_arrays(before, after).is_some());
        if !is_compared {
            self.push_here("replace", Some(after));
        }
    }

    fn compare_objects(&mut self, before: &RawValue, after: &RawValue) -> Option<()> {
        let (before, after) = (members(before, MAX_PARTS)?.0, members(after, MAX_PARTS)?.0);
        for (key, member) in &after {
            self.compare_part(key, before.get(key).copied(), Some(member));
        }
        for (key, member) in before.iter().filter(|(key, _)| !after.contains_key(*key)) {
            self.compare_part(key, Some(member), None);
        }
        Some(())
    }

    fn compare_arrays(&mut self, before: &RawValue, after: &RawValue) -> Option<()> {
        let (before, after) = (elements(before)?, elements(after)?);
        for at in 0..before.len().max(after.len()) {
            // Each removal moves the next element into the same place.
            self.compare_part(at.min(after.len()), before.get(at).copied(), after.get(at).copied());
        }
        Some(())
    }

    fn push_here(&mut self, op: &'static str, value: Option<&RawValue>) {
        json::write(&mut self.operations, &Operation { op, path: self.path.as_str(), value });
        self.operations.push(b',');
    }
}

/// Such as one string with and without escapes.
fn are_equal_scalars(one: &RawValue, other: &RawValue) -> bool {
    let scalar = |json: &RawValue| {
        let is_container = json.get().starts_with(['{', '[']);
        if is_container { None } else { serde_json::from_str::<Value>(json.get()).ok() }
    };
    scalar(one).is_some_and(|one| scalar(other) == Some(one))
}
