//! The operator routes. They read and erase; none runs an agent or answers an interrupt.

mod audit_trail;
mod export;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

pub use self::audit_trail::AuditTrail;
pub use self::export::schema as export_schema;
use super::context::Context;
use super::reply::{self, Response};
use super::routes::Names;
use super::threads::Details;
use super::{feedback, history, messages, threads, usage};
use crate::agui::{InvalidInput, View};
use crate::audit;
use crate::auth::Caller;
use crate::clock;
use crate::lifecycle::erasure::Erasure;
use crate::refusal::{Cause, Refusal};
use crate::store::AuditEvent;
use crate::thread::Thread;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Usage,
    Audit,
    Runs,
    Feedback,
    ListThreads,
    ReadThread,
    Messages,
    Export,
    Erase,
}

/// The caller is known to be an operator. Nothing is shown before the access is on record.
pub async fn answer(context: &Context, task: Task, names: &Names) -> Result<Response, Refusal> {
    let whom = names.caller.clone().or_else(|| context.query().get("caller"));
    let thread = match &names.thread {
        Some(id) => Some(context.store().thread(id).await?.ok_or_else(no_such_thread)?),
        None => None,
    };
    let caller = || whom.as_deref().filter(|name| Caller::is_owner(name)).ok_or_else(not_a_caller);
    let lists_all = task == Task::ListThreads && whom.is_none() && context.principal.is_local_operator;
    if matches!(task, Task::ListThreads | Task::Export | Task::Erase) && !lists_all {
        caller()?;
    }
    let access = access(context, whom.as_deref(), thread.as_ref());
    if task != Task::Erase {
        audit::require(&*context.gateway.store, access).await?;
    }
    let thread = thread.ok_or_else(no_such_thread);
    match task {
        Task::Usage => usage::report(context, whom).await,
        Task::Audit => audit_trail::list(context, whom).await,
        Task::Runs => history::of_all(context, whom).await,
        Task::Feedback => feedback::list(context, whom).await,
        Task::ListThreads => threads::list_of(context, whom.as_deref()).await,
        Task::ReadThread => read_thread(context, &thread?).await,
        Task::Messages => messages::page(context, &thread?, View::default()).await,
        Task::Export => Ok(export::start(context, caller()?)),
        Task::Erase => erase(context, caller()?).await,
    }
}

fn access(context: &Context, whom: Option<&str>, thread: Option<&Thread>) -> AuditEvent {
    const LONGEST_NAME: usize = 600;
    let (operator, details) = (&context.principal.caller.owner, json!({"route": context.route_name()}));
    match thread {
        Some(thread) => audit::thread_event("operator_access", operator, thread, details),
        None => AuditEvent {
            owner: whom.map(|name| name[..name.floor_char_boundary(LONGEST_NAME)].to_owned()),
            ..audit::event("operator_access", operator, details)
        },
    }
}

fn no_such_thread() -> Refusal {
    Cause::NotFound.because("there is no such thread")
}

fn not_a_caller() -> InvalidInput {
    InvalidInput::new("caller", "must be a name as in the log, such as jwt:alice or key:batch-job")
}

/// With what support needs in order to find a failure in the log, and the thread upstream.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AnyThread {
    #[serde(flatten)]
    details: Details,
    caller: String,
    upstream_thread_id: Option<String>,
}

async fn read_thread(context: &Context, thread: &Thread) -> Result<Response, Refusal> {
    Ok(reply::json(&AnyThread {
        details: Details::of(context, thread).await?,
        caller: thread.owner.clone(),
        upstream_thread_id: context
            .config
            .agent(Some(&thread.agent))
            .map(|agent| agent.upstream_thread_id(thread).to_string()),
    }))
}

async fn erase(context: &Context, caller: &str) -> Result<Response, Refusal> {
    if caller == context.principal.caller.owner && !context.principal.is_local_operator {
        return Err(Cause::Forbidden.because("that would take your name off your own accesses; ask another operator"));
    }
    let gateway = &context.gateway;
    let store = Arc::clone(&gateway.store);
    let (access, operator) = (access(context, Some(caller), None), context.principal.caller.owner.clone());
    let erasure = Erasure {
        store: Arc::clone(&store),
        live: Arc::clone(&gateway.live),
        mcp: Arc::clone(&gateway.engine.mcp),
        config: Arc::clone(&context.config),
        caller: caller.to_owned(),
    };
    // On a task of its own, so that it is finished even if the operator hangs up.
    let work = gateway.live.runs.tasks.spawn(async move {
        audit::record(&*store, vec![access], clock::now()).await;
        let erased = erasure.carry_out().await?;
        let details = json!({"threads": erased.threads, "files": erased.files, "unreached": erased.unreached.len()});
        let event = AuditEvent { owner: Some(erased.pseudonym.clone()), ..audit::event("erasure", &operator, details) };
        audit::record(&*store, vec![event], clock::now()).await;
        Ok::<_, Refusal>(erased)
    });
    Ok(reply::json(&work.await.map_err(|_| Cause::Internal.because("the erasure was cut short; ask again"))??))
}
