//! A2UI v0.9: cards that an agent describes as data, and that a page draws from its own catalog of components.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::{ContextEntry, Tool};

pub const RENDER_TOOL: &str = "render_a2ui";
const OPERATIONS: &str = "a2ui_operations";
const BASIC_CATALOG: &str = "https://a2ui.org/specification/v0_9/basic_catalog.json";

const GUIDE: &str = "Shows the user an interactive card (an A2UI v0.9 surface). `components` is a flat list. Each entry \
    has a unique `id`, a `component` type and that type's properties, and exactly one has the id \"root\", a layout such \
    as Column, Row or Card. Entries name one another by id, in `child` or `children`. Use only the types of the A2UI \
    component schema in the context; without one, use Column, Row, Card, Text (`text`), Image (`url`), TextField \
    (`label`, `value`) and Button (`child`, `action`). A property can be bound to `data` with {\"path\": \"/key\"}, and \
    `children` can be {\"componentId\": id, \"path\": \"/list\"} to repeat one entry over a list, inside which paths are \
    relative. A button's `action` is {\"event\": {\"name\": ..., \"context\": {...}}}, and you are told when it is used. \
    Example: [{\"id\":\"root\",\"component\":\"Card\",\"child\":\"note\"},{\"id\":\"note\",\"component\":\"Text\",\"text\":\"Hello\"}]";

pub fn render_tool() -> Tool {
    let properties = json!({
        "surfaceId": {"type": "string", "description": "A name for this card."},
        "components": {"type": "array", "items": {"type": "object"}},
        "data": {"type": "object", "description": "The values that paths refer to."},
    });
    let parameters = json!({"type": "object", "properties": properties, "required": ["surfaceId", "components"]});
    Tool {
        name: RENDER_TOOL.to_owned(),
        description: GUIDE.to_owned(),
        parameters: parameters.into(),
        extra: Map::new(),
    }
}

/// Whether this is the entry in which a page describes its components.
pub fn is_schema(entry: &ContextEntry) -> bool {
    entry.description.starts_with("A2UI Component Schema")
}

/// The catalog that the page has registered. It can draw with no other.
pub fn catalog_id(context: &[ContextEntry]) -> String {
    let entry = context.iter().find(|entry| is_schema(entry));
    let schema = entry.and_then(|entry| serde_json::from_str::<Value>(&entry.value).ok()).unwrap_or_default();
    schema["catalogId"].as_str().filter(|id| !id.is_empty()).unwrap_or(BASIC_CATALOG).to_owned()
}

/// The operations that draw a call of [`RENDER_TOOL`], or what is wrong with its arguments, in words for the model.
pub fn operations_for_call(arguments: &str, catalog_id: &str) -> Result<Vec<Value>, String> {
    let mut arguments: Map<String, Value> =
        serde_json::from_str(arguments).map_err(|_| "The arguments are not a JSON object.")?;
    let mut take = |name: &str| super::json::unquoted(arguments.shift_remove(name).unwrap_or_default());
    let (components, data) = (take("components"), take("data"));
    let surface = arguments.get("surfaceId").and_then(Value::as_str).ok_or("`surfaceId` must be a string.")?;
    check_components(components.as_array().ok_or("`components` must be a list.")?)?;

    let mut operations = vec![
        json!({"version": "v0.9", "createSurface": {"surfaceId": surface, "catalogId": catalog_id}}),
        json!({"version": "v0.9", "updateComponents": {"surfaceId": surface, "components": components}}),
    ];
    if data.is_object() {
        let update = json!({"surfaceId": surface, "path": "/", "value": data});
        operations.push(json!({"version": "v0.9", "updateDataModel": update}));
    }
    Ok(operations)
}

/// A renderer throws without a root, and never finishes on a component that contains itself.
fn check_components(components: &[Value]) -> Result<(), String> {
    let mut children_of = HashMap::new();
    for component in components {
        let (Some(id), true) = (component["id"].as_str(), component["component"].is_string()) else {
            return Err("Every component needs the strings `id` and `component`.".to_owned());
        };
        if children_of.insert(id, children(component)).is_some() {
            return Err(format!("The id {id:?} is used twice."));
        }
    }

    let (mut on_path, mut checked) = (HashSet::new(), HashSet::new());
    let mut to_visit = vec![("root", false)];
    while let Some((id, is_leaving)) = to_visit.pop() {
        if is_leaving {
            on_path.remove(id);
            checked.insert(id);
        } else if !checked.contains(id) {
            if !on_path.insert(id) {
                return Err(format!("The component {id:?} contains itself."));
            }
            let children = children_of.get(id).ok_or_else(|| format!("There is no component with the id {id:?}."))?;
            to_visit.push((id, true));
            to_visit.extend(children.iter().map(|child| (*child, false)));
        }
    }
    Ok(())
}

fn children(component: &Value) -> Vec<&str> {
    let listed = component["children"].as_array().into_iter().flatten();
    listed.chain([&component["child"], &component["children"]["componentId"]]).filter_map(Value::as_str).collect()
}

/// What any tool's result asks the page to show: an activity's content for each surface.
pub fn surfaces_in_result(text: &str) -> Vec<Map<String, Value>> {
    const GAVE_UP: &str = "a2ui_recovery_exhausted";
    if !text.contains(OPERATIONS) && !text.contains(GAVE_UP) {
        return Vec::new();
    }
    let result = super::json::unquoted(serde_json::from_str(text).unwrap_or_default());
    if result["code"] == GAVE_UP {
        let mut content = failed();
        content.extend(result.get("attempts").map(|attempts| ("attempts".to_owned(), attempts.clone())));
        return vec![content];
    }
    let mut by_surface: IndexMap<Option<&str>, Vec<Value>> = IndexMap::new();
    for operation in result[OPERATIONS].as_array().into_iter().flatten().filter_map(Value::as_object) {
        let surface = operation.values().find_map(|body| body["surfaceId"].as_str());
        by_surface.entry(surface).or_default().push(operation.clone().into());
    }
    by_surface.into_values().map(drawn).collect()
}

pub fn building() -> Map<String, Value> {
    Map::from_iter([("status".to_owned(), "building".into())])
}

pub fn retrying(problem: String) -> Map<String, Value> {
    Map::from_iter([("status".to_owned(), "retrying".into()), ("errors".to_owned(), json!([{"message": problem}]))])
}

pub fn failed() -> Map<String, Value> {
    Map::from_iter([("status".to_owned(), "failed".into()), ("error".to_owned(), "The card could not be made.".into())])
}

pub fn drawn(operations: Vec<Value>) -> Map<String, Value> {
    Map::from_iter([(OPERATIONS.to_owned(), operations.into())])
}
