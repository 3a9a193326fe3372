//! The events between `RUN_STARTED` and the terminal event, in their 1.0 form.
//!
//! The three `*_CHUNK` types are shorthand that upstreams may use and the gateway never writes.

use json_patch::Patch;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Content, Extra, Marks, Message, Role, State};

#[derive(Clone, Copy, Serialize)]
#[serde(tag = "type", rename_all = "SCREAMING_SNAKE_CASE", rename_all_fields = "camelCase")]
pub(super) enum Event<'a> {
    RunStarted {
        thread_id: &'a str,
        run_id: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        protocol_version: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        parent_run_id: Option<&'a str>,
    },
    TextMessageStart {
        message_id: &'a str,
        role: Role,
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<&'a str>,
    },
    TextMessageContent {
        message_id: &'a str,
        delta: &'a str,
    },
    TextMessageEnd {
        message_id: &'a str,
    },
    ReasoningStart {
        message_id: &'a str,
    },
    ReasoningMessageStart {
        message_id: &'a str,
        role: Role,
    },
    ReasoningMessageContent {
        message_id: &'a str,
        delta: &'a str,
    },
    ReasoningMessageEnd {
        message_id: &'a str,
    },
    ReasoningEnd {
        message_id: &'a str,
    },
    ReasoningEncryptedValue {
        subtype: EntityKind,
        entity_id: &'a str,
        encrypted_value: &'a str,
    },
    ToolCallStart {
        tool_call_id: &'a str,
        tool_call_name: &'a str,
        parent_message_id: &'a str,
    },
    ToolCallArgs {
        tool_call_id: &'a str,
        delta: &'a str,
    },
    ToolCallEnd {
        tool_call_id: &'a str,
    },
    ToolCallResult {
        message_id: &'a str,
        tool_call_id: &'a str,
        content: &'a Content,
        role: Role,
    },
    StepStarted {
        step_name: &'a str,
    },
    StepFinished {
        step_name: &'a str,
    },
    StateSnapshot {
        snapshot: &'a State,
    },
    StateDelta {
        delta: &'a RawValue,
    },
    MessagesSnapshot {
        messages: &'a [&'a Message],
    },
    ActivitySnapshot {
        message_id: &'a str,
        activity_type: &'a str,
        content: &'a Value,
    },
    ActivityDelta {
        message_id: &'a str,
        activity_type: &'a str,
        patch: &'a Patch,
    },
    SubagentStarted {
        name: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        description: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        parent_subagent_run_id: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        parent_tool_call_id: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        parent_message_id: Option<&'a str>,
    },
    SubagentFinished {
        #[serde(skip_serializing_if = "Option::is_none")]
        result: Option<&'a Value>,
        outcome: SubagentOutcome<'a>,
    },
    SubagentError {
        message: &'a str,
    },
    Custom {
        name: &'a str,
        value: &'a Value,
    },
    Raw {
        event: &'a Value,
        #[serde(skip_serializing_if = "Option::is_none")]
        source: Option<&'a str>,
    },
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum EntityKind {
    Message,
    ToolCall,
}

#[derive(Clone, Copy, Serialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub(super) enum SubagentOutcome<'a> {
    Success,
    Suspended {
        #[serde(skip_serializing_if = "<[String]>::is_empty")]
        interrupt_ids: &'a [String],
    },
}

/// An event with the fields that every type may have.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Marked<'a> {
    #[serde(flatten)]
    event: Event<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subagent_run_id: Option<&'a str>,
    #[serde(flatten)]
    extra: Option<Undefined<'a>>,
}

/// An upstream's members, less any that could be written twice and so replace the event's own. The event that is
/// written need not be of the type that was read, so this goes by the members of every type.
struct Undefined<'a>(&'a Extra);

impl Serialize for Undefined<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        const DEFINED: [&str; 28] = [
            "type",
            "timestamp",
            "subagentRunId",
            "messageId",
            "role",
            "name",
            "delta",
            "subtype",
            "entityId",
            "encryptedValue",
            "toolCallId",
            "toolCallName",
            "parentMessageId",
            "content",
            "stepName",
            "snapshot",
            "messages",
            "activityType",
            "patch",
            "replace",
            "description",
            "parentSubagentRunId",
            "parentToolCallId",
            "result",
            "outcome",
            "value",
            "event",
            "source",
        ];
        serializer.collect_map(self.0.iter().filter(|(name, _)| !DEFINED.contains(&name.as_str())))
    }
}

impl<'a> Event<'a> {
    pub(super) fn marked(self, marks: Marks<'a>) -> Marked<'a> {
        Marked { event: self, subagent_run_id: marks.subagent, extra: marks.extra.map(Undefined) }
    }
}
