//! The workloads, and the way each is repeated.

mod conversation;
mod growth;
mod history;
mod operated;
mod overhead;
mod servers;
mod tools;
mod unattended;
mod usage;

use anyhow::Result;

use crate::peers::Peer;
use crate::report::{Requirement, Row, Series};
use crate::support::gateway::{Binary, CHAT, GRAPH};
use crate::support::mock::Mock;

pub const NGINX: &str = "nginx";

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Workload {
    /// CPU for a whole conversation, with history, tools, a JWT and a TLS upstream
    Conversation,
    /// CPU for a turn on a long thread
    TurnMessages,
    /// CPU for a turn with many tools
    TurnTools,
    /// CPU for a turn with a large state
    TurnState,
    /// CPU per token at a model's pace
    Paced,
    /// The same with an upstream behind TLS
    PacedTls,
    /// CPU per token at full speed
    Burst,
    /// CPU per run, with each store
    Short,
    /// CPU per paced token and per short run, beside the build that `--beside` names
    Builds,
    /// Memory per open stream
    Held,
    /// The same with an upstream behind TLS
    HeldTls,
    /// Memory with nothing to do
    Idle,
    /// Time to the first token
    FirstToken,
    /// What JWT auth and rate limits add to a short run
    Auth,
    /// What an MCP tool's round trip adds to a run
    Tool,
    /// What a list of 100 MCP tools adds to an open run and to a turn
    ManyTools,
    /// What tiers add to a short run
    Tiers,
    /// What a guard with patterns adds to a paced token
    Patterns,
    /// Time for the report on a month's usage
    Usage,
    /// Time for a filtered page of a million runs
    History,
    /// Time for a page of waiting approvals
    Approvals,
    /// What a web hook whose receiver is dead adds to a short run
    DeadHook,
    /// Memory and store queries of idle followers
    Followers,
    /// CPU per token of LangGraph's frames
    Graph,
    /// CPU per token of `kind = "http"`, beside `openai-chat` on the same bytes
    Mapped,
    /// CPU per token and per run with two replicas on PostgreSQL
    Replicas,
    /// Cost growth with the messages in a thread
    Thread,
    /// The same with LangGraph, whose frames repeat the thread
    GraphThread,
    /// Cost growth with the size of the state
    State,
    /// Cost growth with the length of the answer
    Answer,
    /// Latency growth with the number of stored threads
    Stored,
}

impl Workload {
    pub async fn measure(self, bench: &Bench) -> Result<Vec<Row>> {
        match self {
            Self::Conversation => conversation::whole(bench).await,
            Self::TurnMessages => conversation::turn_on_messages(bench).await,
            Self::TurnTools => conversation::turn_with_tools(bench).await,
            Self::TurnState => conversation::turn_with_state(bench).await,
            Self::Paced => overhead::paced(bench).await,
            Self::PacedTls => overhead::paced_tls(bench).await,
            Self::HeldTls => overhead::held_tls(bench).await,
            Self::Burst => overhead::burst(bench).await,
            Self::Short => overhead::short(bench).await,
            Self::Builds => overhead::builds(bench).await,
            Self::Held => overhead::held(bench).await,
            Self::Idle => overhead::idle(bench).await,
            Self::FirstToken => overhead::first_token(bench).await,
            Self::Auth => overhead::auth(bench).await,
            Self::Tool => tools::round_trip(bench).await,
            Self::ManyTools => overhead::many_tools(bench).await,
            Self::Tiers => overhead::tiers(bench).await,
            Self::Patterns => overhead::patterns(bench).await,
            Self::Usage => usage::report(bench).await,
            Self::History => history::page(bench).await,
            Self::Approvals => unattended::approvals(bench).await,
            Self::DeadHook => overhead::dead_hook(bench).await,
            Self::Followers => unattended::followers(bench).await,
            Self::Graph => overhead::graph(bench).await,
            Self::Mapped => overhead::mapped(bench).await,
            Self::Replicas => overhead::replicas(bench).await,
            Self::Thread => growth::thread(bench, CHAT).await,
            Self::GraphThread => growth::thread(bench, GRAPH).await,
            Self::State => growth::state(bench).await,
            Self::Answer => growth::answer(bench).await,
            Self::Stored => growth::stored(bench).await,
        }
    }
}

pub struct Bench {
    pub binary: Binary,
    pub beside: Vec<Binary>,
    pub mock: Mock,
    pub peers: Vec<Peer>,
    pub runs: usize,
    pub scale: f64,
}

/// Something to measure, its name in the table, and what is required of it.
struct Entry<T>(String, T, Requirement);

impl Bench {
    fn sized(&self, full_size: usize) -> usize {
        ((full_size as f64 * self.scale).ceil() as usize).max(1)
    }

    /// Measures all entries in turn, in each run. The first entry is the baseline of the others.
    async fn compare<T>(
        &self,
        workload: String,
        unit: &'static str,
        entries: &[Entry<T>],
        measure: impl AsyncFn(&T) -> Result<f64>,
    ) -> Result<Vec<Row>> {
        let measure_all = async || {
            let mut values = Vec::new();
            for Entry(_, subject, _) in entries {
                values.push(measure(subject).await?);
            }
            Ok(values)
        };
        self.compare_together(workload, unit, entries, measure_all).await
    }

    /// `measure_all` gives one run's value for each entry.
    async fn compare_together<T>(
        &self,
        workload: String,
        unit: &'static str,
        entries: &[Entry<T>],
        measure_all: impl AsyncFn() -> Result<Vec<f64>>,
    ) -> Result<Vec<Row>> {
        let mut all: Vec<_> =
            entries.iter().map(|Entry(name, ..)| Series { name: name.clone(), values: vec![] }).collect();
        for _ in 0..self.runs {
            for (value, series) in measure_all().await?.into_iter().zip(&mut all) {
                series.values.push(value);
            }
        }
        let baseline = all.first().filter(|_| all.len() > 1).cloned();
        let subjects = all.into_iter().zip(entries).skip(usize::from(baseline.is_some()));
        let row = |(subject, &Entry(_, _, requirement))| Row {
            workload: workload.clone(),
            unit,
            subject,
            baseline: baseline.clone(),
            requirement,
        };
        Ok(subjects.map(row).collect())
    }
}

fn microseconds_each(total: std::time::Duration, count: usize) -> f64 {
    total.as_secs_f64() * 1e6 / count as f64
}
