//! The `RunAgentInput` that goes upstream.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::Serialize;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::server_copy::ServerCopy;
use super::snapshot::Sent;
use super::{AgUi, approval};
use crate::agui::{Answer, ContextEntry, Extra, Message, PROTOCOL_VERSION, Role, State, Tool, WarningCode};
use crate::upstream::kinds::graph;
use crate::upstream::{Call, retell};

/// `forwardedProps` with which agentc and the LangGraph integration let a caller choose the model, rights or node.
const CONTROL_PROPS: &[&str] = &["model", "capability_override", "config", "node_name", "nodeName"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<'c> {
    thread_id: Cow<'c, str>,
    run_id: &'c str,
    protocol_version: &'static str,
    /// The whole conversation: a stateless server needs it, and the others pick out what they lack.
    messages: Vec<Cow<'c, Message>>,
    state: State,
    tools: &'c [Tool],
    context: &'c [ContextEntry],
    forwarded_props: Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resume: Vec<Value>,
    #[serde(flatten)]
    extra: Extra,
    /// The thread's id for each message that goes under another.
    #[serde(skip)]
    own_ids: HashMap<String, String>,
}

impl Request<'_> {
    pub fn fitted_to(mut self, copy: &ServerCopy, call: &Call<'_>) -> Self {
        if let Some(thread) = copy.thread() {
            self.thread_id = thread.to_owned().into();
        }
        if copy.needs_retelling()
            && let Some(mut retold) = retell(call.history)
        {
            if let Some((sent_as, _)) = self.own_ids.iter().find(|(_, own)| **own == retold.id) {
                retold.id.clone_from(sent_as);
            }
            self.messages = vec![Cow::Owned(retold)];
        }
        self
    }

    pub fn thread(&self) -> &str {
        &self.thread_id
    }

    pub fn into_sent(mut self) -> Sent {
        for message in &mut self.messages {
            if let Some(id) = self.own_ids.get(&message.id) {
                message.to_mut().id.clone_from(id);
            }
        }
        Sent { texts: graph::Texts::of(self.messages.iter().map(AsRef::as_ref)), own_ids: self.own_ids }
    }
}

impl AgUi {
    pub(super) fn request<'c>(&self, call: &Call<'c>) -> Request<'c> {
        let mut messages = graph::paired(call.history, !call.resume.is_empty());
        messages.retain(|message| message.role != Role::Activity);
        let mut own_ids = HashMap::new();
        if self.uuid_message_ids {
            for message in messages.iter_mut().filter(|message| Uuid::try_parse(&message.id).is_err()) {
                let name = format!("{}/{}", call.thread, message.id);
                let id = Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes()).to_string();
                own_ids.insert(id.clone(), std::mem::replace(&mut message.to_mut().id, id));
            }
        }
        let mut extra = call.extra.clone();
        extra.retain(|key, _| key == "parentRunId" || !is_other_spelling(key));
        Request {
            thread_id: call.thread.into(),
            run_id: call.run,
            protocol_version: PROTOCOL_VERSION,
            messages,
            state: call.state.cloned().unwrap_or_else(|| State::of(&json!({}))),
            tools: call.tools,
            context: call.context,
            forwarded_props: self.forwarded_props(call),
            resume: call.resume.iter().filter(|answer| !answer.interrupt.by_command).map(resume_entry).collect(),
            extra,
            own_ids,
        }
    }

    fn forwarded_props(&self, call: &Call<'_>) -> Value {
        let legacy_answer = call.resume.iter().find(|answer| answer.interrupt.by_command);
        let mut props = match call.forwarded_props {
            Some(Value::Object(props)) => props.clone(),
            Some(other) if legacy_answer.is_none() && !call.names_the_caller => return other.clone(),
            _ => Map::new(),
        };
        if !self.props_are_listed {
            props.shift_remove("command");
            for key in CONTROL_PROPS {
                if props.shift_remove(*key).is_some_and(|value| !value.is_null()) {
                    call.warnings.add(WarningCode::PropsIgnored, None);
                }
            }
        }
        if let Some(answer) = legacy_answer {
            props.insert("command".to_owned(), json!({"resume": graph::answer_value(answer, &self.cancelled_value)}));
        }
        if call.names_the_caller {
            // agno picks the session and the memories by this, and other servers read it in their own spelling.
            props.entry("user_id").or_insert(Value::Null);
            for (_, user) in props.iter_mut().filter(|(key, _)| plain_spelling(key) == "userid") {
                *user = call.caller.user_id().into();
            }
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
    FIELDS.contains(&plain_spelling(key).as_str())
}

fn plain_spelling(key: &str) -> String {
    key.replace('_', "").to_ascii_lowercase()
}

fn resume_entry(answer: &Answer) -> Value {
    let status = if answer.cancelled { "cancelled" } else { "resolved" };
    let mut entry = json!({"interruptId": answer.interrupt.id, "status": status});
    if !answer.cancelled && !answer.payload.is_null() {
        entry["payload"] = approval::payload(answer);
    }
    // Other members stay behind: in another spelling, one could name an interrupt that has not been checked.
    if let Some(metadata @ Value::Object(_)) = answer.extra.get("metadata") {
        entry["metadata"] = metadata.clone();
    }
    entry
}
