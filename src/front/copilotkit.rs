//! CopilotKit's runtime protocol, as REST routes and as its single endpoint.

use std::sync::Arc;

use http::HeaderMap;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::agents::ListedAgent;
use super::context::{Context, Query};
use super::reply::{self, Done, Response};
use super::routes::{self, Found, Names, Operation};
use super::runs::Mode;
use super::{agents, runs, threads};
use crate::agui::{Contract, Dialect, InvalidInput, Reason, RunBody, RunIds, RunInput, StatePlace};
use crate::config::{Agent, Config};
use crate::engine;
use crate::live::{self, Until};
use crate::refusal::{Cause, Refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Info,
    Run,
    Suggest,
    Connect,
    Stop,
    List,
    Rename,
    Archive,
    Delete,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuntimeInfo {
    version: &'static str,
    mode: &'static str,
    suggestions: bool,
    a2ui_enabled: bool,
    a2ui: A2ui,
    #[schemars(with = "std::collections::HashMap<String, ListedAgent>")]
    agents: IndexMap<String, ListedAgent>,
    thread_endpoints: ThreadEndpoints,
    single_route: SingleRoute,
    telemetry_disabled: bool,
}

#[derive(Serialize, JsonSchema)]
struct A2ui {
    enabled: bool,
    agents: Vec<String>,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ThreadEndpoints {
    list: bool,
    inspect: bool,
    mutations: bool,
    realtime_metadata: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct SingleRoute {
    resource_operations: bool,
    thread_endpoints: ThreadEndpoints,
}

#[derive(Serialize, JsonSchema)]
pub struct Stopped {
    stopped: bool,
}

pub async fn rest(context: &mut Context, call: Verb, names: &Names) -> Result<Response, Refusal> {
    let body = context.optional_run_body(StatePlace::Top).await?.unwrap_or_default();
    answer(context, call, names, context.query(), body).await
}

/// `{method, params, body}` stands for one of the REST routes.
pub async fn single(context: &mut Context) -> Result<Response, Refusal> {
    let mut whole = context.run_body(StatePlace::InEnvelope).await?;
    let body = whole.take_enclosed();
    let envelope = whole.value;
    let param = |name: &str| {
        let value = envelope["params"][name].as_str().map(str::to_owned);
        value.ok_or_else(|| InvalidInput::new(format!("params.{name}"), "is required"))
    };
    let for_agent = || Ok::<_, InvalidInput>(Names { agent: Some(param("agentId")?), ..Names::default() });
    let target = param("path").unwrap_or_default();
    let (path, query) = target.split_once('?').unwrap_or((&target, ""));
    let (call, names) = match envelope["method"].as_str() {
        Some("info") => (Verb::Info, Names::default()),
        Some("agent/run") => (Verb::Run, for_agent()?),
        Some("agent/suggest") => (Verb::Suggest, for_agent()?),
        Some("agent/connect") => (Verb::Connect, for_agent()?),
        Some("agent/stop") => (Verb::Stop, Names { thread: Some(param("threadId")?), ..for_agent()? }),
        Some("resource/request") => {
            let method =
                param("httpMethod").map_or(Ok(http::Method::GET), |method| method.to_ascii_uppercase().parse());
            let method = method.map_err(|_| InvalidInput::new("params.httpMethod", "is not an HTTP method"))?;
            match routes::find(&method, &format!("/copilotkit/{path}"), &context.config).1? {
                Found { operation: Operation::CopilotKit(call), names, .. } => (call, names),
                _ => return Err(Cause::NotFound.because("there is no such resource")),
            }
        }
        _ => {
            return Err(InvalidInput::new(
                "method",
                "must be info, agent/run, agent/suggest, agent/connect, agent/stop or resource/request",
            )
            .into());
        }
    };
    answer(context, call, &names, Query(query), body).await
}

async fn answer(
    context: &Context,
    call: Verb,
    names: &Names,
    query: Query<'_>,
    body: RunBody,
) -> Result<Response, Refusal> {
    let thread = names.thread.as_deref().unwrap_or_default();
    let agent = || agent(context, names.agent.as_deref().unwrap_or_default());
    let input = |body| RunInput::parse(body, Contract::V1, context.config.limits.input);
    match call {
        Verb::Info => Ok(info(context)),
        Verb::Run => start(context, agent()?, input(body)?).await,
        Verb::Suggest => runs::start(context, agent()?, input(body)?, Mode::Suggestion).await,
        Verb::Connect => connect(context, &*agent()?, &input(body)?).await,
        Verb::Stop => agent().map(|_| stop(context, thread, body.value["runId"].as_str()))?.await,
        Verb::List => list(context, query).await,
        Verb::Rename => update(context, thread, &body.value).await,
        Verb::Archive => update(context, thread, &json!({"archived": true})).await,
        Verb::Delete => threads::delete(context, thread).await.map(|_| reply::json(&Done {})),
    }
}

/// A page that names no agent asks for `default`.
pub fn agent(context: &Context, id: &str) -> Result<Arc<Agent>, Refusal> {
    context.agent(Some(id).filter(|id| *id != Config::DEFAULT_ALIAS || context.config.agent(Some(id)).is_some()))
}

fn info(context: &Context) -> Response {
    let default = agent(context, Config::DEFAULT_ALIAS).ok();
    let named = agents::usable(context).flat_map(|agent| agent.ids().map(move |id| (id, agent)));
    let all = named.chain(default.as_deref().map(|agent| (Config::DEFAULT_ALIAS, agent)));
    let with_a2ui: Vec<_> = all.clone().filter(|(_, agent)| agent.tools.a2ui).map(|(id, _)| id.to_owned()).collect();
    let thread_endpoints =
        ThreadEndpoints { list: threads::may_list(context), inspect: false, mutations: true, realtime_metadata: false };
    reply::json(&RuntimeInfo {
        version: env!("CARGO_PKG_VERSION"),
        mode: "sse",
        suggestions: true,
        a2ui_enabled: !with_a2ui.is_empty(),
        a2ui: A2ui { enabled: !with_a2ui.is_empty(), agents: with_a2ui },
        agents: all.map(|(id, agent)| (id.to_owned(), agents::describe(context, agent))).collect(),
        thread_endpoints,
        single_route: SingleRoute { resource_operations: true, thread_endpoints },
        telemetry_disabled: true,
    })
}

/// Here a closed connection is a reload and not a stop, so the run is detached.
async fn start(context: &Context, agent: Arc<Agent>, input: RunInput) -> Result<Response, Refusal> {
    let ids =
        RunIds { thread: input.thread_id.clone(), run: input.run_id.clone(), request: context.request_id.clone() };
    let dialect = Dialect::new(Contract::V1, input.versioned);
    match runs::start(context, agent, input, Mode::CopilotKit).await {
        // The page knows a locked thread only by this event; a 409 is a generic failure to it.
        Err(refusal) if refusal.0.cause == Cause::ThreadBusy => {
            context.gateway.metrics.record_refusal(Cause::ThreadBusy.status_and_code().1);
            Ok(reply::events(
                Some(engine::failed_stream(&context.gateway.live, ids, dialect, Reason::ThreadBusy)),
                HeaderMap::new(),
            ))
        }
        answer => answer,
    }
}

async fn connect(context: &Context, agent: &Agent, input: &RunInput) -> Result<Response, Refusal> {
    match threads::find(context, &input.thread_id, &[agent]).await? {
        None => Ok(reply::events(None, HeaderMap::new())),
        Some(thread) if thread.agent != agent.id => {
            Err(Cause::WrongAgent.because("the thread belongs to another agent"))
        }
        Some(thread) => {
            // The page sends nothing while this stream is open, so it stays so only for runs that are about to begin.
            let until = thread.has_queue.then_some(Until::Idle);
            threads::watch(context, thread, input.versioned, Some(&input.run_id), until).await
        }
    }
}

/// A late stop for an earlier run must not end the one that has followed it.
async fn stop(context: &Context, id: &str, run_id: Option<&str>) -> Result<Response, Refusal> {
    let mut thread = threads::stored(context, id).await?;
    let mut was_queued = false;
    if let Some((busy, run_id)) = thread.as_ref().filter(|thread| thread.has_queue).zip(run_id) {
        was_queued = live::cancel_queued(&context.gateway.live, busy, run_id).await?;
        // It may have begun meanwhile.
        thread = threads::stored(context, id).await?;
    }
    let current =
        thread.filter(|thread| run_id.is_none() || thread.last_run.as_deref().map(|run| run.id.as_str()) == run_id);
    let stopped = match current {
        Some(thread) => live::cancel(&context.gateway.live, &thread).await?,
        None => false,
    };
    Ok(reply::json(&Stopped { stopped: stopped || was_queued }))
}

async fn update(context: &Context, id: &str, changes: &Value) -> Result<Response, Refusal> {
    threads::update(context, threads::own(context, id).await?, changes).await?;
    Ok(reply::json(&Done {}))
}

async fn list(context: &Context, query: Query<'_>) -> Result<Response, Refusal> {
    let asked = query.get("agentId");
    let agent = asked.as_deref().map(|id| agent(context, id)).transpose()?;
    let mut page =
        threads::page(context, query, agent.map(|agent| agent.id.clone()), query.flag("includeArchived")?).await?;
    if let Some(asked) = asked {
        page.threads.iter_mut().for_each(|thread| thread.agent_id.clone_from(&asked));
    }
    Ok(reply::json(&page))
}
