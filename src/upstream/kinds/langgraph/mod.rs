//! LangGraph Server: `langgraph dev`, self-hosted servers and LangSmith deployments.

mod calls;
mod checkpoint;
mod decode;
mod draft;
mod existing;
mod history;
mod input;
mod messages;
mod reconnect;
mod record;
mod reducers;
mod rejoin;
mod replies;
mod request;
mod schema;
mod state;
mod subagents;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::BTreeSet;

use async_trait::async_trait;
use http::header::CONTENT_LOCATION;
use http::{HeaderName, StatusCode};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::checkpoint::{Checkpoint, Memo};
use self::decode::RunDecoder;
use self::reconnect::reconnecting;
use self::reducers::KeptReducers;
use self::schema::{KeptSchema, NO_SCHEMA};
use super::{Kind, graph};
use crate::agui::approval::Terms;
use crate::agui::{Ending, Interrupt, MediaKind, WarningCode};
use crate::auth::Caller;
use crate::toml_reader::Section;
use crate::upstream::{
    Abilities, Adapter, Call, Exchange, ExistingThreads, Framing, InputRequest, Link, UpstreamError,
};

pub const KIND: Kind = Kind {
    name: "langgraph",
    remote: true,
    pasted_paths: &["/runs/stream", "/threads"],
    build: |section| Box::new(LangGraph::new(section)),
};

/// Keys of a graph's state that are not the application's.
fn is_private(key: &str) -> bool {
    matches!(key, "messages" | "tools" | "ag-ui" | "copilotkit") || key.starts_with("__")
}

#[derive(Default)]
struct LangGraph {
    /// A graph's name or an assistant's id.
    graph: String,
    /// What `interrupt()` returns when its question is cancelled.
    cancelled_value: Value,
    configurable: Map<String, Value>,
    /// The keys of `configurable` that a client may set through `forwardedProps`.
    client_configurable: Vec<String>,
    recursion_limit: Option<u32>,
    /// Threads go by the page's ids, so others may have used one before the gateway.
    shares_threads: bool,
    dispatched_events: Option<bool>,
    /// The operator has set `hidden_state_keys`.
    lists_private_keys: bool,
    schema: KeptSchema,
    reducers: KeptReducers,
}

impl LangGraph {
    fn new(section: &mut Section<'_>) -> Self {
        Self {
            graph: section.required_text("graph", "a graph's name from langgraph.json, or an assistant's id"),
            cancelled_value: section.get("cancelled_value").unwrap_or_default(),
            configurable: section.get("configurable").unwrap_or_default(),
            client_configurable: section.texts("client_configurable").unwrap_or_default(),
            recursion_limit: section.number("recursion_limit", 1..=1_000_000),
            shares_threads: section.get("pass_thread_ids").unwrap_or(false),
            dispatched_events: section.get("dispatched_events"),
            lists_private_keys: section.has("hidden_state_keys"),
            schema: KeptSchema::default(),
            reducers: KeptReducers::default(),
        }
    }

    fn advise(&self, call: &Call<'_>, latest: &Checkpoint) {
        if latest.is_too_large {
            if call.client_state.is_some() {
                call.warnings.add(WarningCode::StateIgnored, None);
            }
            tracing::warn!(
                "the graph's state is over `limits.upstream_frame_size`, so this run shares no state with the page"
            );
        } else if latest.is_large && self.dispatched_events.is_none() {
            tracing::warn!(
                "the graph's state is over a third of `limits.upstream_frame_size`, so this run reads no dispatched events"
            );
        }
    }

    fn names_an_assistant(&self) -> bool {
        uuid::Uuid::try_parse(&self.graph).is_ok()
    }

    async fn is_served(&self, link: &Link) -> Result<bool, UpstreamError> {
        let found = if self.names_an_assistant() {
            link.send(link.get(&["assistants", &self.graph])).await.map(|_| true)
        } else {
            graphs(link, json!({"graph_id": self.graph, "limit": 1})).await.map(|found| !found.is_empty())
        };
        found.or_else(|error| if is_missing(&error) { Ok(false) } else { Err(error) })
    }
}

#[async_trait]
impl Adapter for LangGraph {
    fn abilities(&self) -> Abilities {
        Abilities {
            parses_state: true,
            client_tools: true,
            state: true,
            empty_turns: true,
            rewind: true,
            interrupts: true,
            reasoning: true,
            side_effects: true,
            forgets: true,
            // A disconnect does cancel the run, but the thread stays busy for a moment unless the gateway waits.
            outlives_connection: true,
            rejoins: true,
            media: MediaKind::ALL,
            ..Abilities::NONE
        }
    }

