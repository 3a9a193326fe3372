//! The process: listeners, workers, and the way from start to a clean exit.

mod connection;
mod http2;
mod listener;
mod reload;
mod takeovers;
mod tls;
mod unattended;
mod upkeep;
mod workers;

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use self::connection::Connections;
use self::listener::{accept, listen};
use self::workers::Workers;
use crate::config::{Config, Source};
use crate::gateway::Gateway;
use crate::telemetry::{Metrics, Tracer};
use crate::{front, live};

/// Runs until SIGTERM or SIGINT. This thread accepts connections and does the upkeep; workers do the rest.
pub async fn serve(config: Config, source: Source, tracer: Tracer) -> anyhow::Result<Arc<Gateway>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let hangup = signal(SignalKind::hangup())?;
    let open_files = raise_open_files_limit();
    let started_at = crate::clock::now();
    let metrics = Metrics::default();
    let store = config.open_store(metrics.store_latency.clone()).await.context("cannot open the store")?;
    let listener = listen(config.server.listen)?;
    let admin = config.server.admin_listen.map(listen).transpose()?;
    let workers = Workers::start(config.server.workers)?;
    let gateway = Arc::new(Gateway::new(config, store, metrics, tracer));
    announce(&gateway, listener.local_addr()?, admin.as_ref().map(TcpListener::local_addr).transpose()?);

    let connections = Connections::new(&gateway, open_files);
    let serving = async {
        tokio::join!(
            accept(Some(listener), |stream, peer| connections.serve_public(&workers, stream, peer)),
            accept(admin, |stream, _| connections
                .serve_admin(stream, front::admin_service(gateway.clone(), workers.handles()))),
            live::coordinate(gateway.live.clone()),
            reload::watch(&gateway, source, hangup),
            takeovers::run(&gateway, &workers),
            unattended::run(&gateway, &workers),
            upkeep::run(&gateway, started_at),
        )
    };
    let until_drained = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        drain(&gateway, async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }).await;
    };
    // The listeners stay open during the drain, so that probes can see it and readers can still attach.
    tokio::select! { _ = serving => {}, () = until_drained => {} }
    tokio::join!(connections.close(), gateway.engine.mcp.close());
    workers.stop();
    Ok(gateway)
}

/// Returns the limit that is then in force.
fn raise_open_files_limit() -> u64 {
    rlimit::increase_nofile_limit(u64::MAX).unwrap_or_else(|error| {
        tracing::warn!(%error, "the limit on open files cannot be raised");
        rlimit::Resource::NOFILE.get_soft().unwrap_or(u64::MAX)
    })
}

/// Lets runs finish for `server.drain`, or until a second signal, and then ends the rest.
async fn drain(gateway: &Gateway, second_signal: impl AsyncFnOnce()) {
    const LAST_COMMITS: Duration = Duration::from_secs(10);
    let tasks = &gateway.live.runs.tasks;
    gateway.live.begin_draining();
    tasks.close();
    tracing::info!(runs = gateway.quotas.running(), "draining");
    tokio::select! { _ = timeout(gateway.config.load().server.drain, tasks.wait()) => {}, () = second_signal() => {} }
    let stop_the_rest = async {
        // Repeated, for a run that was still being admitted.
        while !tasks.is_empty() {
            gateway.live.shut_down();
            sleep(Duration::from_millis(20)).await;
        }
    };
    if timeout(LAST_COMMITS, stop_the_rest).await.is_err() {
        tracing::error!(runs = gateway.quotas.running(), "some runs did not end in time");
    }
}

fn announce(gateway: &Gateway, address: SocketAddr, admin: Option<SocketAddr>) {
    let config = gateway.config.load();
    let origin = format!("{}://{address}", if config.server.tls.is_some() { "https" } else { "http" });
    let mut lines = vec![format!("agui-gateway listening on {origin}")];
    lines.extend(admin.map(|admin| format!("admin listening on http://{admin}")));
    for agent in &config.agents {
        lines.push(format!("agent {} ({}) {}", agent.id, agent.upstream.kind, agent.description).trim_end().to_owned());
    }
    let token = config.auth.is_none().then(|| gateway.operator_token.expose());
    lines.extend(match (config.server.playground, token) {
        (true, Some(token)) => Some(format!("playground at {origin}/#token={token}")),
        (true, None) => Some(format!("playground at {origin}/")),
        (false, token) => token.map(|token| format!("operator's token: {token}")),
    });
    let agent_segment = match (config.agent(None), config.agents.first()) {
        (None, Some(first)) => format!("/{}", first.id),
        _ => String::new(),
    };
    let needs_token = config.auth.as_ref().is_some_and(|auth| !auth.allow_anonymous);
    lines.push(format!(
        "try: curl -N {origin}/v1/ag-ui{agent_segment}{} -H 'content-type: application/json' -d '{}'",
        if needs_token { " -H \"authorization: Bearer $TOKEN\"" } else { "" },
        r#"{"threadId":"t'$RANDOM'","runId":"r1","messages":[{"role":"user","content":"Hello"}]}"#,
    ));
    // Nobody need be reading, and `println!` would panic on a closed pipe.
    writeln!(std::io::stdout(), "{}", lines.join("\n")).ok();
}
