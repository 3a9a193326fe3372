//! Where spans go: to the configured collector, or as OpenTelemetry's standard variables say.

use anyhow::ensure;
use opentelemetry::Key;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector};
use opentelemetry_sdk::trace::SdkTracerProvider;
use url::Url;

/// The SDK itself reads the variables for headers, timeouts, sampling, batching and resource attributes.
pub(super) fn provider(endpoint: Option<&Url>) -> anyhow::Result<Option<SdkTracerProvider>> {
    let says = |name, value: &str| variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
    if says("OTEL_SDK_DISABLED", "true") || says("OTEL_TRACES_EXPORTER", "none") {
        return Ok(None);
    }
    let exporter = match endpoint {
        Some(endpoint) => Some(exporter_to(endpoint.clone())?),
        // A platform sets these for all its programs, so ones that do not suit this one must not stop it.
        None => exporter_from_variables().unwrap_or_else(|error| {
            tracing::warn!(%error, "no spans are exported");
            None
        }),
    };
    let provider = SdkTracerProvider::builder().with_resource(resource());
    Ok(exporter.map(|exporter| provider.with_batch_exporter(exporter).build()))
}

fn exporter_to(mut endpoint: Url) -> anyhow::Result<SpanExporter> {
    if endpoint.path() == "/" {
        endpoint.set_path("/v1/traces");
    }
    Ok(SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary).with_endpoint(endpoint).build()?)
}

fn exporter_from_variables() -> anyhow::Result<Option<SpanExporter>> {
    if otlp_variable("ENDPOINT").is_none() {
        return Ok(None);
    }
    ensure!(
        !otlp_variable("PROTOCOL").is_some_and(|protocol| protocol.eq_ignore_ascii_case("grpc")),
        "the gateway has no gRPC exporter; set tracing.otlp_endpoint to the collector's HTTP port, usually 4318"
    );
    Ok(Some(SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary).build()?))
}

fn resource() -> Resource {
    let in_attributes = EnvResourceDetector::new().detect().get(&Key::new("service.name"));
    let name = variable("OTEL_SERVICE_NAME").or(in_attributes.map(|name| name.to_string()));
    Resource::builder().with_service_name(name.unwrap_or_else(|| env!("CARGO_PKG_NAME").to_owned())).build()
}

fn otlp_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