    fn api_key_header(&self) -> HeaderName {
        HeaderName::from_static("x-api-key")
    }

    fn approval_terms(&self, interrupt: &Interrupt) -> Option<Terms> {
        graph::breakpoint_terms(interrupt).or_else(|| graph::middleware_terms(interrupt))
    }

    async fn prepare<'a>(&'a self, link: &Link, call: &'a Call<'a>) -> Result<InputRequest<'a>, UpstreamError> {
        if call.resume.iter().any(|answer| graph::is_breakpoint(answer) && !graph::lets_pass(answer)) {
            // The next message discards the waiting node.
            return Ok(graph::foregone(Ending::Success));
        }
        let mut latest = Checkpoint::latest(link, call.thread).await?;
        let schema = self.schema(link).await?;
        latest.reducers = Box::pin(self.reducers(link, call, &latest, &schema)).await?;
        self.advise(call, &latest);
        let body = if call.resume.is_empty() {
            let fork = match request::turn_id(call) {
                Some(turn) if call.rewound && latest.exists() => {
                    Checkpoint::before_turn(link, call.thread, turn).await?
                }
                _ => None,
            };
            self.turn_request(call, &latest, fork.as_ref(), &schema)
        } else {
            self.resume_request(call, &latest, &schema)?
        };
        Ok(InputRequest::new(async move |link| {
            let response = link.send(link.post(&["threads", call.thread, "runs", "stream"], &body)).await?;
            let location = response.headers().get(CONTENT_LOCATION).and_then(|location| location.to_str().ok());
            let run = location.and_then(|path| path.rsplit('/').next()).map(str::to_owned);
            let mut memo = Memo::of(call);
            if body.pointer("/command/update").is_some() {
                memo.updated_checkpoint.clone_from(&latest.id);
            }
            let known = call.history.iter().map(|message| message.id.clone()).chain(latest.into_message_ids());
            let decoder =
                RunDecoder::new(call.thread, run.clone(), known.collect(), memo).with_keys(schema, call.removed_keys);
            Ok(match run.filter(|_| call.recoverable) {
                Some(run) => {
                    let response = response.map(|body| reconnecting(body, &link, call.thread, &run));
                    Exchange::new(response, Framing::ReplayedSse, decoder)
                }
                None => Exchange::new(response, Framing::Sse, decoder),
            })
        }))
    }

    async fn rejoin(
        &self,
        link: &Link,
        call: &Call<'_>,
        handle: Option<&Value>,
    ) -> Result<Option<Exchange>, UpstreamError> {
        rejoin::rejoin(link, call, handle.and_then(Value::as_str), self.schema(link).await?).await
    }

    async fn probe(&self, link: &Link) -> Result<String, String> {
        let graph = &self.graph;
        if self.is_served(link).await.map_err(|error| error.advice())? {
            let schema = self.schema(link).await.map_err(|error| error.advice())?;
            return Ok(match self.reads_events(&schema) || self.dispatched_events == Some(false) {
                true => format!("serves {graph}"),
                false => format!("serves {graph}; {NO_SCHEMA}"),
            });
        }
        let served = graphs(link, json!({"limit": 100})).await.map_err(|error| error.advice())?;
        Err(format!("the server does not have {graph}; set `graph` to one of: {}", Vec::from_iter(served).join(", ")))
    }

    fn existing_threads(&self) -> Option<&dyn ExistingThreads> {
        Some(self)
    }

    async fn forget(
        &self,
        link: &Link,
        thread: &str,
        _caller: &Caller,
        _memo: Option<&Value>,
    ) -> Result<(), UpstreamError> {
        match link.send(link.delete(&["threads", thread])).await {
            Err(error) if !is_missing(&error) => Err(error),
            _ => Ok(()),
        }
    }
}

async fn graphs(link: &Link, filter: Value) -> Result<BTreeSet<String>, UpstreamError> {
    #[derive(Deserialize)]
    struct Assistant {
        graph_id: String,
    }
    let assistants: Vec<Assistant> = link.fetch_json(link.post(&["assistants", "search"], &filter)).await?;
    Ok(assistants.into_iter().map(|assistant| assistant.graph_id).collect())
}

fn is_missing(error: &UpstreamError) -> bool {
    error.status == Some(StatusCode::NOT_FOUND)
}

#[cfg(fuzzing)]
pub fn fuzzed() -> impl crate::upstream::Decoder {
    RunDecoder::default()
}
