//! Finds a run that another process began, and reads it from its beginning.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use http::HeaderName;
use serde::Deserialize;
use serde_json::{Value, json};

use super::checkpoint::Memo;
use super::decode::RunDecoder;
use super::is_missing;
use super::reconnect::reconnecting;
use super::schema::Schema;
use crate::agui::Ending;
use crate::upstream::{Call, Decoder, Exchange, Flow, Frame, Framing, Link, Sink, UpstreamError};

/// The run metadata that holds the gateway's id for a turn, in case the server's own id is never stored.
pub const RUN_KEY: &str = "agui_run";

pub async fn rejoin(
    link: &Link,
    call: &Call<'_>,
    run: Option<&str>,
    schema: Arc<Schema>,
) -> Result<Option<Exchange>, UpstreamError> {
    let run = match run {
        Some(run) => run.to_owned(),
        None => {
            let Some(found) = find_run(link, call).await? else { return Ok(None) };
            found
        }
    };
    let join = link.get(&["threads", call.thread, "runs", &run, "stream"]);
    let response = link.send(join.header(HeaderName::from_static("last-event-id"), "-1")).await?;
    let response = response.map(|body| reconnecting(body, link, call.thread, &run));
    let known: HashSet<String> = call.history.iter().map(|message| message.id.clone()).collect();
    let decoder =
        RunDecoder::new(call.thread, Some(run), known.clone(), Memo::of(call)).with_keys(schema, call.removed_keys);
    let replay = Replay { decoder, thread: call.thread.to_owned(), known, is_whole: None };
    Ok(Some(Exchange::new(response, Framing::ReplayedSse, replay)))
}

async fn find_run(link: &Link, call: &Call<'_>) -> Result<Option<String>, UpstreamError> {
    #[derive(Deserialize)]
    struct Run {
        run_id: String,
        #[serde(default)]
        metadata: Value,
    }
    // The newest come first, and the turn was the thread's last.
    let runs: Vec<Run> = match link.fetch_json(link.get(&["threads", call.thread, "runs"])).await {
        Err(error) if is_missing(&error) => return Ok(None),
        runs => runs?,
    };
    Ok(runs.into_iter().find(|run| run.metadata[RUN_KEY] == call.run).map(|run| run.run_id))
}

/// A server keeps events only for a while. If the first are gone, the rest would mislead, so the answer is read from
/// the graph's state once the run has ended.
struct Replay {
    decoder: RunDecoder,
    thread: String,
    /// The ids of the messages from before the turn.
    known: HashSet<String>,
    is_whole: Option<bool>,
}

#[derive(Deserialize)]
struct FinalState {
    #[serde(default)]
    values: Value,
    next: Option<Vec<String>>,
    tasks: Option<Vec<Task>>,
}

#[derive(Deserialize)]
struct Task {
    interrupts: Option<Vec<Value>>,
}

impl Replay {
    /// Tells the decoder what a stream would have: the state before the run, the state after it, and any pause.
    async fn read_final_state(&mut self, link: &Link, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        let mut state: FinalState = link.fetch_json(link.get(&["threads", &self.thread, "state"])).await?;
        if let Value::Object(values) = &mut state.values {
            values.retain(|key, _| key == "messages" || self.decoder.is_public(key));
        }
        let messages = state.values["messages"].as_array().map_or(&[][..], Vec::as_slice);
        let is_known = |message: &Value| message["id"].as_str().is_some_and(|id| self.known.contains(id));
        let mut before = state.values.as_object().cloned().unwrap_or_default();
        let earlier = messages.iter().rposition(is_known).map_or(0, |last| last + 1);
        before.insert("messages".to_owned(), messages[..earlier].into());

        let mut frames = vec![("values", before.into()), ("values", state.values)];
        let tasks = state.tasks.into_iter().flatten();
        let questions: Vec<Value> = tasks.filter_map(|task| task.interrupts).flatten().collect();
        let has_nodes_left = state.next.is_some_and(|next| !next.is_empty());
        // Nodes are also left when a run fails or is cancelled.
        if !questions.is_empty() || (has_nodes_left && self.decoder.recorded_ending(link).await? == Ending::Success) {
            frames.push(("updates", json!({"__interrupt__": questions})));
        }
        for (event, data) in frames {
            self.decoder.frame(Frame { event, data: &data.to_string() }, out)?;
        }
        self.decoder.eof(out)
    }
}

#[async_trait]
impl Decoder for Replay {
    fn frame(&mut self, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        let is_whole = *self.is_whole.get_or_insert(frame.event == "metadata");
        if is_whole || frame.event == "error" { self.decoder.frame(frame, out) } else { Ok(Flow::More) }
    }

    fn eof(&mut self, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        self.decoder.eof(out)
    }

    fn abort(&mut self, out: &mut Sink<'_>) {
        self.decoder.abort(out);
    }

    async fn confirm(&mut self, link: &Link, mut ending: Ending, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        if self.is_whole != Some(true) {
            ending = self.read_final_state(link, out).await?;
        }
        self.decoder.confirm(link, ending, out).await
    }

    async fn cancel(&mut self, link: &Link) -> Result<(), UpstreamError> {
        self.decoder.cancel(link).await
    }

    fn handle(&self) -> Option<Value> {
        self.decoder.handle()
    }

    fn memo(&self) -> Option<Value> {
        self.decoder.memo()
    }
}
