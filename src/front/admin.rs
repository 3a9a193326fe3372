//! Probes, and the admin listener.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use tokio::runtime::Handle;

use super::Handler;
use super::reply::{self, Response};
use crate::agui::Contract;
use crate::gateway::Gateway;
use crate::refusal::{Cause, Refusal};

pub fn admin_service(gateway: Arc<Gateway>, workers: Arc<[Handle]>) -> impl Handler {
    tower::service_fn(move |request: http::Request<_>| {
        let (gateway, workers) = (Arc::clone(&gateway), Arc::clone(&workers));
        async move {
            let answer = match request.uri().path().trim_end_matches('/') {
                "/metrics" => Ok(metrics(&gateway, &workers)),
                "/healthz" => Ok(health()),
                "/readyz" => readiness(&gateway).await,
                _ => Err(Cause::NotFound.because("the admin listener serves /metrics, /healthz and /readyz")),
            };
            Ok(answer.unwrap_or_else(|refusal| reply::refusal(refusal, Contract::V1)))
        }
    })
}

#[derive(Serialize, JsonSchema)]
pub struct Health {
    status: &'static str,
}

pub fn health() -> Response {
    reply::json(&Health { status: "ok" })
}

pub async fn readiness(gateway: &Gateway) -> Result<Response, Refusal> {
    if gateway.live.is_draining() {
        return Err(Cause::Draining.because("the gateway is shutting down"));
    }
    gateway.store.check().await?;
    Ok(health())
}

fn metrics(gateway: &Gateway, workers: &[Handle]) -> Response {
    let tasks: usize = workers.iter().map(|worker| worker.metrics().num_alive_tasks()).sum();
    gateway.metrics.runtime_tasks.set(tasks as i64);
    gateway.metrics.active_runs.set(gateway.quotas.running() as i64);
    gateway.metrics.reserved_memory.set(gateway.memory.reserved() as i64);
    reply::whole("application/openmetrics-text; version=1.0.0; charset=utf-8", gateway.metrics.render())
}
