//! Prometheus metrics. Every label value is a configured name, an MCP tool's, or one of our own words, never a caller's.

use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use super::log_queue::LOG;
use crate::agui::{Ending, Reason, Usage, plain_tool_name};

type Words<const N: usize> = [(&'static str, &'static str); N];
type AgentLabel = [(&'static str, String); 1];
type ToolLabels = [(&'static str, String); 4];
type Histograms<L> = Family<L, Histogram, fn() -> Histogram>;

pub struct Metrics {
    registry: Registry,
    runs: Family<(AgentLabel, Words<2>), Counter>,
    tokens: Family<(AgentLabel, Words<1>), Counter>,
    cached_tokens: Family<AgentLabel, Counter>,
    repairs: Family<AgentLabel, Counter>,
    retries: Family<AgentLabel, Counter>,
    first_token: Histograms<AgentLabel>,
    duration: Histograms<AgentLabel>,
    overhead: Histogram,
    calls: Family<(ToolLabels, Words<1>), Counter>,
    call_duration: Histograms<ToolLabels>,
    refusals: Family<Words<1>, Counter>,
    reloads: Family<Words<1>, Counter>,
    hook_events: Family<Words<1>, Counter>,
    pub waiting_hook_events: Gauge,
    pub queued_runs: Gauge,
    pub open_streams: Gauge,
    pub connections: Gauge,
    pub active_runs: Gauge,
    pub runtime_tasks: Gauge,
    pub reserved_memory: Gauge,
    pub store_latency: Latency,
}

/// What one run adds to the metrics.
pub struct RunFigures<'a> {
    pub agent: &'a str,
    pub ending: &'a Ending,
    pub usage: &'a [Usage],
    pub repairs: u64,
    pub retries: u64,
    pub first_token: Option<Duration>,
    pub duration: Duration,
    /// The time before the upstream was called and after it ended.
    pub overhead: Duration,
}

/// What one tool call adds. `server` and `tool` are empty unless it is an MCP server's.
pub struct CallFigures<'a> {
    pub agent: &'a str,
    pub executor: &'static str,
    pub server: &'a str,
    pub tool: &'a str,
    pub outcome: &'static str,
    pub millis: Option<i64>,
}

impl Default for Metrics {
    fn default() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let slow = || Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.025, 2.0, 16)));
        let tool_times = || Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.005, 3.0, 11)));
        let mut registry = Registry::with_prefix("agui");
        let r = &mut registry;
        r.register("log_lines_dropped", "Log lines that standard error did not take", LOG.dropped_lines.clone());
        Self {
            runs: add(r, "runs", "Runs that have ended", Family::default()),
            tokens: add(r, "tokens", "Tokens that upstreams reported", Family::default()),
            cached_tokens: add(r, "cached_tokens", "Input tokens that came from a prompt cache", Family::default()),
            repairs: add(r, "upstream_repairs", "Irregularities mended in upstream streams", Family::default()),
            retries: add(r, "upstream_retries", "Upstream attempts after a run's first", Family::default()),
            first_token: add(r, "time_to_first_token_seconds", "From the request to the first output", slow()),
            duration: add(r, "run_duration_seconds", "From the request to the terminal event", slow()),
            overhead: add(r, "overhead_seconds", "A run's time before and after its upstream's", quick_histogram()),
            calls: add(r, "tool_calls", "Tool calls that have ended", Family::default()),
            call_duration: add(r, "tool_call_duration_seconds", "From a call's start to its result", tool_times()),
            refusals: add(r, "refusals", "Requests answered with an HTTP error", Family::default()),
            reloads: add(r, "reloads", "Attempts to reload the configuration", Family::default()),
            hook_events: add(r, "hook_events", "Tries at web hooks, and events given up", Family::default()),
            waiting_hook_events: add(r, "waiting_hook_events", "Events that wait for a web hook", Gauge::default()),
            queued_runs: add(r, "queued_runs", "Queued runs that this process looks after", Gauge::default()),
            open_streams: add(r, "open_streams", "Event streams being read", Gauge::default()),
            connections: add(r, "connections", "Client connections", Gauge::default()),
            active_runs: add(r, "active_runs", "Runs in progress", Gauge::default()),
            runtime_tasks: add(r, "runtime_tasks", "Tasks on the worker threads", Gauge::default()),
            reserved_memory: add(r, "reserved_memory_bytes", "Memory that callers hold", Gauge::default()),
            store_latency: Latency(add(r, "store_latency_seconds", "Time per store operation", Latency::default().0)),
            registry,
        }
    }
}

