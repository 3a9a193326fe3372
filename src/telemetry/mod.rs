//! Logs, metrics and traces.

mod export;
mod log_queue;
mod metrics;
mod trace;

use std::io::IsTerminal;

use serde::Deserialize;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use self::log_queue::LOG;
pub use self::metrics::{CallFigures, Latency, Metrics, RunFigures};
pub use self::trace::{RunSpan, Step, Tracer};
use crate::toml_reader::Section;

#[derive(Clone, Debug, PartialEq)]
pub struct Telemetry {
    format: Format,
    filter: Targets,
    pub otlp_endpoint: Option<url::Url>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Text,
    Json,
}

impl Telemetry {
    /// Reads `[log]` and `[tracing]`. The flags beat the file.
    pub fn read(root: &mut Section<'_>, level_flag: Option<&str>, format_flag: Option<&str>) -> Self {
        let mut log = root.table_or_empty("log");
        let (format, filter) = (log.choice("format"), log.parsed("level", parse_filter));
        let format_flag = format_flag.and_then(|flag| Section::word(flag).map_err(|e| log.problem("format", e)).ok());
        let filter_flag = level_flag.and_then(|flag| parse_filter(flag).map_err(|e| log.problem("level", e)).ok());
        Self {
            format: format_flag.or(format).unwrap_or_default(),
            filter: filter_flag.or(filter).unwrap_or_else(|| ours_at(tracing::Level::INFO)),
            otlp_endpoint: root.table_or_empty("tracing").parsed("otlp_endpoint", url::Url::parse),
        }
    }

    /// Hold the result until the process ends.
    pub fn start_logging(&self) -> std::io::Result<FlushLogOnDrop> {
        std::thread::Builder::new().name("log".to_owned()).spawn(|| LOG.write_forever(std::io::stderr()))?;
        // The default hook would wait for standard error, on the thread that panicked.
        std::panic::set_hook(Box::new(|panic| LOG.push(format!("{panic}\n").as_bytes())));
        let lines = tracing_subscriber::fmt::layer().with_writer(|| &*LOG).with_target(false);
        let registry = tracing_subscriber::registry()
            .with(self.filter.clone().with_targets(NEVER_LOGGED.map(|it| (it, LevelFilter::OFF))));
        let started = match self.format {
            Format::Text => registry.with(lines.with_ansi(std::io::stderr().is_terminal())).try_init(),
            Format::Json => registry.with(lines.json().flatten_event(true)).try_init(),
        };
        debug_assert!(started.is_ok());
        Ok(FlushLogOnDrop)
    }
}

#[must_use]
pub struct FlushLogOnDrop;

impl Drop for FlushLogOnDrop {
    fn drop(&mut self) {
        LOG.flush();
    }
}

/// These libraries log tokens or whole messages, so no level turns them on.
const NEVER_LOGGED: [&str; 2] = ["rmcp::transport::auth", "ureq_proto"];

/// A bare level applies to the gateway alone: at `debug`, libraries log headers and query parameters.
fn parse_filter(text: &str) -> Result<Targets, &'static str> {
    let directives = || text.parse().ok().filter(|_| text.contains('=') || text.eq_ignore_ascii_case("off"));
    text.parse().map(ours_at).ok().or_else(directives).ok_or("must be off, error, warn, info, debug or trace")
}

fn ours_at(level: tracing::Level) -> Targets {
    Targets::new().with_default(level.min(tracing::Level::WARN)).with_target(env!("CARGO_CRATE_NAME"), level)
}
