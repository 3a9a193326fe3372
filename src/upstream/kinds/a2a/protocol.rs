//! Requests in each dialect of A2A.

use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::wire;
use crate::agui::{Media, Message, Role, Source, Warning, WarningCode, Warnings, mint_id};
use crate::attachment::{self, Unreadable};
use crate::upstream::{Link, Request, UpstreamError};

/// In order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum Dialect {
    #[serde(rename = "1.0")]
    Current,
    #[serde(rename = "0.3")]
    Legacy,
    #[serde(rename = "1.0-rest")]
    Rest,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Protocol {
    pub dialect: Dialect,
    pub streaming: bool,
    /// Tells apart the agents that share an endpoint. Every request has to name it.
    pub tenant: Option<Arc<str>>,
}

/// Whether a task is wanted with its messages, which include the user's files.
#[derive(Clone, Copy, PartialEq)]
pub enum History {
    With,
    Without,
}

pub struct Outgoing<'a> {
    /// `None` leaves it to the agent.
    pub context: Option<&'a str>,
    /// The task whose question this answers.
    pub task: Option<&'a str>,
    pub parts: Vec<Value>,
    pub metadata: Map<String, Value>,
}

impl Protocol {
    pub fn new(dialect: Dialect, streaming: bool) -> Self {
        Self { dialect, streaming, tenant: None }
    }

    pub fn send(&self, link: &Link, outgoing: &Outgoing<'_>) -> Request {
        let mut message =
            json!({"messageId": mint_id(), "role": self.pick("ROLE_USER", "user"), "parts": outgoing.parts});
        if let Some(context) = outgoing.context {
            message["contextId"] = context.into();
        }
        if let Some(task) = outgoing.task {
            message["taskId"] = task.into();
        }
        if !outgoing.metadata.is_empty() {
            message["metadata"] = json!(outgoing.metadata);
        }
        let mut params = json!({});
        params["message"] = self.tagged("message", message);
        if !self.streaming {
            params["configuration"] = self.pick(json!({"returnImmediately": true}), json!({"blocking": false}));
        }
        let request = match (self.dialect, self.streaming) {
            (Dialect::Rest, true) => self.versioned(link.post(&self.rest_path(&["message:stream"]), &params)),
            (Dialect::Rest, false) => self.versioned(link.post(&self.rest_path(&["message:send"]), &params)),
            (_, true) => self.rpc(link, self.pick("SendStreamingMessage", "message/stream"), params),
            (_, false) => self.rpc(link, self.pick("SendMessage", "message/send"), params),
        };
        request.header(http::header::ACCEPT, if self.streaming { "text/event-stream" } else { "application/json" })
    }

    /// `None` for version 0.3, whose servers may repeat an update that the task's snapshot already holds.
    pub fn subscribe(&self, link: &Link, task: &str) -> Option<Request> {
        let request = match self.dialect {
            Dialect::Current => self.rpc(link, "SubscribeToTask", json!({"id": task})),
            Dialect::Rest => self.versioned(link.get(&self.rest_path(&["tasks", &format!("{task}:subscribe")]))),
            Dialect::Legacy => return None,
        };
        self.streaming.then(|| request.header(http::header::ACCEPT, "text/event-stream"))
    }

    pub fn get(&self, link: &Link, task: &str, history: History) -> Request {
        if self.dialect == Dialect::Rest {
            return self.versioned(link.get(&self.rest_path(&["tasks", task])));
        }
        let mut params = json!({"id": task});
        if history == History::Without {
            params["historyLength"] = 0.into();
        }
        self.rpc(link, self.pick("GetTask", "tasks/get"), params)
    }

    /// A task that has ended, or that the agent no longer knows, is as good as cancelled.
    pub async fn cancel(&self, link: &Link, task: &str) -> Result<(), UpstreamError> {
        let request = match self.dialect {
            Dialect::Rest => {
                self.versioned(link.post(&self.rest_path(&["tasks", &format!("{task}:cancel")]), &Map::new()))
            }
            _ => self.rpc(link, self.pick("CancelTask", "tasks/cancel"), json!({"id": task})),
        };
        match link.fetch(request).await {
            Err(error) if !wire::is_about_a_task(&error.detail) => Err(error),
            Ok(body) if wire::refuses_to_cancel(&String::from_utf8_lossy(&body)) => {
                tracing::warn!("the agent refused to cancel a task, which may go on working");
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// The user's words and files, as the parts of one message.
    pub fn parts(&self, input: &[Message], warnings: &Warnings) -> Vec<Value> {
        let mut parts = Vec::new();
        for message in input.iter().filter(|message| message.role == Role::User) {
            if message.parts().is_empty() {
                parts.push(self.text_part(&message.text()));
            }
            parts.extend(message.parts().iter().enumerate().filter_map(|(at, part)| match part.media() {
                Some((_, media)) => self.file_part(media).or_else(|| {
                    warnings.push(Warning::of_part(WarningCode::MediaUnsupported, &message.id, at));
                    Some(self.text_part(&attachment::note(media, Unreadable::Format.why())))
                }),
                None => part.text().map(|text| self.text_part(text)),
            }));
        }
        parts
    }

    pub fn answer_part(&self, payload: &Value) -> Value {
        match payload {
            Value::String(text) => self.text_part(text),
            Value::Null => self.text_part(""),
            // Version 0.3 takes only an object as data.
            other if !other.is_object() && self.dialect == Dialect::Legacy => {
                self.tagged("data", json!({"data": {"value": other}}))
            }
            other => self.tagged("data", json!({"data": other})),
        }
    }

    fn text_part(&self, text: &str) -> Value {
        self.tagged("text", json!({"text": text}))
    }

    fn file_part(&self, media: &Media) -> Option<Value> {
        let location = match media.source {
            Source::Data { .. } => self.pick("raw", "bytes"),
            Source::Url { .. } => self.pick("url", "uri"),
            // A provider's file, which an A2A agent cannot read.
            Source::File { .. } => return None,
        };
        let members = [
            (location, Some(media.source.value())),
            (self.pick("mediaType", "mimeType"), media.source.mime_type()),
            (self.pick("filename", "name"), media.filename()),
        ];
        let file: Value = members.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        Some(if self.dialect == Dialect::Legacy { json!({"kind": "file", "file": file}) } else { file })
    }

    fn rpc(&self, link: &Link, method: &str, mut params: Value) -> Request {
        if let Some(tenant) = self.tenant.as_deref() {
            params["tenant"] = tenant.into();
        }
        let mut request = json!({"jsonrpc": "2.0", "id": mint_id(), "method": method});
        request["params"] = params;
        self.versioned(link.post(&[], &request))
    }

    fn rest_path<'a>(&'a self, path: &[&'a str]) -> Vec<&'a str> {
        self.tenant.as_deref().into_iter().chain(path.iter().copied()).collect()
    }

    fn versioned(&self, request: Request) -> Request {
        if self.dialect == Dialect::Legacy { request } else { request.header("a2a-version", "1.0") }
    }

    /// Version 0.3 names the kind of each object.
    fn tagged(&self, kind: &str, mut object: Value) -> Value {
        if self.dialect == Dialect::Legacy {
            object["kind"] = kind.into();
        }
        object
    }

    fn pick<T>(&self, current: T, legacy: T) -> T {
        if self.dialect == Dialect::Legacy { legacy } else { current }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let binding = if self.dialect == Dialect::Rest { "HTTP+JSON" } else { "JSON-RPC" };
        let manner = if self.streaming { "streaming" } else { "polled" };
        write!(f, "A2A {} over {binding}, {manner}", self.pick("1.0", "0.3"))
    }
}
