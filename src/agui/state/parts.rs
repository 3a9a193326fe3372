//! Takes JSON text apart one level at a time, without parsing the levels below.

use std::fmt;

use indexmap::IndexMap;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

/// Comparing two texts part by part stops at this depth, and at a container with this many parts. That bounds how
/// often a byte is read and how long a list of parts gets.
pub(super) const MAX_DEPTH: usize = 32;
pub(super) const MAX_PARTS: usize = 200_000;

/// An object's members, in order. Of two with the same key the last counts.
#[derive(Default)]
pub struct Members<'a>(pub IndexMap<String, &'a RawValue>);

impl Serialize for Members<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(&self.0)
    }
}

/// `None` unless `json` is an object with at most `most` members.
pub(super) fn members(json: &RawValue, most: usize) -> Option<Members<'_>> {
    json.deserialize_map(UpTo(most)).ok().map(Members)
}

/// `None` unless `json` is an array with at most [`MAX_PARTS`] elements.
pub(super) fn elements(json: &RawValue) -> Option<Vec<&RawValue>> {
    json.deserialize_seq(Elements).ok()
}

pub(super) fn to_text(value: &(impl Serialize + ?Sized)) -> Box<RawValue> {
    // Our types have only string keys, so this cannot fail.
    serde_json::value::to_raw_value(value).unwrap_or_default()
}

struct UpTo(usize);

impl<'a> Visitor<'a> for UpTo {
    type Value = IndexMap<String, &'a RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut members = IndexMap::new();
        while let Some((key, member)) = object.next_entry()? {
            members.insert(key, member);
            if members.len() > self.0 {
                return Err(A::Error::custom("too many members"));
            }
        }
        Ok(members)
    }
}

struct Elements;

impl<'a> Visitor<'a> for Elements {
    type Value = Vec<&'a RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let mut elements = Vec::new();
        while let Some(element) = array.next_element()? {
            elements.push(element);
            if elements.len() > MAX_PARTS {
                return Err(A::Error::custom("too many elements"));
            }
        }
        Ok(elements)
    }
}
