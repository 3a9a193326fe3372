//! What an export holds.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Serialize;
use serde_json::Value;

use crate::agui::Message;
use crate::front::approvals::Approval;
use crate::front::connections::Connection;
use crate::front::feedback::RatedMessage;
use crate::front::files::ListedFile;
use crate::front::history::Run;
use crate::front::messages::MessageDetails;
use crate::front::operator::audit_trail::Audited;
use crate::front::threads::ListedThread;
use crate::front::usage::ReportRow;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ThreadHead<'a> {
    #[serde(flatten)]
    pub(super) listed: ListedThread,
    pub(super) upstream_thread_id: Option<String>,
    pub(super) interrupts: Vec<Value>,
    pub(super) waiting_messages: &'a [Message],
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ExportedApproval {
    #[serde(flatten)]
    pub(super) approval: Approval,
    pub(super) decision: Option<String>,
}

/// The document is never whole in memory, so it has no type. Its parts have.
pub fn schema(generator: &mut SchemaGenerator) -> Schema {
    let thread = json_schema!({
        "allOf": [generator.subschema_for::<ThreadHead<'_>>()],
        "properties": {
            "approvals": generator.subschema_for::<Vec<ExportedApproval>>(),
            "queuedMessages": generator.subschema_for::<Vec<Message>>(),
            "state": true,
            "runs": generator.subschema_for::<Vec<Run>>(),
            "feedback": generator.subschema_for::<Vec<RatedMessage>>(),
            "messages": generator.subschema_for::<Vec<Message>>(),
            "messageDetails": generator.subschema_for::<Vec<MessageDetails>>(),
        },
    });
    let file = json_schema!({
        "allOf": [generator.subschema_for::<ListedFile>()],
        "properties": {"data": {"type": "string", "contentEncoding": "base64"}},
    });
    json_schema!({
        "type": "object",
        "required": ["caller", "threads", "files", "connections", "usage", "audit"],
        "properties": {
            "caller": {"type": "string"},
            "threads": {"type": "array", "items": thread},
            "files": {"type": "array", "items": file},
            "connections": generator.subschema_for::<Vec<Connection>>(),
            "usage": generator.subschema_for::<Vec<ReportRow>>(),
            "audit": generator.subschema_for::<Vec<Audited>>(),
        },
    })
}
