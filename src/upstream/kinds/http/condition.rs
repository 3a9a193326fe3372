//! The `match` and `after` of a rule.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::selector::{Found, Selector, Slot};
use super::template::as_text;
use crate::toml_reader::Section;

/// Holds if every pointer has one of its expected values.
#[derive(Default)]
pub struct Condition(Vec<(Slot, Vec<Expected>)>);

enum Expected {
    /// Compared as text, so `"200"` and `200` are alike.
    Scalar(String),
    OfType(JsonType),
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum JsonType {
    String,
    Number,
    Boolean,
    Object,
    Array,
    Null,
}

impl Condition {
    pub fn read(section: &mut Section<'_>, key: &str, selector: &mut Selector) -> Self {
        let mut read = |pointer: &str, value: &Value| {
            let choices = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            Ok::<_, String>((selector.add(pointer)?, choices.iter().map(Expected::read).collect::<Result<_, _>>()?))
        };
        let table = section.get::<Map<String, Value>>(key).unwrap_or_default();
        let tests = table.iter().filter_map(|(pointer, value)| {
            read(pointer, value).map_err(|problem| section.problem(key, format_args!("{pointer:?} {problem}"))).ok()
        });
        Self(tests.collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn holds(&self, found: Found<'_>) -> bool {
        self.0.iter().all(|(slot, choices)| {
            choices.iter().any(|expected| match expected {
                Expected::Scalar(text) => found.text(*slot).is_some_and(|actual| actual == *text),
                Expected::OfType(expected) => type_of(found.json(*slot)) == *expected,
            })
        })
    }
}

impl Expected {
    fn read(value: &Value) -> Result<Self, String> {
        if !value.is_object() && !value.is_array() {
            return Ok(Self::Scalar(as_text(value).into_owned()));
        }
        let named = value["type"].as_str().and_then(|name| Section::word(name).ok());
        let types = "string, number, boolean, object, array or null";
        named
            .map(Self::OfType)
            .ok_or_else(|| format!("takes a value, a list of them, or {{ type = ... }} with {types}"))
    }
}

fn type_of(json: Option<&str>) -> JsonType {
    match json.map(str::as_bytes) {
        None => JsonType::Null,
        Some([b'{', ..]) => JsonType::Object,
        Some([b'[', ..]) => JsonType::Array,
        Some(b"true" | b"false") => JsonType::Boolean,
        Some([b'-' | b'0'..=b'9', ..]) => JsonType::Number,
        Some(_) => JsonType::String,
    }
}
