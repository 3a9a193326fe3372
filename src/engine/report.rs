//! What the operator learns of a run.

use std::time::Duration;

use tokio::time::Instant;

use super::RunContext;
use super::steps_report::report_guards;
use super::stops::Abort;
use crate::agui::{Ending, Message, Sequencer, Transcript, Usage};
use crate::telemetry::RunFigures;
use crate::thread::{Figures, Purpose};

/// What the run's log line and metrics say besides its ending.
#[derive(Default)]
pub(super) struct RunLog {
    pub(super) retries: u64,
    pub(super) upstream_time: Duration,
    /// The upstream's status, and the words of the last failure.
    failure: Option<(Option<u16>, String)>,
}

impl RunLog {
    pub(super) fn note(&mut self, abort: Abort) {
        match abort {
            Abort::Stopped(_) => {}
            Abort::Upstream(error) => self.failure = Some((error.status.map(|status| status.as_u16()), error.detail)),
            Abort::Gateway(_, cause) => self.failure = Some((None, cause)),
        }
    }
}

/// What the run's record keeps.
pub(super) fn figures(context: &RunContext, out: &Sequencer, first_output: Option<Instant>) -> Figures {
    Figures {
        duration_ms: context.received.elapsed().as_millis() as u64,
        first_output_ms: first_output.map(|at| (at.into_std() - context.received).as_millis() as u64),
        tokens: Some(Usage::tokens(out.usage())).filter(|count| *count > 0),
    }
}

/// The run's log line, metrics and span.
pub(super) fn report(
    context: &RunContext,
    ending: &Ending,
    out: &Sequencer,
    first_output: Option<Instant>,
    fallbacks_used: usize,
    log: &RunLog,
) {
    let duration = context.received.elapsed();
    let figures = RunFigures {
        agent: &context.agent.id,
        ending,
        usage: out.usage(),
        repairs: out.repairs(),
        retries: log.retries,
        first_token: first_output.map(|at| at.into_std() - context.received),
        duration,
        overhead: duration.saturating_sub(log.upstream_time),
    };
    let metrics = &context.engine.metrics;
    match context.purpose {
        Purpose::Chat | Purpose::Suggestion => metrics.record_run(&figures),
        Purpose::Title | Purpose::AppRequest => metrics.record_tokens(&figures),
    }
    report_guards(context);
    context.span.end(&context.request_id, &figures);
    let error = log.failure.as_ref();
    let (answering_agent, _) = context.route(fallbacks_used);
    let cached_tokens = out.usage().iter().filter_map(|usage| usage.cached_input_tokens).reduce(u64::saturating_add);
    let hints = context.hints.lock().join(". ");
    macro_rules! log {
        ($level:ident) => {
            tracing::$level!(
                request_id = context.request_id,
                trace_id = %context.span.trace_id(),
                agent = figures.agent,
                caller = context.principal.caller.owner,
                thread = context.input.thread_id,
                run = context.input.run_id,
                model = answering_agent.upstream.adapter.model().map(|model| model.name.as_str()),
                outcome = ending.label(),
                reason = if let Ending::Failed(reason) = ending { Some(reason.name()) } else { None },
                ms = duration.as_millis() as u64,
                tokens = Some(Usage::tokens(out.usage())).filter(|count| *count > 0),
                cached_tokens,
                upstream_status = error.and_then(|(status, _)| *status),
                upstream_error = error.map(|(_, detail)| scrubbed(detail, context, fallbacks_used, out.transcript())),
                hint = (!hints.is_empty()).then_some(tracing::field::display(&hints)),
                "run"
            )
        };
    }
    if let Ending::Failed(_) = ending { log!(warn) } else { log!(info) }
}

/// Upstream error text may quote credentials and the request. Both are blanked before it reaches the log.
fn scrubbed(detail: &str, context: &RunContext, fallbacks_used: usize, transcript: &Transcript) -> String {
    const READ: usize = 32 << 10;
    const KEPT: usize = 2 << 10;
    const SHORTEST_QUOTE: usize = 8;
    let (agent, headers) = context.route(fallbacks_used);
    let mut text = agent.upstream.without_secrets(detail[..detail.floor_char_boundary(READ)].to_owned(), headers);
    // A validation error of Pydantic's quotes whatever it refused.
    if let Some(at) = ["\"input\":", "'input':", "input_value="].iter().filter_map(|mark| text.find(mark)).min() {
        text.replace_range(at.., "[conversation content]");
    }
    let said = transcript.all().rev().take(64).map(Message::text);
    for said in said.chain(context.input.context.iter().map(|entry| entry.value.as_str().into())) {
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
