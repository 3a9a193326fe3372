//! A tool's JSON Schema. It is encoded once, and its copies share that text, which goes into requests as it is.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

#[derive(Clone, Debug)]
pub struct Schema {
    json: Arc<RawValue>,
    is_plain_object: bool,
}

impl Schema {
    /// Whether its root has the type `object`, and is no union or reference. Every provider takes such a root.
    pub fn is_plain_object(&self) -> bool {
        self.is_plain_object
    }

    pub fn size(&self) -> usize {
        self.json.get().len()
    }

    pub fn to_value(&self) -> Value {
        serde_json::from_str(self.json.get()).unwrap_or_default()
    }
}

impl From<&Value> for Schema {
    fn from(schema: &Value) -> Self {
        let is_composed = ["anyOf", "oneOf", "allOf", "$ref"].iter().any(|keyword| schema.get(keyword).is_some());
        let json = to_raw_value(schema).unwrap_or_default().into();
        Self { json, is_plain_object: schema["type"] == "object" && !is_composed }
    }
}

impl From<Value> for Schema {
    fn from(schema: Value) -> Self {
        Self::from(&schema)
    }
}

impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.json, &other.json) || self.json.get() == other.json.get()
    }
}

impl Serialize for Schema {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Schema {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(Self::from)
    }
}
