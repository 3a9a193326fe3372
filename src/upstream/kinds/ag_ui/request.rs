//! The `RunAgentInput` that goes upstream.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::AgUi;
use crate::agui::{Answer, ContextEntry, Extra, Message, PROTOCOL_VERSION, Role, Tool};
use crate::upstream::Call;
use crate::upstream::kinds::graph;

/// `forwardedProps` with which agentc and the LangGraph integration let a caller choose the model, rights or node.
const CONTROL_PROPS: &[&str] = &["model", "capability_override", "config", "node_name", "nodeName"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<'c> {
    thread_id: &'c str,
    run_id: &'c str,
    protocol_version: &'static str,
    /// The whole conversation: a stateless server needs it, and the others pick out what they lack.
    messages: Vec<Cow<'c, Message>>,
    state: Cow<'c, Value>,
    tools: &'c [Tool],
    context: &'c [ContextEntry],
    forwarded_props: Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resume: Vec<Value>,
    #[serde(flatten)]
    extra: Extra,
}

impl AgUi {
    pub(super) fn request<'c>(&self, call: &Call<'c>) -> Request<'c> {
        let mut messages = graph::paired(call.history, !call.resume.is_empty());
        messages.retain(|message| message.role != Role::Activity);
        if self.uuid_message_ids {
            for message in messages.iter_mut().filter(|message| Uuid::try_parse(&message.id).is_err()) {
                let name = format!("{}/{}", call.thread, message.id);
                message.to_mut().id = Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes()).to_string();
            }
        }
        let mut extra = call.extra.clone();
        extra.retain(|key, _| !is_other_spelling(key));
        Request {
            thread_id: call.thread,
            run_id: call.run,
            protocol_version: PROTOCOL_VERSION,
            messages,
            state: call.state.map_or_else(|| Cow::Owned(json!({})), Cow::Borrowed),
            tools: call.tools,
            context: call.context,
            forwarded_props: self.forwarded_props(call),
            resume: call.resume.iter().filter(|answer| !answer.interrupt.by_command).map(resume_entry).collect(),
            extra,
        }
    }

    fn forwarded_props(&self, call: &Call<'_>) -> Value {
        let legacy_answer = call.resume.iter().find(|answer| answer.interrupt.by_command);
        let mut props = match call.forwarded_props {
            Some(Value::Object(props)) => props.clone(),
            Some(other) if legacy_answer.is_none() => return other.clone(),
            _ => Map::new(),
        };
        if !self.props_are_listed {
            props.retain(|key, _| key != "command" && !CONTROL_PROPS.contains(&key.as_str()));
        }
        if let Some(answer) = legacy_answer {
            let value = if answer.cancelled { &self.cancelled_value } else { &answer.payload };
            props.insert("command".to_owned(), json!({"resume": value}));
        }
        props.into()
    }
}

/// Python servers also read fields in snake case and .NET ones in any case, which would get round our checks.
fn is_other_spelling(key: &str) -> bool {
    const FIELDS: &[&str] = &[
        "threadid",
        "runid",
        "parentrunid",
        "protocolversion",
        "messages",
        "state",
        "tools",
        "context",
        "forwardedprops",
        "resume",
    ];
    FIELDS.contains(&key.replace('_', "").to_ascii_lowercase().as_str())
}

fn resume_entry(answer: &Answer) -> Value {
    let status = if answer.cancelled { "cancelled" } else { "resolved" };
    let mut entry = json!({"interruptId": answer.interrupt.id, "status": status});
    if !answer.payload.is_null() {
        entry["payload"] = answer.payload.clone();
    }
    entry
}
