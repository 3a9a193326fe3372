//! W3C trace context in and out, and an exported span for each run and for each of its steps.

use std::time::{Duration, UNIX_EPOCH};

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::{
    Span as _, SpanContext, SpanKind, Status, TraceContextExt, TraceId, Tracer as _, TracerProvider,
};
use opentelemetry::{Context, KeyValue, SpanId, TraceFlags};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use url::Url;

use super::{RunFigures, export};
use crate::agui::{Ending, RunInput, Usage};
use crate::clock::Millis;

/// What the GenAI semantic conventions call a run.
const OPERATION: &str = "invoke_agent";

#[derive(Default)]
pub struct Tracer(Option<(SdkTracerProvider, SdkTracer)>);

impl Tracer {
    /// Call this outside the async runtime: the exporter's HTTP client blocks, on a thread of its own.
    pub fn new(endpoint: Option<&Url>) -> anyhow::Result<Self> {
        let Some(provider) = export::provider(endpoint)? else { return Ok(Self::default()) };
        let tracer = provider.tracer(env!("CARGO_PKG_NAME"));
        Ok(Self(Some((provider, tracer))))
    }

    /// Without an exporter the gateway adds no span, so the caller's context goes upstream as it came.
    pub fn start_run(&self, headers: &HeaderMap) -> RunSpan {
        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &Carrier(headers));
        let context = match &self.0 {
            Some((_, tracer)) => parent.with_span(
                tracer.span_builder(OPERATION).with_kind(SpanKind::Server).start_with_context(tracer, &parent),
            ),
            None if parent.has_active_span() => parent,
            None => {
                let (trace, span) = (TraceId::from(fastrand::u128(1..)), SpanId::from(fastrand::u64(1..)));
                // Sampled, or an upstream that follows its parent would stop tracing.
                parent.with_remote_span_context(SpanContext::new(
                    trace,
                    span,
                    TraceFlags::SAMPLED,
                    false,
                    Default::default(),
                ))
            }
        };
        RunSpan(context, self.0.as_ref().map(|(_, tracer)| Box::new(tracer.clone())))
    }

    /// Sends the spans that are still waiting.
    pub fn flush(&self) {
        if let Some(Err(error)) = self.0.as_ref().map(|(provider, _)| provider.shutdown()) {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

pub struct RunSpan(Context, Option<Box<SdkTracer>>);

/// A part of a run that is over.
pub struct Step {
    pub name: String,
    pub kind: SpanKind,
    pub times: (Millis, Millis),
    pub error: Option<&'static str>,
    pub attributes: Vec<KeyValue>,
}

impl RunSpan {
    pub fn trace_id(&self) -> TraceId {
        self.0.span().span_context().trace_id()
    }

    pub fn inject(&self, headers: &mut HeaderMap) {
        TraceContextPropagator::new().inject_context(&self.0, &mut Carrier(headers));
    }

    pub fn is_recording(&self) -> bool {
        self.0.span().is_recording()
    }

    pub fn add(&self, Step { name, kind, times: (start, end), error, attributes }: Step) {
        let Some(tracer) = self.1.as_deref() else { return };
        let time = |at: Millis| UNIX_EPOCH + Duration::from_millis(at.unsigned_abs());
        let span = tracer.span_builder(name).with_kind(kind).with_start_time(time(start)).with_attributes(attributes);
        let mut span = span.start_with_context(tracer, &self.0);
        if let Some(error) = error {
            span.set_attribute(KeyValue::new("error.type", error));
            span.set_status(Status::error(error));
        }
        span.end_with_timestamp(time(end));
    }

    pub fn describe(&self, input: &RunInput, caller: &str, model: Option<&str>) {
        let span = self.0.span();
        if span.is_recording() {
            span.set_attributes([
                KeyValue::new("gen_ai.conversation.id", input.thread_id.clone()),
                // Tracing services group by these two.
                KeyValue::new("session.id", input.thread_id.clone()),
                KeyValue::new("user.id", caller.to_owned()),
                KeyValue::new("agui.run_id", input.run_id.clone()),
            ]);
            span.set_attributes(model.map(|model| KeyValue::new("gen_ai.request.model", model.to_owned())));
        }
    }

    pub fn end(&self, request_id: &str, run: &RunFigures<'_>) {
        let span = self.0.span();
        if !span.is_recording() {
            return;
        }
        span.update_name(format!("{OPERATION} {}", run.agent));
        span.set_attributes(usage_attributes(run.usage));
        span.set_attributes([
            KeyValue::new("gen_ai.operation.name", OPERATION),
            KeyValue::new("gen_ai.agent.name", run.agent.to_owned()),
            KeyValue::new("agui.outcome", run.ending.label()),
            KeyValue::new("agui.request_id", request_id.to_owned()),
            KeyValue::new("agui.upstream_retries", run.retries.cast_signed()),
        ]);
        if let Ending::Failed(reason) = run.ending {
            span.set_attribute(KeyValue::new("error.type", reason.name()));
            span.set_status(Status::error(reason.name()));
        }
        span.end();
    }
}

fn usage_attributes(usage: &[Usage]) -> impl Iterator<Item = KeyValue> {
    let total = |name: &'static str, count: fn(&Usage) -> Option<u64>| {
        let sum = usage.iter().filter_map(count).reduce(u64::saturating_add)?;
        Some(KeyValue::new(name, sum.cast_signed()))
    };
    let last = usage.last();
    [
        total("gen_ai.usage.input_tokens", |usage| usage.input_tokens),
        total("gen_ai.usage.output_tokens", |usage| usage.output_tokens),
        total("gen_ai.usage.cache_read.input_tokens", |usage| usage.cached_input_tokens),
        last.and_then(|usage| Some(KeyValue::new("gen_ai.provider.name", usage.provider.clone()?))),
        last.and_then(|usage| Some(KeyValue::new("gen_ai.response.model", usage.model.clone()?))),
    ]
    .into_iter()
    .flatten()
}

/// opentelemetry-http has the same, but would send an empty `tracestate`.
struct Carrier<H>(H);

impl Extractor for Carrier<&HeaderMap> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(HeaderName::as_str).collect()
    }
}

impl Injector for Carrier<&mut HeaderMap> {
    fn set(&mut self, name: &str, value: String) {
        if !value.is_empty() {
            self.0.extend(HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok()));
        }
    }
}
