//! Reads threads that the server had before the gateway.

use std::collections::HashSet;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::checkpoint::{Checkpoint, Memo, TURN_KEY};
use super::wire::Question;
use super::{LangGraph, history, is_private};
use crate::agui::{Extra, Interrupt, Message, Role, parse_time};
use crate::upstream::kinds::graph::{Members, lenient};
use crate::upstream::{ExistingThread, ExistingThreads, Link, ListedThread, UpstreamError};

const PAGE_SIZE: usize = 100;

#[derive(Deserialize)]
struct Snapshot<'a> {
    #[serde(borrow)]
    values: Option<&'a RawValue>,
    next: Option<Vec<String>>,
    tasks: Option<Vec<Task>>,
    metadata: Option<Origin>,
}

#[derive(Default, Deserialize)]
struct Origin {
    graph_id: Option<String>,
    assistant_id: Option<String>,
}

#[derive(Deserialize)]
struct Task {
    interrupts: Option<Vec<Question>>,
}

#[derive(Deserialize)]
struct Described {
    metadata: Option<Extra>,
}

#[derive(Deserialize)]
struct Listed {
    thread_id: String,
    metadata: Option<Extra>,
    updated_at: Option<String>,
    status: Option<String>,
}

#[async_trait]
impl ExistingThreads for LangGraph {
    async fn users(&self, link: &Link, thread: &str) -> Result<Option<Vec<String>>, UpstreamError> {
        let Some(body) = if_found(link.fetch(link.get(&["threads", thread])).await)? else { return Ok(None) };
        let metadata = serde_json::from_slice::<Described>(&body)?.metadata.unwrap_or_default();
        let name = |key: &str| match metadata.get(key)? {
            Value::String(name) => (!name.trim().is_empty()).then(|| name.clone()),
            Value::Null => None,
            other => Some(other.to_string()),
        };
        Ok(Some(["user_id", "owner"].into_iter().filter_map(name).collect()))
    }

    async fn is_blank(&self, link: &Link, thread: &str) -> Result<bool, UpstreamError> {
        Ok(!Checkpoint::latest(link, thread).await?.exists())
    }

    async fn read(&self, link: &Link, thread: &str) -> Result<Option<ExistingThread>, UpstreamError> {
        let Some(body) = if_found(link.fetch(link.get(&["threads", thread, "state"])).await)? else { return Ok(None) };
        let snapshot: Snapshot<'_> = serde_json::from_slice(&body)?;
        let Origin { graph_id, assistant_id } = snapshot.metadata.unwrap_or_default();
        let named_by = if self.names_an_assistant() { &assistant_id } else { &graph_id };
        if named_by.as_ref().is_some_and(|name| !name.eq_ignore_ascii_case(&self.graph)) {
            return Ok(None);
        }

        let mut values: Members<'_> = snapshot.values.and_then(lenient).unwrap_or_default();
        let messages = values.remove("messages").map(history::to_messages).unwrap_or_default();
        let mut state = values.to_map(|key| !is_private(key));
        let interrupts = open_interrupts(snapshot.tasks.unwrap_or_default());
        if messages.is_empty() && state.is_empty() && interrupts.is_empty() {
            return Ok(None);
        }
        if !state.is_empty() {
            // A checkpoint has every key. If none is known to be public, the state waits for the next run to report it.
            let schema = self.schema(link).await?;
            state.retain(|key, _| schema.knows_output() && !schema.hides(key));
        }
        let has_ended = snapshot.next.unwrap_or_default().is_empty() && interrupts.is_empty();
        let memo = Memo { reported_keys: state.keys().cloned().collect(), ..Memo::default() };
        Ok(Some(ExistingThread {
            pending_calls: if has_ended { last_turns_open_calls(&messages) } else { Vec::new() },
            messages,
            state: (!state.is_empty()).then(|| state.into()),
            interrupts,
            memo: serde_json::to_value(memo).ok(),
        }))
    }

    async fn list(&self, link: &Link, offset: usize) -> Result<Vec<ListedThread>, UpstreamError> {
        let filter_key = if self.names_an_assistant() { "assistant_id" } else { "graph_id" };
        let search = json!({
            "metadata": {filter_key: self.graph},
            "select": ["thread_id", "metadata", "updated_at", "status"],
            "sort_by": "created_at",
            "sort_order": "asc",
            "limit": PAGE_SIZE,
            "offset": offset,
        });
        let page: Vec<Listed> = link.fetch_json(link.post(&["threads", "search"], &search)).await?;
        let threads = page.into_iter().map(|listed| {
            let metadata = listed.metadata.unwrap_or_default();
            ListedThread {
                id: listed.thread_id,
                updated_at: listed.updated_at.as_deref().and_then(parse_time),
                is_running: listed.status.as_deref() == Some("busy"),
                was_made_by_a_gateway: metadata.contains_key(TURN_KEY),
                metadata,
            }
        });
        Ok(threads.collect())
    }
}

/// An id that the server cannot have is a bad request to it.
fn if_found<T>(answer: Result<T, UpstreamError>) -> Result<Option<T>, UpstreamError> {
    match answer {
        Err(error) if error.status.is_some_and(|status| matches!(status.as_u16(), 400 | 404 | 422)) => Ok(None),
        answer => answer.map(Some),
    }
}

fn open_interrupts(tasks: Vec<Task>) -> Vec<Interrupt> {
    tasks.into_iter().flat_map(|task| task.interrupts.unwrap_or_default()).map(Interrupt::from).collect()
}

fn last_turns_open_calls(messages: &[Message]) -> Vec<String> {
    let turn = &messages[messages.iter().rposition(|message| message.role == Role::User).unwrap_or(0)..];
    let answered: HashSet<_> = turn.iter().filter_map(|message| message.tool_call_id.as_ref()).collect();
    let calls = turn.iter().flat_map(|message| &message.tool_calls).map(|call| &call.id);
    calls.filter(|id| !answered.contains(id)).cloned().collect()
}
