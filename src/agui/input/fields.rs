//! Takes typed members out of a JSON object, and names the field when one is wrong.

use std::fmt;

use serde_json::{Map, Value};

/// A request that cannot run, with the field that is at fault.
#[derive(Debug, PartialEq)]
pub struct InvalidInput {
    /// A path such as `messages[2].content`; empty for the body as a whole.
    pub field: String,
    pub problem: String,
}

impl InvalidInput {
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }

    /// The same fault, seen from the value that holds this one as `parent`.
    pub(super) fn within(mut self, parent: &str) -> Self {
        let separator = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        self.field = format!("{parent}{separator}{}", self.field);
        self
    }
}

impl fmt::Display for InvalidInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", if self.field.is_empty() { "the body" } else { &self.field }, self.problem)
    }
}

pub(super) type Parsed<T> = Result<T, InvalidInput>;

pub(super) struct Fields(Map<String, Value>);

impl Fields {
    pub(super) fn of(value: Value) -> Parsed<Self> {
        match value {
            Value::Object(members) => Ok(Self(members)),
            _ => Err(InvalidInput::new("", "must be a JSON object")),
        }
    }

    /// `null` counts as absent.
    pub(super) fn take(&mut self, name: &str) -> Option<Value> {
        // Most objects have a few members, which are quicker to go through than to hash.
        let (_, value) = self.0.iter_mut().find(|(key, _)| *key == name)?;
        Some(value.take()).filter(|value| !value.is_null())
    }

    pub(super) fn nested<T>(&mut self, name: &str, parse: impl FnOnce(Value) -> Parsed<T>) -> Parsed<Option<T>> {
        self.take(name).map(parse).transpose().map_err(|fault| fault.within(name))
    }

    pub(super) fn text(&mut self, name: &str) -> Parsed<Option<String>> {
        self.nested(name, |value| match value {
            Value::String(text) => Ok(text),
            _ => Err(InvalidInput::new("", "must be a string")),
        })
    }

    pub(super) fn required_text(&mut self, name: &str) -> Parsed<String> {
        required(name, self.text(name)?)
    }

    /// One of a fixed set of words, in any letter case.
    pub(super) fn keyword(&mut self, name: &str) -> Parsed<String> {
        Ok(self.required_text(name)?.trim().to_ascii_lowercase())
    }

    /// An empty id counts as absent.
    pub(super) fn id(&mut self, name: &str, max_length: usize) -> Parsed<Option<String>> {
        match self.text(name)? {
            Some(id) if id.chars().count() > max_length => {
                Err(InvalidInput::new(name, format!("is longer than {max_length} characters")))
            }
            id => Ok(id.filter(|id| !id.trim().is_empty())),
        }
    }

    pub(super) fn list<T>(
        &mut self,
        name: &str,
        max: usize,
        parse: impl FnMut(Value) -> Parsed<T>,
    ) -> Parsed<Option<Vec<T>>> {
        self.nested(name, |value| list(value, max, parse))
    }

    /// The members that nobody took.
    pub(super) fn rest(self) -> Map<String, Value> {
        let kept = |(name, value): &(String, Value)| !value.is_null() && (name != "metadata" || value.is_object());
        self.0.into_iter().filter(kept).collect()
    }
}

pub(super) fn required<T>(name: &str, value: Option<T>) -> Parsed<T> {
    value.ok_or_else(|| InvalidInput::new(name, "is required"))
}

pub(super) fn list<T>(value: Value, max: usize, mut parse: impl FnMut(Value) -> Parsed<T>) -> Parsed<Vec<T>> {
    let Value::Array(items) = value else { return Err(InvalidInput::new("", "must be an array")) };
    if items.len() > max {
        return Err(InvalidInput::new("", format!("has {} entries; the limit is {max}", items.len())));
    }
    let parse_at = |(at, item)| parse(item).map_err(|fault| fault.within(&format!("[{at}]")));
    items.into_iter().enumerate().map(parse_at).collect()
}
