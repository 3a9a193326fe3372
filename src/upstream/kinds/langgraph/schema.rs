//! Which keys of a graph's state go in and come out. The server holds a run to that only in part: a resume's update,
//! the `events` mode and a thread's checkpoint all reach the private keys.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde_json::{Map, Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use super::{LangGraph, is_missing, is_private};
use crate::upstream::{Link, UpstreamError};

/// A graph that is deployed anew may have other keys.
const KEPT_FOR: Duration = Duration::from_secs(30);

/// The namespace in which the server derives the id of each graph's own assistant from its name.
const GRAPHS: Uuid = Uuid::from_u128(0x6ba7b821_9dad_11d1_80b4_00c04fd430c8);

/// Each side is `None` if the server cannot describe it.
#[derive(Default)]
pub struct Schema {
    input: Option<HashSet<String>>,
    output: Option<HashSet<String>>,
    /// Of the input's keys.
    defaults: Map<String, Value>,
    graph: Option<String>,
}

#[derive(Default)]
pub struct KeptSchema(Mutex<Option<(Instant, Arc<Schema>)>>);

impl Schema {
    pub fn from_wire(schemas: &Value) -> Self {
        let (input, output) = (properties(&schemas["input_schema"]), properties(&schemas["output_schema"]));
        let keys = |side: &Map<String, Value>| side.keys().cloned().collect();
        let defaults =
            input.into_iter().flatten().filter_map(|(key, it)| Some((key.clone(), it.get("default")?.clone())));
        let graph = schemas["graph_id"].as_str().map(str::to_owned);
        Self { input: input.map(keys), output: output.map(keys), defaults: defaults.collect(), graph }
    }

    pub fn graph(&self) -> Option<&str> {
        self.graph.as_deref()
    }

    pub fn default_of(&self, key: &str) -> Option<&Value> {
        self.defaults.get(key)
    }

    pub fn knows_output(&self) -> bool {
        self.output.is_some()
    }

    /// Whether the page must not see the key.
    pub fn hides(&self, key: &str) -> bool {
        is_private(key) || self.output.as_ref().is_some_and(|output| !output.contains(key))
    }

    /// Whether the page may set the key, if that is known.
    pub fn takes(&self, key: &str) -> Option<bool> {
        self.input.as_ref().map(|input| input.contains(key))
    }
}

fn properties(side: &Value) -> Option<&Map<String, Value>> {
    // A recursive type is a reference to its own definition.
    let defined = side["$ref"].as_str().and_then(|path| side.pointer(path.strip_prefix('#')?));
    defined.unwrap_or(side)["properties"].as_object().filter(|keys| !keys.is_empty())
}

impl LangGraph {
    pub(super) async fn schema(&self, link: &Link) -> Result<Arc<Schema>, UpstreamError> {
        let mut kept = self.schema.0.lock().await;
        let earlier = match &*kept {
            Some((read_at, schema)) if read_at.elapsed() < KEPT_FOR => return Ok(Arc::clone(schema)),
            Some((_, schema)) => Some(Arc::clone(schema)),
            None => None,
        };
        let schema = match (self.read_schema(link).await, earlier.as_ref()) {
            (Ok(schema), _) => Arc::new(schema),
            (Err(_), Some(earlier)) => Arc::clone(earlier),
            // The JavaScript server answers 500 for as long as it cannot analyse a graph's source.
            (Err(error), None) if error.is_transient() && error.status != Some(StatusCode::INTERNAL_SERVER_ERROR) => {
                return Err(error);
            }
            (Err(_), None) => Arc::default(),
        };
        if earlier.is_none() && !self.reads_events(&schema) && self.dispatched_events != Some(false) {
            tracing::warn!(graph = self.graph, "{NO_SCHEMA}");
        }
        *kept = Some((Instant::now(), Arc::clone(&schema)));
        Ok(schema)
    }

    async fn read_schema(&self, link: &Link) -> Result<Schema, UpstreamError> {
        let read = async |assistant: &str| {
            let schemas = link.fetch_json(link.get(&["assistants", assistant, "schemas"])).await?;
            Ok(Schema::from_wire(&schemas))
        };
        if self.names_an_assistant() {
            return read(&self.graph).await;
        }
        match read(&Uuid::new_v5(&GRAPHS, self.graph.as_bytes()).to_string()).await {
            Err(error) if is_missing(&error) => {}
            result => return result,
        }
        let search = link.post(&["assistants", "search"], &json!({"graph_id": self.graph, "limit": 1}));
        let found: Value = link.fetch_json(search).await?;
        let Some(assistant) = found[0]["assistant_id"].as_str() else { return Ok(Schema::default()) };
        read(assistant).await
    }

    /// In the `events` mode the server streams every key, so somebody has to have said which are private.
    pub(super) fn reads_events(&self, schema: &Schema) -> bool {
        self.dispatched_events != Some(false) && (schema.knows_output() || self.lists_private_keys)
    }
}

pub const NO_SCHEMA: &str = "the server gives no output schema for the graph, so what the graph sends with \
    dispatch_custom_event or copilotkit_emit_* is not read; let the key read assistants, or list the graph's private \
    keys in `hidden_state_keys` ([] if it has none)";
