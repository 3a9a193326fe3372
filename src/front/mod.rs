//! The HTTP edge. Every request goes the same way: CORS, route, origin check, authentication, handler.

mod admin;
mod agents;
mod approvals;
mod body;
mod connections;
mod context;
mod copilotkit;
mod feedback;
mod history;
mod openapi;
mod operator;
mod origin;
mod paging;
mod period;
mod playground;
mod reply;
mod routes;
mod runs;
mod screening;
mod sign_in;
mod table;
mod threads;
mod usage;
mod visitors;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use http::header::{self, HeaderName, HeaderValue};
use hyper::body::Incoming;
use serde_json::json;
use tower::{Layer, ServiceExt, service_fn};

pub use self::admin::admin_service;
use self::context::Context;
use self::copilotkit::Verb;
pub use self::reply::Response;
use self::routes::{Found, Names, Operation};
use self::threads::{files, messages};
use crate::audit;
use crate::gateway::Gateway;
use crate::memory::off_worker_when_large;
use crate::refusal::{Cause, Refusal};
use crate::store::AuditEvent;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// What a connection is served by.
pub trait Handler:
    tower::Service<http::Request<Incoming>, Response = Response, Error = Infallible, Future: Send + 'static>
    + Clone
    + Send
    + 'static
{
}

impl<S> Handler for S where
    S: tower::Service<http::Request<Incoming>, Response = Response, Error = Infallible, Future: Send + 'static>
        + Clone
        + Send
        + 'static
{
}

/// CORS is outermost, so that a preflight needs no token and a page can read a refusal.
pub fn public_service(gateway: Arc<Gateway>, peer: IpAddr) -> impl Handler {
    service_fn(move |request: http::Request<Incoming>| {
        origin::warn_of_refused_preflight(&gateway, &request);
        let cors = request.headers().contains_key(header::ORIGIN).then(|| origin::cors(&gateway));
        let gateway = Arc::clone(&gateway);
        // Boxed, or every connection would keep room for the largest handler for as long as it is open.
        let answer =
            move |request| respond(Box::new(Context::new(Arc::clone(&gateway), peer, request))).map(Ok).boxed();
        match cors {
            Some(cors) => cors.layer(service_fn(answer)).oneshot(request).boxed(),
            None => answer(request),
        }
    })
}

async fn respond(mut context: Box<Context>) -> Response {
    let (operation, names) = match route_and_sign_in(&mut context).await {
        Ok(route) => route,
        Err(refusal) => {
            audit_if_forbidden(&context, &refusal).await;
            return finish(*context, Err(refusal));
        }
    };
    let memory = context.memory.clone();
    let handle = async move {
        let answer = dispatch(&mut context, operation, names).await;
        if let Err(refusal) = &answer {
            audit_if_forbidden(&context, refusal).await;
        }
        finish(*context, answer)
    };
    off_worker_when_large(memory, Box::pin(handle)).await
}

/// With the route's pattern and not its path, which could hold anything.
async fn audit_if_forbidden(context: &Context, refusal: &Refusal) {
    let (gateway, caller) = (&context.gateway, &context.principal.caller.owner);
    if refusal.0.cause == Cause::Forbidden && gateway.quotas.may_audit_refusal(context.principal.name_for_limits()) {
        let details = json!({"route": context.route_name(), "reason": refusal.0.message});
        let (thread, owner) = refusal.0.thread.clone().unzip();
        let event = AuditEvent { thread, owner, ..audit::event("forbidden", caller, details) };
        audit::record(&*gateway.store, vec![event], context.asked_at).await;
    }
}

