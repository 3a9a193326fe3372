//! Finds the values of all of an agent's JSON Pointers in one pass over a frame, without building a tree.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::upstream::kinds::lenient::Text;

/// Stands for one pointer.
#[derive(Clone, Copy, PartialEq)]
pub struct Slot(usize);

impl Slot {
    /// The pointer `""`: the whole frame, which need not be JSON.
    pub const WHOLE: Self = Self(0);
}

/// The pointers as a tree of their segments.
#[derive(Default)]
pub struct Selector {
    root: Node,
    slots: usize,
}

#[derive(Default)]
struct Node {
    name: String,
    /// The name as a position in an array.
    index: Option<usize>,
    slot: Option<Slot>,
    children: Vec<Node>,
}

impl Selector {
    pub fn add(&mut self, pointer: &str) -> Result<Slot, String> {
        const MAX_SEGMENTS: usize = 32;
        if pointer.is_empty() {
            return Ok(Slot::WHOLE);
        }
        if !pointer.starts_with('/') {
            let guess = pointer.trim_start_matches(['$', '.']).replace(['.', '['], "/").replace(']', "");
            return Err(format!("must be a JSON Pointer, such as \"/{guess}\""));
        }
        if pointer.matches('/').count() > MAX_SEGMENTS {
            return Err(format!("may have at most {MAX_SEGMENTS} segments"));
        }
        let mut node = &mut self.root;
        for name in pointer.split('/').skip(1).map(|segment| segment.replace("~1", "/").replace("~0", "~")) {
            let at = node.children.iter().position(|child| child.name == name).unwrap_or(node.children.len());
            if at == node.children.len() {
                node.children.push(Node { index: name.parse().ok(), name, ..Node::default() });
            }
            node = &mut node.children[at];
        }
        Ok(*node.slot.get_or_insert_with(|| {
            self.slots += 1;
            Slot(self.slots)
        }))
    }

    /// `spans` is room for the result, which is used again for each frame.
    pub fn select<'a>(&self, frame: &'a str, spans: &'a mut Vec<Range<usize>>) -> Found<'a> {
        let json = frame.trim_ascii();
        spans.clear();
        spans.resize(self.slots + 1, 0..0);
        let is_broken = json.starts_with(['{', '[']) && Search { node: &self.root, json, spans }.within(json).is_err();
        if is_broken {
            spans.fill(0..0);
        }
        spans[Slot::WHOLE.0] = 0..json.len();
        Found { json, spans, is_broken }
    }
}

/// What a frame has at each pointer.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    json: &'a str,
    spans: &'a [Range<usize>],
    /// The frame opens like an object or an array, and is none.
    pub is_broken: bool,
}

impl<'a> Found<'a> {
    /// `null` counts as absent.
    #[inline]
    pub fn json(self, slot: impl Into<Option<Slot>>) -> Option<&'a str> {
        let span = self.spans.get(slot.into()?.0)?;
        self.json.get(span.clone()).filter(|json| !json.is_empty() && *json != "null")
    }

    /// The string that is there, or else the JSON itself.
    #[inline]
    pub fn text(self, slot: impl Into<Option<Slot>>) -> Option<Cow<'a, str>> {
        let json = self.json(slot)?;
        Some(string(json).unwrap_or(Cow::Borrowed(json)))
    }

    /// Whether a value is there that says something: services send `"error": ""` and the like when all is well.
    pub fn is_set(self, slot: impl Into<Option<Slot>>) -> bool {
        self.json(slot).is_some_and(|json| !matches!(json, "false" | "0" | "\"\"" | "{}" | "[]"))
    }
}

/// The text of `json`, if that is a string.
#[inline]
pub fn string(json: &str) -> Option<Cow<'_, str>> {
    let inner = json.strip_prefix('"')?.strip_suffix('"')?;
    if !inner.bytes().any(|byte| matches!(byte, b'\\' | b'"')) {
        return Some(Cow::Borrowed(inner));
    }
    serde_json::from_str::<Text<'_>>(json).ok().map(|text| text.0)
}

/// Looks for the pointers below `node` in one value of the frame `json`.
struct Search<'s> {
    node: &'s Node,
    json: &'s str,
    spans: &'s mut [Range<usize>],
}

impl<'s> Search<'s> {
    fn at<'c>(&'c mut self, node: &'c Node) -> Search<'c> {
        Search { node, json: self.json, spans: self.spans }
    }

    fn within(self, value: &str) -> serde_json::Result<()> {
        let mut reader = serde_json::Deserializer::from_str(value);
        reader.deserialize_any(self)?;
        reader.end()
    }
}

impl<'de> DeserializeSeed<'de> for Search<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        let Some(slot) = self.node.slot else { return deserializer.deserialize_any(self) };
        let value = <&RawValue>::deserialize(deserializer)?.get();
        let start = value.as_ptr().addr() - self.json.as_ptr().addr();
        self.spans[slot.0] = start..start + value.len();
        if self.node.children.is_empty() || !value.starts_with(['{', '[']) {
            return Ok(());
        }
        self.within(value).map_err(D::Error::custom)
    }
}

macro_rules! pass_over {
    ($($visit:ident($($scalar:ty)?))*) => {
        $(fn $visit<E: Error>(self $(, _: $scalar)?) -> Result<(), E> {
            Ok(())
        })*
    };
}

impl<'de> Visitor<'de> for Search<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<(), A::Error> {
        let node = self.node;
        while let Some(name) = members.next_key::<Text<'de>>()? {
            match node.children.iter().find(|child| child.name == *name) {
                Some(child) => members.next_value_seed(self.at(child))?,
                None => members.next_value::<IgnoredAny>().map(drop)?,
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        let node = self.node;
        for index in 0.. {
            let item = match node.children.iter().find(|child| child.index == Some(index)) {
                Some(child) => items.next_element_seed(self.at(child))?,
                None => items.next_element::<IgnoredAny>()?.map(drop),
            };
            if item.is_none() {
                break;
            }
        }
        Ok(())
    }

    pass_over!(visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str));
}
