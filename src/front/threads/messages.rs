//! A thread's messages, a page at a time.

use std::collections::{HashMap, HashSet};

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::own;
use crate::agui::{Extra, InvalidInput, Message, Role, View};
use crate::front::context::Context;
use crate::front::feedback::Opinion;
use crate::front::paging::cursor;
use crate::front::period::Time;
use crate::front::reply::{self, Response};
use crate::refusal::Refusal;
use crate::store::{self, MessageQuery, Metered, StoredMessage};
use crate::thread::Thread;

const PAGE_BYTES: usize = 8 << 20;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Messages {
    #[schemars(with = "Vec<Message>")]
    messages: Vec<Extra>,
    /// One for each message. They stand apart, so that a page can send the messages back as they are.
    details: Vec<MessageDetails>,
    next_cursor: Option<String>,
}

/// Messages that a release before 0.2.0 stored have no time and no run.
#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MessageDetails {
    id: String,
    created_at: Option<Time>,
    /// The same for all that were set aside together.
    #[serde(skip_serializing_if = "Option::is_none")]
    superseded_at: Option<Time>,
    run_id: Option<String>,
    feedback: Option<Opinion>,
}

pub async fn list(context: &Context, id: &str) -> Result<Response, Refusal> {
    let thread = own(context, id).await?;
    page(context, &thread, context.config.view_of(&thread)).await
}

pub async fn page(context: &Context, thread: &Thread, mut view: View) -> Result<Response, Refusal> {
    let query = context.query();
    let with_superseded = match query.get("include").map(|text| text.to_ascii_lowercase()).as_deref() {
        None => false,
        Some("superseded") => true,
        Some(_) => return Err(InvalidInput::new("include", "must be superseded").into()),
    };
    let (after, limit) = (cursor(query, |text| text.parse().ok())?.unwrap_or(0), query.limit(200, 1000)?);
    let wanted = MessageQuery { after, limit, with_superseded };
    let (page, has_more) = context.store().messages(thread, wanted, PAGE_BYTES).await?;
    let next_cursor = if has_more { page.last().map(|last| last.place.to_string()) } else { None };

    if view.goes_by_rules() && may_show_an_earlier_call(&page) {
        read_through(context, thread, &mut view, after).await?;
    }
    let mut details = details_of(context.store(), thread, &page).await?;
    let with_details =
        |stored: &StoredMessage| Some((shown(stored, &mut view)?, details.remove(&stored.place).unwrap_or_default()));
    let (messages, details) = page.iter().filter_map(with_details).unzip();
    Ok(reply::json(&Messages { messages, details, next_cursor }))
}

/// By each message's place.
pub async fn details_of(
    store: Metered<'_>,
    thread: &Thread,
    page: &[StoredMessage],
) -> Result<HashMap<i64, MessageDetails>, store::ReadError> {
    let Some((first, last)) = page.first().zip(page.last()) else { return Ok(HashMap::new()) };
    let details = store
        .in_turn(store::message_details(
            store.store,
            thread,
            (first.place, last.place),
            page.iter().any(|stored| stored.superseded),
        ))
        .await?;
    let shown = |store::MessageDetails { place, created_at, superseded_at, feedback }| {
        let run_id = Some(feedback.run).filter(|run| !run.is_empty());
        let opinion = feedback.rating.map(|rating| Opinion { rating: Some(rating), comment: feedback.comment });
        (
            place,
            MessageDetails {
                id: feedback.message,
                created_at: created_at.map(Time::from),
                superseded_at: superseded_at.map(Time::from),
                run_id,
                feedback: opinion,
            },
        )
    };
    Ok(details.into_iter().map(shown).collect())
}

/// The message as it is stored. A damaged one is left out.
pub fn as_stored(stored: &StoredMessage) -> Option<Extra> {
    marked(store::decode(&stored.body)?, stored)
}

fn shown(stored: &StoredMessage, view: &mut View) -> Option<Extra> {
    if view.hides_no_call() {
        return as_stored(stored);
    }
    let shown = json!(view.next(&store::decode(&stored.body)?)?);
    marked(serde_json::from_value(shown).ok()?, stored)
}

fn marked(mut message: Extra, stored: &StoredMessage) -> Option<Extra> {
    if stored.superseded {
        let metadata = message.entry("metadata").or_insert_with(|| json!({}));
        metadata.as_object_mut()?.insert("superseded".to_owned(), Value::Bool(true));
    }
    Some(message)
}

fn may_show_an_earlier_call(page: &[StoredMessage]) -> bool {
    let mut calls = HashSet::new();
    page.iter().filter_map(|stored| store::decode::<Message>(&stored.body)).any(|message| {
        calls.extend(message.tool_calls.into_iter().map(|call| call.id));
        message.role == Role::Activity || message.tool_call_id.is_some_and(|call| !calls.contains(&call))
    })
}

/// A result does not name its tool, so the view has to see the calls on the pages before.
async fn read_through(context: &Context, thread: &Thread, view: &mut View, last_place: i64) -> Result<(), Refusal> {
    let store = context.store();
    let mut after = 0;
    while after < last_place {
        let _mark = store.mark();
        let (page, _) =
            store.messages(thread, MessageQuery { after, limit: 1000, with_superseded: true }, PAGE_BYTES).await?;
        let earlier = page.iter().filter(|stored| stored.place <= last_place);
        for message in earlier.filter_map(|stored| store::decode::<Message>(&stored.body)) {
            view.next(&message);
        }
        after = page.last().map_or(last_place, |last| last.place);
    }
    Ok(())
}
