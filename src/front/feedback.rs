//! Ratings of messages: an owner sets them, and an operator lists them.

use http::HeaderValue;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::context::Context;
use super::paging::{cursor, next_cursor, time_and_key};
use super::period::{Period, Time};
use super::reply::{self, Response};
use super::screening::screen;
use super::{table, threads};
use crate::agui::{InvalidInput, mint_id};
use crate::clock;
use crate::config::Config;
use crate::hooks::EventType;
use crate::memory::COPIES;
use crate::refusal::{Cause, Refusal};
use crate::store::{self, Feedback, FeedbackQuery, HookEvent, Rating, StoredFeedback};
use crate::thread::Thread;

const MAX_COMMENT: usize = 4000;

#[derive(PartialEq, Serialize, JsonSchema)]
pub struct Opinion {
    pub rating: Option<Rating>,
    pub comment: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ratings {
    feedback: Vec<RatedMessage>,
    next_cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RatedMessage {
    thread_id: String,
    message_id: String,
    run_id: Option<String>,
    trace_id: Option<String>,
    caller: String,
    agent_id: String,
    #[serde(flatten)]
    opinion: Opinion,
    /// Of the first rating. A changed mind keeps it.
    created_at: Time,
    updated_at: Time,
}

impl RatedMessage {
    pub fn of(StoredFeedback { thread, caller, mut agent, feedback, .. }: StoredFeedback, config: &Config) -> Self {
        config.follow_rename(&mut agent);
        Self {
            thread_id: thread,
            message_id: feedback.message,
            run_id: Some(feedback.run).filter(|run| !run.is_empty()),
            trace_id: feedback.trace_id,
            caller,
            agent_id: agent,
            opinion: Opinion { rating: feedback.rating, comment: feedback.comment },
            created_at: feedback.created_at.into(),
            updated_at: feedback.updated_at.into(),
        }
    }
}

pub async fn set(context: &mut Context, thread: &str, message: &str) -> Result<Response, Refusal> {
    let thread = threads::own(context, thread).await?;
    context.gateway.quotas.spend_on_feedback(context.principal.name_for_limits())?;
    let mut opinion = read_opinion(&context.json().await?)?;
    let (store, missing) = (&*context.gateway.store, || Cause::NotFound.because("the thread has no such message"));
    let before = context.store().in_turn(store::feedback_on(store, &thread, message)).await?;
    if before.is_none() && thread.unfinished_run().is_some() {
        return Err(Cause::ThreadBusy.because("the message is not stored yet; rate it when its run has ended"));
    }
    let before = before.ok_or_else(missing)?;
    if let Some(comment) = &mut opinion.comment {
        screen(context, &thread, "comment", comment).await?;
    }
    if (before.rating, &before.comment) != (opinion.rating, &opinion.comment) {
        let now = clock::now();
        let created_at = if before.rating.is_some() { before.created_at } else { now };
        let feedback = Feedback {
            rating: opinion.rating,
            comment: opinion.comment.clone(),
            created_at,
            updated_at: now,
            ..before
        };
        let events = announce(&context.config, &thread, &feedback);
        if !context.store().in_turn(store.set_feedback(&thread, feedback, events)).await? {
            return Err(missing());
        }
    }
    Ok(reply::json(&opinion))
}

fn read_opinion(body: &Value) -> Result<Opinion, InvalidInput> {
    let invalid_rating = || InvalidInput::new("rating", "must be up, down or null");
    let rating = match body.get("rating").ok_or_else(invalid_rating)? {
        Value::Null => None,
        Value::String(name) => {
            serde_json::from_value(name.trim().to_ascii_lowercase().into()).map_err(|_| invalid_rating())?
        }
        _ => return Err(invalid_rating()),
    };
    let comment = match &body["comment"] {
        Value::Null => None,
        Value::String(text) if text.chars().count() <= MAX_COMMENT => Some(text.trim()).filter(|text| !text.is_empty()),
        _ => return Err(InvalidInput::new("comment", format!("must be a string of at most {MAX_COMMENT} characters"))),
    };
    if rating.is_none() && comment.is_some() {
        return Err(InvalidInput::new("comment", "needs a rating; a null rating removes the comment too"));
    }
    Ok(Opinion { rating, comment: comment.map(str::to_owned) })
}

/// Without the comment, which is the user's text.
fn announce(config: &Config, thread: &Thread, feedback: &Feedback) -> Vec<HookEvent> {
    config.hooks.events(EventType::FeedbackGiven, || {
        let data = json!({
            "agentId": thread.agent,
            "threadId": thread.id,
            "runId": Some(&feedback.run).filter(|run| !run.is_empty()),
            "caller": thread.owner,
            "messageId": feedback.message,
            "traceId": feedback.trace_id,
            "rating": feedback.rating,
            "createdAt": Time::from(feedback.created_at),
        });
        (format!("feedback_{}", mint_id()), data)
    })
}

pub async fn list(context: &Context, caller: Option<String>) -> Result<Response, Refusal> {
    let (query, as_table) = (context.query(), table::is_wanted(context));
    let (period, limit) =
        (Period::of(query)?, if as_table { query.limit(10_000, 10_000)? } else { query.limit(100, 1000)? });
    let place = cursor(query, |text| {
        let (time, rest) = time_and_key(text)?;
        time_and_key(&rest).map(|(thread, message)| (time, thread, message))
    })?;
    let wanted = FeedbackQuery {
        caller,
        agents: query.get("agentId").map(|id| context.ids_of_agent(id)),
        thread: query.get("threadId"),
        rating: query.choice("rating", "up or down")?,
        from: period.first,
        before: place.into_iter().chain([(period.end(), 0, String::new())]).min(),
        limit: limit + 1,
    };
    let mut found = context.store().in_turn(store::feedback(&*context.gateway.store, wanted)).await?;
    let comments = found.iter().filter_map(|rated| rated.feedback.comment.as_ref());
    context.memory.grow(comments.map(|comment| comment.len() * COPIES).sum()).await?;
    let next_cursor = next_cursor(&mut found, limit, |last| {
        let (time, thread, message) = last.place();
        format!("{time}_{thread}_{message}")
    });
    let feedback: Vec<_> = found.into_iter().map(|stored| RatedMessage::of(stored, &context.config)).collect();
    if !as_table {
        return Ok(reply::json(&Ratings { feedback, next_cursor }));
    }
    let mut response = table::reply(&RatedMessage::of(StoredFeedback::default(), &context.config), &feedback)?;
    // A table has no place for it.
    let next = next_cursor
        .and_then(|next| HeaderValue::try_from(utf8_percent_encode(&next, NON_ALPHANUMERIC).to_string()).ok());
    response.headers_mut().extend(next.map(|next| (http::HeaderName::from_static("x-next-cursor"), next)));
    Ok(response)
}