impl Metrics {
    /// Makes each counter exist before it counts, since `rate()` cannot see the step from nothing to 1.
    pub fn start_at_zero<'a>(&self, agents: impl Iterator<Item = &'a str>, refusal_codes: &[&'static str]) {
        let failures = Reason::ALL.iter().copied().map(Ending::Failed);
        let endings = [Ending::Success, Ending::Interrupted(Vec::new()), Ending::Cancelled].into_iter().chain(failures);
        for agent in agents {
            let agent = [("agent", agent.to_owned())];
            for ending in endings.clone() {
                self.runs.get_or_create(&(agent.clone(), ending_labels(&ending))).inc_by(0);
            }
            for direction in ["input", "output"] {
                self.tokens.get_or_create(&(agent.clone(), [("direction", direction)])).inc_by(0);
            }
            for family in [&self.cached_tokens, &self.repairs, &self.retries] {
                family.get_or_create(&agent).inc_by(0);
            }
            for family in [&self.first_token, &self.duration] {
                drop(family.get_or_create(&agent));
            }
        }
        for code in refusal_codes {
            self.refusals.get_or_create(&[("cause", code)]).inc_by(0);
        }
        for result in ["delivered", "failed", "dropped"] {
            self.record_hook_events(result, 0);
        }
        for result in ["applied", "refused"] {
            self.reloads.get_or_create(&[("result", result)]).inc_by(0);
        }
    }

    pub fn record_run(&self, run: &RunFigures<'_>) {
        let agent = [("agent", run.agent.to_owned())];
        self.runs.get_or_create(&(agent.clone(), ending_labels(run.ending))).inc();
        self.record_tokens(run);
        for (family, count) in [(&self.repairs, run.repairs), (&self.retries, run.retries)] {
            if count > 0 {
                family.get_or_create(&agent).inc_by(count);
            }
        }
        if let Some(wait) = run.first_token {
            self.first_token.get_or_create(&agent).observe(wait.as_secs_f64());
        }
        self.duration.get_or_create(&agent).observe(run.duration.as_secs_f64());
        self.overhead.observe(run.overhead.as_secs_f64());
    }

    /// For work that does not count as a run.
    pub fn record_tokens(&self, run: &RunFigures<'_>) {
        let agent = [("agent", run.agent.to_owned())];
        for usage in run.usage {
            for (direction, count) in [("input", usage.input_tokens), ("output", usage.output_tokens)] {
                self.tokens.get_or_create(&(agent.clone(), [("direction", direction)])).inc_by(count.unwrap_or(0));
            }
            if let Some(count) = usage.cached_input_tokens {
                self.cached_tokens.get_or_create(&agent).inc_by(count);
            }
        }
    }

    pub fn record_call(&self, call: &CallFigures<'_>) {
        // Label values are not escaped, and a server names its own tools.
        let tool = plain_tool_name(call.tool);
        let labels = [("agent", call.agent), ("executor", call.executor), ("server", call.server), ("tool", &tool)];
        let labels = labels.map(|(name, value)| (name, value.to_owned()));
        if let Some(millis) = call.millis {
            self.call_duration.get_or_create(&labels).observe(millis as f64 / 1000.0);
        }
        self.calls.get_or_create(&(labels, [("outcome", call.outcome)])).inc();
    }

    pub fn record_refusal(&self, code: &'static str) {
        self.refusals.get_or_create(&[("cause", code)]).inc();
    }

    pub fn record_hook_events(&self, result: &'static str, count: usize) {
        self.hook_events.get_or_create(&[("result", result)]).inc_by(count as u64);
    }

    pub fn record_reload(&self, succeeded: bool) {
        self.reloads.get_or_create(&[("result", if succeeded { "applied" } else { "refused" })]).inc();
    }

    /// In the OpenMetrics text format.
    pub fn render(&self) -> String {
        let mut text = String::new();
        let written = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        debug_assert!(written.is_ok());
        text
    }
}

fn ending_labels(ending: &Ending) -> Words<2> {
    [("outcome", ending.label()), ("reason", if let Ending::Failed(reason) = ending { reason.name() } else { "" })]
}

fn quick_histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.0001, 2.0, 17))
}

/// Times store operations.
#[derive(Clone)]
pub struct Latency(Histograms<Words<1>>);

impl Default for Latency {
    fn default() -> Self {
        Self(Histograms::new_with_constructor(quick_histogram))
    }
}

impl Latency {
    pub async fn measure<T>(&self, operation: &'static str, work: impl Future<Output = T>) -> T {
        let began = Instant::now();
        let result = work.await;
        self.0.get_or_create(&[("operation", operation)]).observe(began.elapsed().as_secs_f64());
        result
    }
}
