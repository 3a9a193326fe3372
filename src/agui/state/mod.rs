//! Shared state. It is carried as text, and a part of it is parsed only when an upstream changes that part.

mod delta;
mod merge;
mod numbers;
mod outline;
mod parts;
mod patch;
mod run_state;
mod split;
#[cfg(test)]
mod tests;
mod undo;

use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::de::IgnoredAny;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use self::delta::Delta;
pub use self::outline::Outline;
use self::parts::{Members, members, to_text};
pub use self::patch::{PatchTally, apply_patch};
pub use self::run_state::{RunState, StateChange};
pub use self::undo::Undo;
use super::json::{Shape, compact};

/// Any JSON value, on one line. Clones share the text.
#[derive(Clone, Debug)]
pub struct State(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    json: Box<RawValue>,
    shape: OnceLock<Shape>,
}

impl State {
    pub fn of(value: &impl Serialize) -> Self {
        to_text(value).into()
    }

    /// `None` unless `text` is JSON. It must have no line breaks.
    pub fn from_text(text: String) -> Option<Self> {
        RawValue::from_string(text).ok().map(Self::from)
    }

    /// The same for any JSON, whose white space is taken out.
    pub(super) fn from_sent(json: &[u8]) -> Option<Self> {
        let shape = Shape::of(json);
        if shape.has_white_space {
            // Without it, `1 2` would pass for a number.
            serde_json::from_slice::<IgnoredAny>(json).ok()?;
        }
        let text = if shape.has_white_space { compact(json) } else { json.to_vec() };
        let json = RawValue::from_string(String::from_utf8(text).ok()?).ok()?;
        Some(Self(Arc::new(Shared { json, shape: shape.into() })))
    }

    pub fn text(&self) -> &str {
        self.raw().get()
    }

    fn raw(&self) -> &RawValue {
        &self.0.json
    }

    pub fn shape(&self) -> Shape {
        *self.0.shape.get_or_init(|| Shape::of(self.text().as_bytes()))
    }

    pub fn is_object(&self) -> bool {
        self.text().starts_with('{')
    }

    pub fn is_empty_object(&self) -> bool {
        self.text() == "{}"
    }

    /// `None` unless it is an object.
    pub fn members(&self) -> Option<Members<'_>> {
        members(self.raw(), usize::MAX)
    }

    /// Builds a tree, which can take many times the room of the text. What a tree cannot hold reads as `null`.
    pub fn to_value(&self) -> Value {
        serde_json::from_str(self.text()).unwrap_or_default()
    }

    /// What a client may see: the state without the top-level keys that the operator hides.
    pub fn without(&self, hidden: &[String]) -> Self {
        if hidden.is_empty() {
            return self.clone();
        }
        let Some(mut members) = self.members() else { return self.clone() };
        members.0.retain(|key, _| !hidden.contains(key));
        Self::of(&members)
    }

    /// Whether the two say the same, however they order their keys and spell their strings.
    pub fn says_the_same(&self, other: &Self) -> bool {
        Delta::between(self, other, 0).is_empty()
    }
}

/// It must have no line breaks.
impl From<Box<RawValue>> for State {
    fn from(json: Box<RawValue>) -> Self {
        Self(Arc::new(Shared { json, shape: OnceLock::new() }))
    }
}

/// By text. See [`State::says_the_same`].
impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.text() == other.text()
    }
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.raw().serialize(serializer)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}