fn finish(context: Context, answer: Result<Response, Refusal>) -> Response {
    let mut response = answer.unwrap_or_else(|refusal| {
        let (_, code) = refusal.0.cause.status_and_code();
        context.gateway.metrics.record_refusal(code);
        tracing::debug!(request_id = context.request_id, code, path = context.uri.path(), "refused");
        reply::refusal(refusal, context.contract)
    });
    let headers = response.headers_mut();
    headers.extend(HeaderValue::from_str(&context.request_id).map(|id| (REQUEST_ID, id)));
    if context.gateway.live.is_draining() && context.version == http::Version::HTTP_11 {
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response.body_mut().hold(context.memory.clone());
    context.discard_body();
    response
}

async fn route_and_sign_in(context: &mut Context) -> Result<(Operation, Names), Refusal> {
    let config = Arc::clone(&context.config);
    let (contract, found) = routes::find(&context.method, context.uri.path(), &config);
    context.contract = contract;
    let Found { route, operation, names } = found?;
    context.route = route;
    if operation.is_public() {
        return Ok((operation, names));
    }
    origin::check(context)?;
    sign_in::sign_in(context, operation).await?;
    Ok((operation, names))
}

/// Large handlers are boxed, so that a run's request does not carry room for them.
async fn dispatch(context: &mut Context, operation: Operation, names: Names) -> Result<Response, Refusal> {
    let config = Arc::clone(&context.config);
    let (agent, thread) = (names.agent.as_deref(), names.thread.as_deref().unwrap_or_default());
    if let Operation::CopilotKit(Verb::Run | Verb::Suggest) = operation
        && let Ok(agent) = copilotkit::agent(context, agent.unwrap_or_default())
    {
        runs::check_limits(context, &agent)?;
    }
    match operation {
        Operation::Run(_) => runs::run(context, agent).await,
        Operation::Agents => Ok(agents::list(context)),
        Operation::ListThreads => Box::pin(threads::list(context)).await,
        Operation::ReadThread => Box::pin(threads::read(context, thread)).await,
        Operation::RenameThread => Box::pin(threads::rename(context, thread)).await,
        Operation::DeleteThread => Box::pin(threads::delete(context, thread)).await,
        Operation::Messages => Box::pin(messages::list(context, thread)).await,
        Operation::Events => Box::pin(threads::events(context, thread)).await,
        Operation::Runs => Box::pin(history::of_thread(context, thread)).await,
        Operation::SetFeedback => {
            Box::pin(feedback::set(context, thread, names.message.as_deref().unwrap_or_default())).await
        }
        Operation::Cancel => Box::pin(threads::cancel(context, thread)).await,
        Operation::ListApprovals => approvals::list(context).await,
        Operation::AnswerApproval => {
            Box::pin(approvals::answer(context, names.approval.as_deref().unwrap_or_default())).await
        }
        Operation::WithdrawApproval => {
            Box::pin(approvals::withdraw(context, names.approval.as_deref().unwrap_or_default())).await
        }
        Operation::Upload => files::upload(context).await,
        Operation::ListFiles => files::list(context).await,
        Operation::ReadFile => files::read(context, names.file.as_deref().unwrap_or_default()).await,
        Operation::DeleteFile => files::delete(context, names.file.as_deref().unwrap_or_default()).await,
        Operation::ListConnections => connections::list(context).await,
        Operation::Connect => Box::pin(connections::finish(context, names.server.as_deref().unwrap_or_default())).await,
        Operation::Disconnect => Box::pin(connections::end(context, names.server.as_deref().unwrap_or_default())).await,
        Operation::ConnectionCallback => Ok(Box::pin(connections::callback(context)).await),
        Operation::ClientDocument => connections::client_document(context),
        Operation::MintVisitor => visitors::mint(context),
        Operation::ClaimVisitor => visitors::claim(context).await,
        Operation::Usage => usage::own(context).await,
        Operation::Operator(task) => Box::pin(operator::answer(context, task, &names)).await,
        Operation::CopilotKit(call) => Box::pin(copilotkit::rest(context, call, &names)).await,
        Operation::CopilotKitSingle => Box::pin(copilotkit::single(context)).await,
        Operation::Health => Ok(admin::health()),
        Operation::Ready => admin::readiness(&context.gateway).await,
        Operation::OpenApi => Ok(openapi::answer(&config)),
        Operation::Playground => playground::file(context, names.file.as_deref().unwrap_or_default()),
        Operation::Markdown => playground::render(context).await,
    }
}
