//! A number that has only been through JavaScript has not been edited.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::State;
use super::parts::{MAX_DEPTH, MAX_PARTS, Members, elements, members, to_text};

impl State {
    /// This copy with the numbers of `original` that JavaScript has changed, such as `1.0` to `1` or a 64-bit id to the
    /// nearest double. Whatever still differs afterwards is an edit.
    pub fn with_numbers_of(&self, original: &Self) -> Self {
        match restore(self.raw(), original.raw(), 0) {
            Cow::Borrowed(same) if std::ptr::eq(same, self.raw()) => self.clone(),
            restored => restored.into_owned().into(),
        }
    }
}

fn restore<'a>(copy: &'a RawValue, original: &'a RawValue, depth: usize) -> Cow<'a, RawValue> {
    if copy.get() == original.get() || depth == MAX_DEPTH {
        return Cow::Borrowed(copy);
    }
    if let (Ok(copied), Ok(meant)) = (copy.get().parse::<f64>(), original.get().parse::<f64>()) {
        return Cow::Borrowed(if copied == meant { original } else { copy });
    }
    let restore_part = |copy: &'a RawValue, original: Option<&&'a RawValue>| match original {
        Some(original) => restore(copy, original, depth + 1),
        None => Cow::Borrowed(copy),
    };
    if let (Some(Members(copies)), Some(Members(originals))) = (members(copy, MAX_PARTS), members(original, MAX_PARTS))
    {
        let restored: Vec<_> = copies.iter().map(|(key, copy)| restore_part(copy, originals.get(key))).collect();
        let restored: IndexMap<_, _> = copies.into_keys().zip(restored.iter().map(AsRef::as_ref)).collect();
        return Cow::Owned(to_text(&Members(restored)));
    }
    if let (Some(copies), Some(originals)) = (elements(copy), elements(original)) {
        let restored = copies.iter().enumerate().map(|(at, copy)| restore_part(copy, originals.get(at)));
        return Cow::Owned(to_text(&restored.collect::<Vec<_>>()));
    }
    Cow::Borrowed(copy)
}
