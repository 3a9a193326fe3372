//! Every key of the configuration, from `keys.toml`. The JSON Schema and `docs/keys.md` are made from that list, and a
//! test holds it to what the reader really asks for.

#[cfg(test)]
mod tests;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::toml_reader::SUFFIXES;

/// By name, in the order of the page.
type Groups = IndexMap<String, Group>;

/// Keys that are documented together.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    name: String,
    heading: String,
    #[serde(default)]
    about: String,
    /// Other groups whose keys can stand in the same table.
    #[serde(default)]
    with: Vec<String>,
    keys: Vec<Key>,
}

#[derive(Deserialize)]
struct Key {
    name: String,
    /// See [`type_of`].
    kind: String,
    default: String,
    meaning: String,
}

fn groups() -> anyhow::Result<Groups> {
    let file: IndexMap<String, Vec<Group>> = toml::from_str(include_str!("keys.toml"))?;
    Ok(file.into_values().flatten().map(|group| (group.name.clone(), group)).collect())
}

pub fn schema() -> anyhow::Result<Value> {
    let groups = groups()?;
    let is_a_table = |name: &&String| {
        groups.values().flat_map(|group| &group.keys).any(|key| key.kind.ends_with(&format!(":{name}")))
    };
    let definitions: Map<_, _> =
        groups.keys().filter(is_a_table).map(|name| (name.clone(), table(&groups, name))).collect();
    let mut schema = json!({"$schema": "http://json-schema.org/draft-07/schema#"});
    json_patch::merge(&mut schema, &table(&groups, "file"));
    schema["definitions"] = definitions.into();
    Ok(schema)
}

fn table(groups: &Groups, name: &str) -> Value {
    let Some(group) = groups.get(name) else { return Value::Null };
    let others = group.with.iter().filter_map(|name| groups.get(name));
    let mut properties = Map::new();
    for Key { name, kind, default, meaning } in group.keys.iter().chain(others.flat_map(|group| &group.keys)) {
        let (mut schema, is_text) = type_of(kind);
        let description = if default.is_empty() { meaning.clone() } else { format!("{meaning} Default: {default}.") };
        schema["description"] = description.as_str().into();
        // Two kinds of agent may use one name.
        if let Some(earlier) = properties.get(name) {
            schema = json!({"anyOf": [earlier, schema]});
        }
        if kind != "secret" {
            properties.insert(name.clone(), schema);
        }
        for (suffix, place) in SUFFIXES.into_iter().zip(["An environment variable", "A file"]).filter(|_| is_text) {
            let description = format!("{place} that holds `{name}`. {description}");
            properties.insert(format!("{name}{suffix}"), json!({"type": "string", "description": description}));
        }
    }
    let title = group.heading.replace('`', "");
    json!({"title": title, "description": group.about, "type": "object", "properties": properties, "additionalProperties": false})
}

/// The schema of a kind of value, and whether it is text, which a variable or a file can hold.
fn type_of(kind: &str) -> (Value, bool) {
    let (form, detail) = kind.split_once(':').unwrap_or((kind, ""));
    let (text, table) = (json!({"type": "string"}), json!({"$ref": format!("#/definitions/{detail}")}));
    let word = if detail.is_empty() { text.clone() } else { json!({"enum": Vec::from_iter(detail.split('|'))}) };
    let list_of = |item: &Value| json!({"type": "array", "items": item});
    let map_of = |value: &Value| json!({"type": "object", "additionalProperties": value});
    match form {
        "text" | "duration" | "secret" => (word, true),
        "texts" => (json!({"anyOf": [word, list_of(&word)]}), true),
        "size" => (json!({"type": ["string", "integer"]}), true),
        "table" => (json!({"anyOf": [table]}), false),
        "tables" => (list_of(&table), false),
        "table or tables" => (json!({"anyOf": [table, list_of(&table)]}), false),
        "table or boolean" => (json!({"anyOf": [table, {"type": "boolean"}]}), false),
        "named tables" => (map_of(&table), false),
        "named texts" => (map_of(&if detail.is_empty() { text } else { json!({"anyOf": [text, table]}) }), false),
        "any" => (json!({}), false),
        _ => (json!({"type": form}), false),
    }
}
