//! The spans and metrics of a run's turns, calls and guards. They are made from its record, once it has ended.

use opentelemetry::KeyValue;
use opentelemetry::trace::SpanKind;

use super::RunContext;
use crate::agui::Ending;
use crate::telemetry::{CallFigures, Step};
use crate::thread::{CallOutcome, Executor, RunRecord, TimedCall, TurnRecord};

pub(super) fn report_steps(context: &RunContext, run: &RunRecord) {
    for call in &run.calls {
        let Some(outcome) = call.outcome else { continue };
        // Any other tool's name is the caller's or the model's own word.
        let (server, tool) = match &call.executor {
            Executor::Mcp { server, tool } => (server.as_str(), tool.as_str()),
            _ => ("", ""),
        };
        context.engine.metrics.record_call(&CallFigures {
            agent: &context.agent.id,
            executor: call.executor.name(),
            server,
            tool,
            outcome: outcome.name(),
            millis: call.times.end.zip(call.times.start).map(|(end, start)| end - start),
        });
    }
    if context.span.is_recording() {
        let turns = run.turns().filter_map(|turn| turn_step(context, run, turn));
        turns.chain(run.calls.iter().filter_map(call_step)).for_each(|step| context.span.add(step));
    }
}

/// Guards also work for requests that come to no run.
pub(super) fn report_guards(context: &RunContext) {
    let checks = context.checks.as_ref().filter(|_| context.span.is_recording());
    for asked in checks.map(|checks| checks.take_hook_calls()).unwrap_or_default() {
        context.span.add(Step {
            name: format!("guard {}", asked.guard),
            kind: SpanKind::Client,
            times: asked.times,
            error: (!asked.has_verdict).then_some("unreachable"),
            attributes: vec![KeyValue::new("agui.guard.name", asked.guard), KeyValue::new("agui.guard.on", asked.on)],
        });
    }
}

fn turn_step(context: &RunContext, run: &RunRecord, turn: &TurnRecord) -> Option<Step> {
    let (agent, _) = context.route(turn.fallback);
    let model = agent.upstream.adapter.model();
    let (operation, subject) = model.map_or(("invoke_agent", &agent.id), |model| ("chat", &model.name));
    let mut attributes = vec![
        KeyValue::new("gen_ai.operation.name", operation),
        KeyValue::new("gen_ai.provider.name", agent.upstream.kind),
        KeyValue::new("gen_ai.usage.input_tokens", turn.used.input_tokens),
        KeyValue::new("gen_ai.usage.output_tokens", turn.used.output_tokens),
        KeyValue::new("agui.turn", i64::from(turn.number)),
    ];
    attributes.extend(model.map(|model| KeyValue::new("gen_ai.request.model", model.name.clone())));
    // If calls came after the last turn, it was not the turn that failed.
    let is_last_step = std::ptr::eq(turn, &run.turn) && run.calls.iter().all(|call| call.times.end <= turn.times.end);
    let error = if let Ending::Failed(reason) = run.ending() { Some(reason.name()) } else { None };
    Some(Step {
        name: format!("{operation} {subject}"),
        kind: SpanKind::Client,
        times: turn.times.start.zip(turn.times.end)?,
        error: error.filter(|_| is_last_step),
        attributes,
    })
}

fn call_step(call: &TimedCall) -> Option<Step> {
    let (start, end) = (call.times.start.or(call.times.end)?, call.times.end.or(call.times.start)?);
    let mut attributes = vec![
        KeyValue::new("gen_ai.operation.name", "execute_tool"),
        KeyValue::new("gen_ai.tool.name", call.tool.clone()),
        KeyValue::new("gen_ai.tool.call.id", call.id.clone()),
        KeyValue::new("agui.tool.executor", call.executor.name()),
        KeyValue::new("agui.outcome", call.outcome.map_or("waiting", CallOutcome::name)),
    ];
    attributes.extend(call.executor.server().map(|server| KeyValue::new("agui.mcp.server", server.to_owned())));
    let error = call.outcome.filter(|outcome| matches!(outcome, CallOutcome::Failed | CallOutcome::Unknown));
    let name = format!("execute_tool {}", call.tool);
    Some(Step { name, kind: SpanKind::Internal, times: (start, end), error: error.map(CallOutcome::name), attributes })
}
