//! JSON read in place, for frames of which only a small part matters.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::upstream::kinds::lenient::Text;

/// `raw` as a `T`, if it has that shape. For the parts of a frame that a graph's own code decides.
pub fn lenient<'a, T: Deserialize<'a>>(raw: &'a RawValue) -> Option<T> {
    serde_json::from_str(raw.get()).ok()
}

/// The members of an object, with their values left unparsed.
#[derive(Default)]
pub struct Members<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'a> Members<'a> {
    /// Removes a member. One that is `null`, or not a `T`, reads as absent.
    pub fn take<T: Deserialize<'a>>(&mut self, name: &str) -> Option<T> {
        lenient::<Option<T>>(self.remove(name)?)?
    }

    /// Like [`Members::take`], but a member of another type is an error.
    pub fn take_checked<T: Deserialize<'a>>(&mut self, name: &str) -> serde_json::Result<Option<T>> {
        self.remove(name).map_or(Ok(None), |raw| serde_json::from_str(raw.get()))
    }

    pub fn text(&mut self, name: &str) -> Option<Text<'a>> {
        self.take(name)
    }

    /// Of members that share a name, the last one counts, as it does in a browser.
    pub fn remove(&mut self, name: &str) -> Option<&'a RawValue> {
        self.0.extract_if(.., |(key, _)| **key == *name).last().map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &'a RawValue)> {
        self.0.iter().map(|(key, value)| (&**key, *value))
    }

    /// Parses the members whose names `keep` accepts.
    pub fn to_map(&self, keep: impl Fn(&str) -> bool) -> Map<String, Value> {
        self.iter()
            .filter(|(key, _)| keep(key))
            .filter_map(|(key, raw)| Some((key.to_owned(), lenient(raw)?)))
            .collect()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Collect;

        impl<'de> Visitor<'de> for Collect {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Members)
            }
        }

        deserializer.deserialize_map(Collect)
    }
}
