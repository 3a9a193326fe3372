//! What the server holds for a thread. A request that does not fit it can block the thread for good.

use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::is_private;
use super::wire::{Execution, Message};
use crate::agui::{self, Interrupt};
use crate::upstream::kinds::graph::{Members, Texts};
use crate::upstream::{Call, Link, UpstreamError};

pub enum Thread {
    Missing,
    /// The credential may run the graph but not read its threads.
    Unreadable,
    Saved(Box<Saved>),
}

pub struct Saved {
    pub values: Map<String, Value>,
    pub message_ids: Vec<String>,
    pub context: Vec<agui::Message>,
    /// The calls that have no result, oldest first.
    pub open_calls: Vec<OpenCall>,
    pub execution: Execution,
}

pub struct OpenCall {
    pub id: String,
    /// Whether the conversation has gone on since.
    pub is_buried: bool,
}

impl Thread {
    pub async fn for_call(link: &Link, call: &Call<'_>) -> Result<Self, UpstreamError> {
        // A client's own history has replaced the stored one, and the server can only start over.
        if call.rewound && !call.first && call.resume.is_empty() {
            match delete(link, call.thread).await {
                Err(error) if error.is_transient() => return Err(error),
                _ => {}
            }
        }
        match Self::read(link, call.thread).await {
            Err(error) if error.status == Some(StatusCode::UNPROCESSABLE_ENTITY) => {
                // A thread whose first run was cut off reads like this. The store has all that it held.
                let never_finished = !call.first && call.memo.is_none();
                let deleted = never_finished && delete(link, call.thread).await.is_ok();
                Ok(if deleted { Self::Missing } else { Self::Unreadable })
            }
            // With auth on, a thread that does not exist is forbidden too.
            Err(error) if error.status == Some(StatusCode::FORBIDDEN) => {
                if call.first {
                    return Ok(Self::Missing);
                }
                match link.fetch(link.get(&["v1", "threads"]).query(&[("limit", 1)])).await {
                    Ok(_) => Ok(Self::Missing),
                    Err(error) if error.status == Some(StatusCode::FORBIDDEN) => Ok(Self::Unreadable),
                    Err(error) => Err(error),
                }
            }
            read => read,
        }
    }

    pub async fn read(link: &Link, thread: &str) -> Result<Self, UpstreamError> {
        Self::parse(&link.fetch(link.get(&["v1", "threads", thread, "state"])).await?)
    }

    pub fn parse(body: &[u8]) -> Result<Self, UpstreamError> {
        #[derive(Deserialize)]
        struct Response<'a> {
            #[serde(borrow)]
            data: Members<'a>,
        }
        let Some(mut state) = serde_json::from_slice::<Response<'_>>(body)?.data.take::<Members<'_>>("state") else {
            return Ok(Self::Missing);
        };
        let context: Vec<Message<'_>> = state.take("context").unwrap_or_default();
        Ok(Self::Saved(Box::new(Saved {
            message_ids: context.iter().filter_map(Message::id).collect(),
            context: context.iter().flat_map(Message::to_agui).collect(),
            open_calls: open_calls(&context),
            execution: state.take("execution_meta").unwrap_or_default(),
            values: state.to_map(|key| !is_private(key)),
        })))
    }

    pub fn saved(&self) -> Option<&Saved> {
        match self {
            Self::Saved(saved) => Some(saved),
            _ => None,
        }
    }

    pub fn open_interrupt(&self) -> Option<Interrupt> {
        self.saved()?.execution.interrupt()
    }

    /// What the server's messages say before the run: those that it holds, and the plain text that it is sent.
    pub fn texts(&self, call: &Call<'_>) -> Texts {
        let plain = call.history.iter().filter(|message| message.media().next().is_none());
        Texts::of(plain.chain(self.saved().into_iter().flat_map(|saved| &saved.context)))
    }

    pub fn into_message_ids(self) -> Vec<String> {
        match self {
            Self::Saved(saved) => saved.message_ids,
            _ => Vec::new(),
        }
    }
}

fn open_calls(context: &[Message<'_>]) -> Vec<OpenCall> {
    let last_turn = context.iter().rposition(|message| &*message.role != "tool");
    let mut open = Vec::new();
    for (at, message) in context.iter().enumerate() {
        open.extend(message.calls().into_iter().map(|call| OpenCall { id: call.id, is_buried: Some(at) != last_turn }));
        for result in message.blocks("tool_result") {
            open.retain(|call| result.id.as_deref() != Some(&call.id));
        }
    }
    open
}

/// Adds messages without running the graph. If the server does not allow that, the run is still worth trying.
pub async fn append(link: &Link, thread: &str, messages: Vec<Value>) {
    let request = link.request(Method::PUT, link.url(&["v1", "threads", thread, "state"]));
    if let Err(error) = link.fetch(request.json(&json!({"state": {"context": messages}}))).await {
        tracing::warn!(reason = error.reason.name(), "could not answer tool calls that an earlier run left open");
    }
}

pub async fn delete(link: &Link, thread: &str) -> Result<(), UpstreamError> {
    link.fetch(link.delete(&["v1", "threads", thread]).json(&json!({}))).await.map(drop)
}
