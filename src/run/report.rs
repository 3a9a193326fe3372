//! What the operator learns of a run.

use super::Request;
use super::Runner;
use super::ledger::Ledger;
use crate::agui::{Ending, Message, Sequencer, Usage};
use crate::telemetry::RunFigures;

/// The run's log line, metrics and span. `ledger` is absent if no upstream was called.
pub(super) fn report(gateway: &Runner, request: &Request, ending: &Ending, out: &Sequencer, ledger: Option<&Ledger>) {
    let duration = request.received.elapsed();
    let figures = RunFigures {
        agent: &request.agent.id,
        ending,
        usage: out.usage(),
        repairs: out.repairs(),
        retries: ledger.map_or(0, |ledger| ledger.retries),
        first_token: ledger.and_then(|ledger| ledger.first_output).map(|at| at.into_std() - request.received),
        duration,
        overhead: duration.saturating_sub(ledger.map(|ledger| ledger.upstream_time).unwrap_or_default()),
    };
    gateway.metrics.record_run(&figures);
    request.span.end(&request.request_id, &figures);
    let error = ledger.and_then(|ledger| Some((ledger.error.as_deref()?, ledger)));
    macro_rules! log {
        ($level:ident) => {
            tracing::$level!(
                request_id = request.request_id,
                trace_id = %request.span.trace_id(),
                agent = figures.agent,
                caller = request.caller.owner,
                thread = request.input.thread_id,
                run = request.input.run_id,
                outcome = ending.label(),
                reason = if let Ending::Failed(reason) = ending { Some(reason.name()) } else { None },
                ms = duration.as_millis() as u64,
                tokens = Some(Usage::tokens(out.usage())).filter(|count| *count > 0),
                upstream_status = error.and_then(|(error, _)| error.status).map(|status| status.as_u16()),
                upstream_error = error.map(|(error, ledger)| scrubbed(&error.detail, request, ledger)),
                "run"
            )
        };
    }
    if let Ending::Failed(_) = ending { log!(warn) } else { log!(info) }
}

/// Upstream error text may quote credentials and the request. Both are blanked before it reaches the log.
fn scrubbed(detail: &str, request: &Request, ledger: &Ledger) -> String {
    const READ: usize = 32 << 10;
    const KEPT: usize = 2 << 10;
    const SHORTEST_QUOTE: usize = 8;
    let mut text = detail[..detail.floor_char_boundary(READ)].to_owned();
    let tokens = request.headers.values().filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
    for secret in request.agent.upstream.secrets().chain(tokens.filter(|token| token.len() >= SHORTEST_QUOTE)) {
        text = text.replace(secret.rsplit(' ').next().unwrap_or(secret), "[secret]");
    }
    let said = ledger.history.iter().rev().take(64).map(Message::text);
    for said in said.chain(request.input.context.iter().map(|entry| entry.value.as_str().into())) {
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
