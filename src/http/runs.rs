//! The run routes.

use std::sync::Arc;
use std::time::Instant;

use super::context::Context;
use super::reply::{self, Response};
use crate::agui::{Dialect, RunInput};
use crate::config::Agent;
use crate::refusal::Refusal;
use crate::run;

pub async fn run(context: &mut Context, agent: Option<&str>) -> Result<Response, Refusal> {
    let (agent, detached) = (context.agent(agent)?, context.query().flag("detach")?);
    let input = RunInput::parse(context.json().await?, context.contract, context.config.limits.input)?;
    start(context, agent, input, detached).await
}

pub async fn start(context: &Context, agent: Arc<Agent>, input: RunInput, detached: bool) -> Result<Response, Refusal> {
    if !input.extra.is_empty() {
        tracing::debug!(
            request_id = context.request_id,
            count = input.extra.len(),
            "the request has members that AG-UI 1.1 does not define"
        );
    }
    if input.unknown_parts > 0 {
        let (request_id, count) = (context.request_id.as_str(), input.unknown_parts);
        tracing::warn!(request_id, count, "skipped a content part: its type is unknown");
    }
    let span = context.gateway.tracer.start_run(&context.head.headers);
    let mut headers = agent.upstream_headers(&context.principal, &context.head.headers);
    span.inject(&mut headers);
    let request = run::Request {
        config: Arc::clone(&context.config),
        caller: context.principal.caller.clone(),
        account: context.account(),
        dialect: Dialect { contract: context.contract, versioned: input.versioned },
        request_id: context.request_id.clone(),
        received: Instant::now(),
        agent,
        input,
        detached,
        headers,
        span,
    };
    let (subscriber, headers) = run::start(&context.gateway.runner, request).await?;
    Ok(reply::events(Some(subscriber), headers))
}
