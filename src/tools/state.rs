//! `write_state`: two tools with which a model changes the shared state. They have CopilotKit's names.

use json_patch::{Patch, PatchOperation};
use serde_json::{Map, Value, json};

use super::ToolResult;
use crate::agui::json::{self, Shape};
use crate::agui::{Marks, Sequencer, State, Tool, Update};
use crate::memory::Reservation;

pub(super) const SNAPSHOT_TOOL: &str = "AGUISendStateSnapshot";
pub(super) const DELTA_TOOL: &str = "AGUISendStateDelta";

pub fn is_state_tool(name: &str) -> bool {
    name == SNAPSHOT_TOOL || name == DELTA_TOOL
}

pub(super) fn tools() -> [Tool; 2] {
    let tool = |name: &str, description: &str, key: &str, schema: Value| Tool {
        name: name.to_owned(),
        description: description.to_owned(),
        parameters: json!({"type": "object", "properties": {key: schema}, "required": [key]}).into(),
        extra: Map::new(),
    };
    let operation = json!({
        "type": "object",
        "properties": {
            "op": {"type": "string", "enum": ["add", "replace", "remove"]},
            "path": {"type": "string", "description": "A JSON Pointer, such as /steps/0/done, or /steps/- to append."},
            "value": {"description": "The new value, for add and replace."},
        },
        "required": ["op", "path"],
    });
    let whole = "Replaces the whole application state, which the user's page shows.";
    let part = "Changes parts of the application state, which the user's page shows, with a JSON Patch.";
    [
        tool(SNAPSHOT_TOOL, whole, "snapshot", json!({"type": "object"})),
        tool(DELTA_TOOL, part, "delta", json!({"type": "array", "items": operation})),
    ]
}

/// Keys that the page can neither read nor write are out of the model's reach too, since a user can talk it round.
pub struct StateWriter<'a> {
    pub out: &'a mut Sequencer,
    pub hidden_keys: &'a [String],
    pub memory: &'a Reservation,
}

impl StateWriter<'_> {
    pub fn call(self, name: &str, mut arguments: Map<String, Value>) -> ToolResult {
        let mut argument = |key: &str| json::unquoted(arguments.shift_remove(key).unwrap_or_default());
        let done =
            if name == SNAPSHOT_TOOL { self.replace(argument("snapshot")) } else { self.patch(argument("delta")) };
        match done {
            Ok(()) => ToolResult::text(r#"{"success":true}"#),
            Err(problem) => ToolResult::failed(format!("{problem} The state is unchanged.")),
        }
    }

    fn replace(self, snapshot: Value) -> Result<(), &'static str> {
        let Value::Object(mut state) = snapshot else { return Err("`snapshot` must be a JSON object.") };
        state.retain(|key, _| !self.hidden_keys.contains(key));
        let stored = self.out.state().and_then(State::members);
        for (key, text) in stored.iter().flat_map(|members| &members.0) {
            if self.hidden_keys.contains(key) {
                self.reserve(Shape::of(text.get().as_bytes()).tree_size)?;
                state.insert(key.clone(), serde_json::from_str(text.get()).unwrap_or_default());
            }
        }
        self.out.push(Update::State(state.into())).map_err(|_| "The state could not be replaced.")
    }

    fn patch(self, delta: Value) -> Result<(), &'static str> {
        let patch: Patch =
            serde_json::from_value(delta).map_err(|_| "`delta` must be a list of JSON Patch operations.")?;
        for operation in patch.iter() {
            if !matches!(operation, PatchOperation::Add(_) | PatchOperation::Replace(_) | PatchOperation::Remove(_)) {
                return Err("Only add, replace and remove can be used.");
            }
            let key = operation.path().first().ok_or("A path has to name a key of the state.")?;
            if self.hidden_keys.iter().any(|hidden| *hidden == key.decoded()) {
                return Err("That key cannot be changed.");
            }
        }
        let weight = self.out.weight_to_patch(&patch);
        self.reserve(weight)?;
        if !self.out.try_to_patch_state(&patch, Marks::default()) {
            return Err("A path does not exist; use add for a new key.");
        }
        Ok(())
    }

    fn reserve(&self, bytes: usize) -> Result<(), &'static str> {
        self.memory.try_grow(bytes).map_err(|_| "The state is too large to change now.")
    }
}
