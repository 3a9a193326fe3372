//! What the operator learns of a run.

use std::time::Duration;

use tokio::time::Instant;

use super::Request;
use crate::agui::{Ending, Message, Sequencer, Transcript, Usage};
use crate::telemetry::{Metrics, RunFigures};
use crate::thread::Figures;
use crate::upstream::UpstreamError;

/// How a run's dealings with its upstream went.
#[derive(Default)]
pub(super) struct UpstreamRecord {
    /// Whether any request may have cost tokens.
    pub(super) may_have_worked: bool,
    pub(super) retries: u64,
    /// Once a fallback has taken over, it takes the run's later turns too.
    pub(super) fallbacks_used: usize,
    pub(super) first_output: Option<Instant>,
    pub(super) time: Duration,
    last_error: Option<Box<UpstreamError>>,
}

impl UpstreamRecord {
    /// Keeps `error` for the log, and returns the ending that the client gets for it.
    pub(super) fn fail(&mut self, error: UpstreamError) -> Ending {
        let ending = Ending::Failed(error.reason);
        self.last_error = Some(Box::new(error));
        ending
    }
}

/// What the thread keeps of its last run.
pub(super) fn figures(request: &Request, out: &Sequencer, upstream: &UpstreamRecord) -> Figures {
    Figures {
        duration_ms: request.received.elapsed().as_millis() as u64,
        first_output_ms: upstream.first_output.map(|at| (at.into_std() - request.received).as_millis() as u64),
        tokens: Some(Usage::tokens(out.usage())).filter(|count| *count > 0),
    }
}

/// The run's log line, metrics and span.
pub(super) fn report(
    metrics: &Metrics,
    request: &Request,
    ending: &Ending,
    out: &Sequencer,
    upstream: &UpstreamRecord,
) {
    let duration = request.received.elapsed();
    let figures = RunFigures {
        agent: &request.agent.id,
        ending,
        usage: out.usage(),
        repairs: out.repairs(),
        retries: upstream.retries,
        first_token: upstream.first_output.map(|at| at.into_std() - request.received),
        duration,
        overhead: duration.saturating_sub(upstream.time),
    };
    metrics.record_run(&figures);
    request.span.end(&request.request_id, &figures);
    let error = upstream.last_error.as_deref();
    let (answering_agent, _) = request.route(upstream.fallbacks_used);
    let cached_tokens = out.usage().iter().filter_map(|usage| usage.cached_input_tokens).reduce(u64::saturating_add);
    let hints = request.hints.lock().join(". ");
    macro_rules! log {
        ($level:ident) => {
            tracing::$level!(
                request_id = request.request_id,
                trace_id = %request.span.trace_id(),
                agent = figures.agent,
                caller = request.caller.owner,
                thread = request.input.thread_id,
                run = request.input.run_id,
                model = answering_agent.upstream.adapter.model().map(|model| model.name.as_str()),
                outcome = ending.label(),
                reason = if let Ending::Failed(reason) = ending { Some(reason.name()) } else { None },
                ms = duration.as_millis() as u64,
                tokens = Some(Usage::tokens(out.usage())).filter(|count| *count > 0),
                cached_tokens,
                upstream_status = error.and_then(|error| error.status).map(|status| status.as_u16()),
                upstream_error = error.map(|error| scrubbed(&error.detail, request, upstream, out.transcript())),
                hint = (!hints.is_empty()).then_some(tracing::field::display(&hints)),
                "run"
            )
        };
    }
    if let Ending::Failed(_) = ending { log!(warn) } else { log!(info) }
}

/// Upstream error text may quote credentials and the request. Both are blanked before it reaches the log.
fn scrubbed(detail: &str, request: &Request, upstream: &UpstreamRecord, transcript: &Transcript) -> String {
    const READ: usize = 32 << 10;
    const KEPT: usize = 2 << 10;
    const SHORTEST_QUOTE: usize = 8;
    let mut text = detail[..detail.floor_char_boundary(READ)].to_owned();
    let (agent, headers) = request.route(upstream.fallbacks_used);
    let tokens = headers.values().filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
    for secret in agent.upstream.secrets().chain(tokens.filter(|token| token.len() >= SHORTEST_QUOTE)) {
        text = text.replace(secret.rsplit(' ').next().unwrap_or(secret), "[secret]");
    }
    // A validation error of Pydantic's quotes whatever it refused.
    if let Some(at) = ["\"input\":", "'input':", "input_value="].iter().filter_map(|mark| text.find(mark)).min() {
        text.replace_range(at.., "[conversation content]");
    }
    let said = transcript.all().rev().take(64).map(Message::text);
    for said in said.chain(request.input.context.iter().map(|entry| entry.value.as_str().into())) {
        // Only its quotation marks tell a short message from the error's own words.
        if (1..SHORTEST_QUOTE * 4).contains(&said.len()) {
            for mark in ["\\\"", "\"", "'", "`"] {
                text = text.replace(&format!("{mark}{said}{mark}"), "[conversation content]");
            }
        }
        // A quote may be escaped or cut short, so all that follows its opening words goes.
        let opening =
            said.split(['"', '\\', '\n', '\'']).find(|piece| piece.len() >= SHORTEST_QUOTE).unwrap_or_default();
        if let Some(at) = text.find(&opening[..opening.floor_char_boundary(24)]).filter(|_| !opening.is_empty()) {
            text.replace_range(at.., "[conversation content]");
        }
    }
    text.truncate(text.floor_char_boundary(KEPT));
    text
}
