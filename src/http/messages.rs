//! A thread's messages, a page at a time.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::context::Context;
use super::reply::{self, Response};
use super::threads::{cursor, own};
use crate::agui::{Extra, HiddenTools, InvalidInput, Message};
use crate::live;
use crate::refusal::Refusal;
use crate::store::{self, MessageQuery, StoredMessage, Thread};

const PAGE_BYTES: usize = 8 << 20;

pub async fn list(context: &Context, id: &str) -> Result<Response, Refusal> {
    let thread = own(context, id).await?;
    page(context, &thread, &live::hidden_tools(&context.gateway.live, &thread)).await
}

pub async fn page(context: &Context, thread: &Thread, hidden_tools: &HiddenTools) -> Result<Response, Refusal> {
    let query = context.query();
    let with_superseded = match query.get("include").map(|text| text.to_ascii_lowercase()).as_deref() {
        None => false,
        Some("superseded") => true,
        Some(_) => return Err(InvalidInput::new("include", "must be superseded").into()),
    };
    let (after, limit) = (cursor(query, |text| text.parse().ok())?.unwrap_or(0), query.limit(200, 1000)?);
    let wanted = MessageQuery { after, limit, with_superseded };
    let (page, has_more) = context.store().messages(thread, wanted, PAGE_BYTES).await?;
    let next = if has_more { page.last().map(|last| last.place.to_string()) } else { None };

    let mut hidden_calls = HashSet::new();
    if !hidden_tools.is_empty() && has_result_of_an_earlier_call(&page) {
        hidden_calls = hidden_calls_through(context, thread, hidden_tools, after).await?;
    }
    let mut body = json!({"messages": [], "nextCursor": next});
    body["messages"] = page.iter().filter_map(|stored| shown(stored, hidden_tools, &mut hidden_calls)).collect();
    Ok(reply::json(&body))
}

/// The message as it is stored, even if only a later release knows what it means. A damaged one is left out.
pub fn as_stored(stored: &StoredMessage) -> Option<Extra> {
    marked(store::decode(&stored.body)?, stored)
}

fn shown(stored: &StoredMessage, hidden_tools: &HiddenTools, hidden_calls: &mut HashSet<String>) -> Option<Extra> {
    if hidden_tools.is_empty() {
        return as_stored(stored);
    }
    let shown = json!(hidden_tools.shown_part(&store::decode(&stored.body)?, hidden_calls)?);
    marked(serde_json::from_value(shown).ok()?, stored)
}

fn marked(mut message: Extra, stored: &StoredMessage) -> Option<Extra> {
    if stored.superseded {
        let metadata = message.entry("metadata").or_insert_with(|| json!({}));
        metadata.as_object_mut()?.insert("superseded".to_owned(), Value::Bool(true));
    }
    Some(message)
}

fn has_result_of_an_earlier_call(page: &[StoredMessage]) -> bool {
    let mut calls = HashSet::new();
    page.iter().filter_map(|stored| store::decode::<Message>(&stored.body)).any(|message| {
        calls.extend(message.tool_calls.into_iter().map(|call| call.id));
        message.tool_call_id.is_some_and(|call| !calls.contains(&call))
    })
}

/// A result does not name its tool, so only its call tells whether it is hidden.
async fn hidden_calls_through(
    context: &Context,
    thread: &Thread,
    hidden_tools: &HiddenTools,
    last_place: i64,
) -> Result<HashSet<String>, Refusal> {
    let reserved = context.memory.bytes();
    let mut hidden_calls = HashSet::new();
    let mut after = 0;
    while after < last_place {
        let query = MessageQuery { after, limit: 1000, with_superseded: true };
        let (page, _) = context.store().messages(thread, query, PAGE_BYTES).await?;
        for message in page.iter().filter_map(|stored| store::decode::<Message>(&stored.body)) {
            hidden_tools.shown_part(&message, &mut hidden_calls);
        }
        after = page.last().map_or(last_place, |last| last.place);
        context.memory.shrink_to(reserved);
    }
    Ok(hidden_calls)
}
