//! The thread API.

mod details;
pub mod files;
pub mod messages;

use http::HeaderMap;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

pub use self::details::{Details, ListedThread, interrupts};
use super::agents;
use super::context::{Context, Query};
use super::paging::{next_cursor, place_in_time};
use super::reply::{self, Response};
use crate::agui::{InvalidInput, RunInput};
use crate::auth::Caller;
use crate::clock;
use crate::config::Agent;
use crate::lifecycle::adoption::{Adoption, AdoptionError, adopts_on_first_touch};
use crate::lifecycle::deletion::Deletion;
use crate::live::{self, Until, Watch};
use crate::refusal::{Cause, Refusal};
use crate::store::{Page, ThreadQuery};
use crate::thread::Thread;

const MAX_NAME: usize = 256;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Threads {
    pub threads: Vec<ListedThread>,
    next_cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Cancelled {
    /// Whether there was a run to stop.
    cancelled: bool,
}

/// The thread `id`, if the store has it. Every route that names a thread goes through here.
pub async fn stored(context: &Context, id: &str) -> Result<Option<Thread>, Refusal> {
    let Some(mut thread) = context.store().thread(id).await? else { return Ok(None) };
    context.config.follow_rename(&mut thread.agent);
    if !(context.principal.is_local_operator && context.method == http::Method::GET) {
        context.principal.caller.require_owner_of(&thread)?;
    }
    context
        .principal
        .require(context.config.agent(Some(&thread.agent)).and_then(|agent| agent.permission.as_deref()))?;
    Ok(Some(thread))
}

/// The thread `id`, adopted from the upstream of one of `agents` if the store lacks it.
pub async fn find(context: &Context, id: &str, agents: &[&Agent]) -> Result<Option<Thread>, Refusal> {
    if let Some(thread) = stored(context, id).await? {
        return Ok(Some(thread));
    }
    let principal = &context.principal.for_new_thread();
    let mut missing = Ok(None);
    for agent in agents.iter().filter(|agent| adopts_on_first_touch(agent)) {
        let headers = &agent.upstream_headers(principal, &context.headers);
        let adoption = Adoption { agent, owner: &principal.caller, headers, id, updated_at: clock::now() };
        match adoption.carry_out_if_own(&*context.gateway.store).await {
            // Another agent of the same server may be allowed to adopt it.
            Err(error @ AdoptionError::Unowned) => missing = Err(error.into()),
            Err(error) => return Err(error.into()),
            Ok(_) => {}
        }
        if let Some(thread) = stored(context, id).await? {
            return Ok(Some(thread));
        }
    }
    missing
}

pub async fn own(context: &Context, id: &str) -> Result<Thread, Refusal> {
    let usable: Vec<&Agent> = agents::usable(context).collect();
    find(context, id, &usable).await?.ok_or_else(|| Cause::NotFound.because("there is no such thread"))
}

pub async fn list(context: &Context) -> Result<Response, Refusal> {
    list_of(context, whose_threads(context)?).await
}

pub async fn list_of(context: &Context, owner: Option<&str>) -> Result<Response, Refusal> {
    Ok(reply::json(&page_of(context, owner, context.query(), context.query().get("agentId"), true).await?))
}

/// Anonymous callers are one owner, so all that keeps their threads apart is not knowing the ids.
pub fn may_list(context: &Context) -> bool {
    !context.principal.caller.is_anonymous() || context.principal.is_local_operator
}

pub fn listing_owner(context: &Context) -> Result<&str, Refusal> {
    if !may_list(context) {
        return Err(
            Cause::Forbidden.because("a caller with no credential has no list; get a token from POST /v1/visitors")
        );
    }
    Ok(&context.principal.caller.owner)
}

/// `None` for everybody's.
fn whose_threads(context: &Context) -> Result<Option<&str>, Refusal> {
    Ok(Some(listing_owner(context)?).filter(|_| !context.principal.is_local_operator))
}

/// The caller's threads.
pub async fn page(
    context: &Context,
    query: Query<'_>,
    agent: Option<String>,
    with_archived: bool,
) -> Result<Threads, Refusal> {
    page_of(context, whose_threads(context)?, query, agent, with_archived).await
}

async fn page_of(
    context: &Context,
    owner: Option<&str>,
    query: Query<'_>,
    agent: Option<String>,
    with_archived: bool,
) -> Result<Threads, Refusal> {
    let (limit, before) = (query.limit(50, 200)?, place_in_time(query)?);
    let wanted = ThreadQuery {
        owner: owner.map(str::to_owned),
        agents: agent.map(|id| context.ids_of_agent(id)),
        with_archived,
        page: Page::NewestFirst(before),
        limit: limit + 1,
    };
    let mut threads = context.store().in_turn(context.gateway.store.threads(wanted)).await?;
    let next_cursor = next_cursor(&mut threads, limit, |last| format!("{}_{}", last.updated_at, last.uuid));
    threads.iter_mut().for_each(|thread| context.config.follow_rename(&mut thread.agent));
    Ok(Threads { threads: threads.into_iter().map(ListedThread::from).collect(), next_cursor })
}

pub async fn read(context: &Context, id: &str) -> Result<Response, Refusal> {
    Ok(reply::json(&Details::of(context, &own(context, id).await?).await?))
}

pub async fn rename(context: &mut Context, id: &str) -> Result<Response, Refusal> {
    let thread = own(context, id).await?;
    let body = context.json().await?;
    Ok(reply::json(&ListedThread::from(update(context, thread, &body).await?.summary())))
}

/// Sets `name`, `archived` or both. A `null` or blank name takes the name away.
pub async fn update(context: &Context, mut thread: Thread, body: &Value) -> Result<Thread, Refusal> {
    let archived = match body.get("archived") {
        None | Some(Value::Null) => None,
        Some(Value::Bool(archived)) => Some(*archived),
        Some(_) => return Err(InvalidInput::new("archived", "must be true or false").into()),
    };
    if archived.is_none() || body.get("name").is_some() {
        let mut name = parse_name(body.get("name"))?;
        if let Some(name) = &mut name {
            Box::pin(super::screening::screen(context, &thread, "name", name)).await?;
        }
        thread.name = name;
        context.store().in_turn(context.gateway.store.rename(&thread, thread.name.clone())).await?;
    }
    if let Some(archived) = archived {
        thread.archived = archived;
        context.store().in_turn(context.gateway.store.set_archived(&thread, archived)).await?;
    }
    Ok(thread)
}

fn parse_name(name: Option<&Value>) -> Result<Option<String>, InvalidInput> {
    match name {
        Some(Value::Null) => Ok(None),
        Some(Value::String(name)) if name.chars().count() <= MAX_NAME => {
            Ok(Some(name.trim().to_owned()).filter(|name| !name.is_empty()))
        }
        _ => Err(InvalidInput::new("name", format!("must be a string of at most {MAX_NAME} characters"))),
    }
}

pub async fn delete(context: &Context, id: &str) -> Result<Response, Refusal> {
    const ATTEMPTS: usize = 3;
    let mut thread = own(context, id).await?;
    let gateway = &context.gateway;
    for _ in 0..ATTEMPTS {
        let was_running = live::clear(&gateway.live, &thread).await?;
        if !was_running {
            let (uuid, owner) = (thread.uuid.clone(), Caller::of_thread(&thread));
            let deletion = Deletion::by_owner(&context.config, thread, &context.principal, &context.headers);
            let deletion = deletion.audited(&context.config, &context.principal.caller.owner);
            // On a task of its own, so that it is finished even if the caller hangs up.
            let deleted = gateway.live.runs.tasks.spawn(deletion.carry_out(gateway.store.clone())).await;
            if deleted.map_err(|_| Cause::Internal.because("the thread could not be deleted"))??.is_some() {
                gateway.live.changes.note(&uuid);
                if owner.is_anonymous() {
                    gateway.engine.mcp.end_those_known_as(owner.user_id());
                }
                return Ok(reply::no_content());
            }
        }
        match stored(context, id).await? {
            Some(changed) => thread = changed,
            None => return Ok(reply::no_content()),
        }
    }
    Err(Cause::ThreadBusy.because("the thread has a run that does not stop"))
}

pub async fn events(context: &Context, id: &str) -> Result<Response, Refusal> {
    let thread = own(context, id).await?;
    let versioned = RunInput::is_versioned(context.query().get("protocolVersion").as_deref())?;
    watch(context, thread, versioned, None, context.query().flag("follow")?.then_some(Until::Closed)).await
}

/// With `until`, the stream goes on with later runs.
pub async fn watch(
    context: &Context,
    thread: Thread,
    versioned: bool,
    run_id: Option<&str>,
    until: Option<Until>,
) -> Result<Response, Refusal> {
    let dialect = context.dialect(context.config.agent(Some(&thread.agent)).map(AsRef::as_ref), versioned);
    let watch = Watch {
        dialect,
        last_event_id: context.header("last-event-id"),
        run_id,
        request_id: &context.request_id,
        memory: &context.memory,
    };
    let is_from_queue = watch.last_event_id.and_then(live::queued_run_of).is_some();
    if let Some(until) = until.or(is_from_queue.then_some(Until::RunEnded)) {
        return Ok(reply::following(Box::pin(live::follow(&context.gateway.live, thread, watch, until)).await?));
    }
    // Boxed, or every request would be given room for this, the largest of the handlers.
    let stream = Box::pin(live::watch(&context.gateway.live, thread, watch)).await?;
    Ok(reply::events(Some(stream), HeaderMap::new()))
}

pub async fn cancel(context: &Context, id: &str) -> Result<Response, Refusal> {
    let thread = own(context, id).await?;
    Ok(reply::json(&Cancelled { cancelled: live::cancel(&context.gateway.live, &thread).await? }))
}
