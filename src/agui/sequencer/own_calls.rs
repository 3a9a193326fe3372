//! What the gateway adds to a run when it answers a call itself. It names calls by their ids, never by keys.

use json_patch::Patch;
use serde_json::{Map, json};

use super::Sequencer;
use crate::agui::event::Event;
use crate::agui::{Content, Marks, Role, mint_id};

impl Sequencer {
    /// `error` says in a few words why the call came to nothing. Returns the id of the result.
    pub fn answer_call(&mut self, call_id: &str, content: &Content, error: Option<&str>) -> String {
        let id = mint_id();
        let extra = error
            .map(|error| Map::from_iter([("metadata".to_owned(), json!({"ag-ui:tool-result": {"error": error}}))]));
        let event = Event::ToolCallResult { message_id: &id, tool_call_id: call_id, content, role: Role::Tool };
        self.out.emit(event, Marks { subagent: None, extra: extra.as_ref() });
        if let Some(result) = self.out.transcript.message_mut(&id) {
            result.error = error.map(str::to_owned);
        }
        self.draw_result(call_id, content);
        id
    }

    /// The thread then shows the call as it really runs.
    pub fn edit_arguments(&mut self, call_id: &str, arguments: String) {
        if let Some(call) = self.out.transcript.call_mut(call_id) {
            call.function.arguments = arguments;
            self.snapshot_messages(usize::MAX);
        }
    }

    /// False if the patch does not apply, in which case nothing has changed.
    pub fn try_to_patch_state(&mut self, patch: &Patch) -> bool {
        let Some(change) = self.state.patch(patch) else { return false };
        self.emit_state_change(change, Marks::default());
        true
    }

    pub fn is_hidden_call(&self, call_id: &str) -> bool {
        self.out.is_hidden_call(call_id)
    }
}
