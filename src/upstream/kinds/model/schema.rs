//! Rewrites of tool schemas. Each allows at least the arguments that the original allows.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

const COMBINATORS: [&str; 3] = ["anyOf", "oneOf", "allOf"];
/// References may form cycles, or multiply at every level. Past these limits a part of a schema becomes a plain object.
const MAX_DEPTH: usize = 12;
const MAX_NODES: usize = 2000;

/// OpenAI and Anthropic want an object with properties at the root, where zod and pydantic may put a union or a
/// reference. The alternatives' properties are merged.
pub(super) fn with_plain_root(schema: &Value) -> Cow<'_, Value> {
    if !COMBINATORS.iter().chain(&["$ref"]).any(|keyword| schema.get(keyword).is_some()) {
        return Cow::Borrowed(schema);
    }
    let shape = Rewriter::new(schema).shape(schema, 0);
    let mut root = schema.as_object().cloned().unwrap_or_default();
    root.retain(|keyword, _| {
        !COMBINATORS.contains(&keyword.as_str()) && keyword != "$ref" && keyword != "discriminator"
    });
    root.insert("type".into(), "object".into());
    root.insert("properties".into(), shape.properties.into());
    root.insert("required".into(), shape.required.into());
    Cow::Owned(root.into())
}

/// The schema without references, and with only the keywords that the strictest providers know.
pub(super) fn simplified(schema: &Value) -> Value {
    let mut root = Rewriter::new(schema).simplify(schema, 0);
    root.insert("type".into(), "object".into());
    root.entry("properties").or_insert_with(|| json!({}));
    root.into()
}

#[derive(Default)]
struct Shape {
    properties: Map<String, Value>,
    required: Vec<Value>,
}

impl Shape {
    fn add_properties(&mut self, properties: Map<String, Value>) {
        for (name, property) in properties {
            match self.properties.get_mut(&name) {
                None => drop(self.properties.insert(name, property)),
                Some(known) if *known == property => {}
                Some(known) => match known.get_mut("anyOf").and_then(Value::as_array_mut) {
                    Some(alternatives) if alternatives.contains(&property) => {}
                    Some(alternatives) => alternatives.push(property),
                    None => *known = json!({"anyOf": [known.take(), property]}),
                },
            }
        }
    }

    fn require(&mut self, names: Vec<Value>) {
        for name in names {
            if !self.required.contains(&name) {
                self.required.push(name);
            }
        }
    }
}

struct Rewriter<'a> {
    root: &'a Value,
    nodes: usize,
}

impl<'a> Rewriter<'a> {
    fn new(root: &'a Value) -> Self {
        Self { root, nodes: 0 }
    }

    fn may_descend(&mut self, depth: usize) -> bool {
        self.nodes += 1;
        depth < MAX_DEPTH && self.nodes <= MAX_NODES
    }

