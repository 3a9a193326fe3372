//! Arguments that a server of revision 2026-07-28 wants in headers too, so that its proxies can route by them.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value};

const KEYWORD: &str = "x-mcp-header";

/// Each header, and the way to its argument.
#[derive(Default)]
pub(super) struct Mirrored(Vec<(HeaderName, Vec<String>)>);

impl Mirrored {
    /// `None` if the schema breaks the rules for them, which makes its tool unusable.
    pub(super) fn of(schema: &Value) -> Option<Self> {
        let mut found = Self::default();
        found.collect(schema, &mut Vec::new())?;
        (found.0.len() == mentions(schema)).then_some(found)
    }

    fn collect(&mut self, schema: &Value, path: &mut Vec<String>) -> Option<()> {
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            path.push(name.clone());
            if let Some(header) = property[KEYWORD].as_str() {
                let is_simple = matches!(property["type"].as_str(), Some("string" | "integer" | "boolean"));
                let is_fit = is_simple && !header.is_empty();
                let header = HeaderName::try_from(format!("mcp-param-{header}")).ok().filter(|_| is_fit)?;
                if self.0.iter().any(|(known, _)| *known == header) {
                    return None;
                }
                self.0.push((header, path.clone()));
            }
            self.collect(property, path)?;
            path.pop();
        }
        Some(())
    }

    pub(super) fn headers(&self, arguments: &Map<String, Value>) -> HeaderMap {
        let header = |(name, path): &(HeaderName, Vec<String>)| {
            let (first, rest) = path.split_first()?;
            match rest.iter().fold(arguments.get(first)?, |value, key| &value[key]) {
                Value::String(text) => Some((name.clone(), header_value(text))),
                simple @ (Value::Bool(_) | Value::Number(_)) => Some((name.clone(), header_value(&simple.to_string()))),
                _ => None,
            }
        };
        self.0.iter().filter_map(header).collect()
    }
}

fn mentions(schema: &Value) -> usize {
    match schema {
        Value::Object(members) => {
            usize::from(schema[KEYWORD].is_string()) + members.values().map(mentions).sum::<usize>()
        }
        Value::Array(items) => items.iter().map(mentions).sum(),
        _ => 0,
    }
}

pub(super) fn header_value(text: &str) -> HeaderValue {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && !(text.starts_with("=?base64?") && text.ends_with("?="));
    let text = if is_plain { text.to_owned() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) };
    HeaderValue::try_from(text).unwrap_or(HeaderValue::from_static(""))
}
