//! Input goes through the graph's reducers, and no schema says which keys have one. So a key is tried out on a scratch
//! thread, by updates of its state, which run no node.

use std::collections::HashMap;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::LangGraph;
use super::checkpoint::Checkpoint;
use super::schema::Schema;
use crate::agui::mint_id;
use crate::upstream::kinds::graph::{empty_like, is_empty};
use crate::upstream::{Call, Link, UpstreamError};

/// A graph that is deployed anew may have other reducers.
const KEPT_FOR: Duration = Duration::from_secs(300);

type Object = Map<String, Value>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Reducer {
    /// A write replaces the value.
    #[default]
    None,
    Appends,
    Other,
}

#[derive(Default)]
pub struct KeptReducers(Mutex<HashMap<String, (Instant, Reducer)>>);

impl Reducer {
    /// What has to be written to make `wanted` of `held`.
    pub fn write(self, held: Option<&Value>, wanted: Value) -> Value {
        match (self, held, &wanted) {
            (Self::None, ..) => wanted,
            (Self::Appends, Some(Value::Array(held)), Value::Array(list)) if list.starts_with(held) => {
                list[held.len()..].into()
            }
            _ => json!({"__overwrite__": wanted}),
        }
    }

    /// From what a key holds after `sample` has been written twice, and then an empty value.
    fn shown_by(sample: &Value, result: &Value) -> Self {
        match (sample, result) {
            _ if is_empty(result) => Self::None,
            (Value::Array(once), Value::Array(twice)) if twice.len() == 2 * once.len() => Self::Appends,
            _ => Self::Other,
        }
    }
}

impl LangGraph {
    /// Those of the keys that the client changes. An empty value needs none: whatever is added to it is the result.
    pub(super) async fn reducers(
        &self,
        link: &Link,
        call: &Call<'_>,
        latest: &Checkpoint,
        schema: &Schema,
    ) -> Result<HashMap<String, Reducer>, UpstreamError> {
        let changed = super::state::changes(call, latest, schema);
        let mut samples = Object::new();
        let mut known = HashMap::new();
        for key in changed.keys().filter(|key| schema.takes(key) != Some(false)) {
            let kept = self.reducers.0.lock().get(key).copied().filter(|(at, _)| at.elapsed() < KEPT_FOR);
            match (kept, latest.values.get(key).filter(|held| !is_empty(held))) {
                (_, None) => {}
                (Some((_, reducer)), _) => drop(known.insert(key.clone(), reducer)),
                (None, Some(held)) => drop(samples.insert(key.clone(), held.clone())),
            }
        }
        if samples.is_empty() {
            return Ok(known);
        }

        let graph = schema.graph().unwrap_or(&self.graph).to_owned();
        // On a task of its own, so that a stop does not leave the scratch thread behind.
        let trial = tokio::spawn(try_out(link.clone(), graph, latest.values.clone(), samples.clone()));
        let results = match trial.await {
            Ok(Ok(results)) => results,
            // The graph's own code can fail an update, and would do so each time.
            Ok(Err(error)) if error.is_transient() && error.status != Some(StatusCode::INTERNAL_SERVER_ERROR) => {
                return Err(error);
            }
            _ => Object::new(),
        };
        let mut kept = self.reducers.0.lock();
        kept.retain(|_, (at, _)| at.elapsed() < KEPT_FOR);
        for (key, sample) in samples {
            let Some(result) = results.get(&key) else {
                tracing::warn!(graph = self.graph, "{NO_TRIAL}");
                continue;
            };
            let reducer = Reducer::shown_by(&sample, result);
            kept.insert(key.clone(), (Instant::now(), reducer));
            known.insert(key, reducer);
        }
        Ok(known)
    }
}

const NO_TRIAL: &str = "the server did not let a key of the state be tried out, so the page's value goes through the \
    key's reducer, if it has one; let the API key create, update and delete threads";

/// Gives the state that the writes of [`Reducer::shown_by`] leave.
async fn try_out(link: Link, graph: String, mut values: Object, samples: Object) -> Result<Object, UpstreamError> {
    let thread = mint_id();
    link.fetch(link.post(&["threads"], &json!({"thread_id": thread, "metadata": {"graph_id": graph}}))).await?;
    // A conditional edge from the start is followed, and expects a whole state.
    values.insert("messages".to_owned(), json!([{"type": "human", "content": "Hello"}]));
    let empties: Object = samples.iter().map(|(key, sample)| (key.clone(), empty_like(sample))).collect();
    let path = ["threads", thread.as_str(), "state"];
    let results = async {
        for values in [values, samples, empties] {
            link.fetch(link.post(&path, &json!({"values": values, "as_node": "__start__"}))).await?;
        }
        Ok(Checkpoint::latest(&link, &thread).await?.values)
    };
    let results: Result<Object, UpstreamError> = results.await;
    if link.fetch(link.delete(&["threads", &thread])).await.is_err() {
        tracing::warn!(thread, "a scratch thread could not be deleted from the LangGraph server");
    }
    results
}