    fn referenced(&self, schema: &Value) -> Option<&'a Value> {
        self.root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
    }

    fn shape(&mut self, schema: &Value, depth: usize) -> Shape {
        let mut shape = Shape::default();
        if !self.may_descend(depth) {
            return shape;
        }
        shape.add_properties(schema["properties"].as_object().cloned().unwrap_or_default());
        shape.require(list(&schema["required"]).to_vec());
        for part in self.referenced(schema).into_iter().chain(list(&schema["allOf"])) {
            let part = self.shape(part, depth + 1);
            shape.add_properties(part.properties);
            shape.require(part.required);
        }
        let mut required_by_all: Option<Vec<Value>> = None;
        for alternative in alternatives(schema) {
            let Shape { properties, required } = self.shape(alternative, depth + 1);
            shape.add_properties(properties);
            required_by_all.get_or_insert_with(|| required.clone()).retain(|name| required.contains(name));
        }
        shape.require(required_by_all.unwrap_or_default());
        shape
    }

    fn simplify(&mut self, schema: &Value, depth: usize) -> Map<String, Value> {
        let mut simple = Map::new();
        if !self.may_descend(depth) {
            simple.insert("type".into(), "object".into());
            return simple;
        }
        for part in self.referenced(schema).into_iter().chain(list(&schema["allOf"])) {
            simple.extend(self.simplify(part, depth + 1));
        }
        let alternatives = alternatives(schema).filter(|alternative| alternative["type"] != "null");
        match alternatives.map(|alternative| self.simplify(alternative, depth + 1)).collect::<Vec<_>>().as_slice() {
            [] => {}
            [only] => simple.extend(only.clone()),
            several => drop(simple.insert("anyOf".into(), json!(several))),
        }
        if let Some(description) = schema.get("description") {
            simple.insert("description".into(), description.clone());
        }
        if let Some(kind) = list_or_one(&schema["type"]).iter().find(|kind| **kind != "null") {
            simple.insert("type".into(), kind.clone());
        }
        let choices = list_or_one(schema.get("enum").unwrap_or(&schema["const"]));
        if !choices.is_empty() && choices.iter().all(Value::is_string) {
            simple.insert("type".into(), "string".into());
            simple.insert("enum".into(), choices.into());
        }
        self.simplify_members(schema, depth, &mut simple);
        simple
    }

    fn simplify_members(&mut self, schema: &Value, depth: usize, simple: &mut Map<String, Value>) {
        if let Some(properties) = schema["properties"].as_object() {
            let mut required = list(&schema["required"]).to_vec();
            required.retain(|name| name.as_str().is_some_and(|name| properties.contains_key(name)));
            let simplified = properties.iter().map(|(name, member)| (name.clone(), self.simplify(member, depth + 1)));
            simple.insert("properties".into(), simplified.collect());
            simple.entry("type").or_insert("object".into());
            if !required.is_empty() {
                simple.insert("required".into(), required.into());
            }
        }
        if simple.get("type").is_some_and(|kind| kind == "array") && !simple.contains_key("items") {
            simple.insert("items".into(), self.simplify(&schema["items"], depth + 1).into());
        }
    }
}

fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    list(&schema["anyOf"]).iter().chain(list(&schema["oneOf"]))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn list_or_one(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alternatives_at_the_root_become_one_object() {
        let schema = json!({
            "$defs": {"close": {"properties": {"do": {"const": "close"}, "id": {}}, "required": ["do", "id"]}},
            "oneOf": [{"properties": {"do": {"const": "open"}}, "required": ["do"]}, {"$ref": "#/$defs/close"}],
        });
        let plain = with_plain_root(&schema);
        assert_eq!(plain["properties"], json!({"do": {"anyOf": [{"const": "open"}, {"const": "close"}]}, "id": {}}));
        assert_eq!(
            [&plain["type"], &plain["required"], &plain["oneOf"]],
            [&json!("object"), &json!(["do"]), &Value::Null]
        );
    }

    #[test]
    fn a_simplified_schema_keeps_names_types_and_descriptions() {
        let schema = json!({
            "$schema": "x", "additionalProperties": false, "required": ["tags", "gone"],
            "$defs": {"size": {"enum": ["s", "l"], "title": "Size"}},
            "properties": {
                "tags": {"type": ["array", "null"]},
                "size": {"anyOf": [{"$ref": "#/$defs/size"}, {"type": "null"}], "description": "d"},
            },
        });
        let expected = json!({
            "type": "object", "required": ["tags"],
            "properties": {
                "tags": {"type": "array", "items": {}},
                "size": {"type": "string", "enum": ["s", "l"], "description": "d"},
            },
        });
        assert_eq!(simplified(&schema), expected);
    }

    #[test]
    fn references_that_multiply_for_ever_are_cut_off() {
        let members: Map<_, _> = (0..50).map(|name| (name.to_string(), json!({"$ref": "#"}))).collect();
        let schema = json!({"properties": members, "anyOf": vec![json!({"$ref": "#"}); 50]});
        assert!(simplified(&with_plain_root(&schema)).to_string().len() < 200_000);
    }
}
