//! 10xGraph's native API.

mod decode;
mod record;
mod request;
#[cfg(test)]
mod tests;
mod thread;
mod wire;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::decode::RunDecoder;
use self::request::Plan;
use self::thread::Thread;
use super::{Kind, graph};
use crate::agui::approval::Terms;
use crate::agui::{Ending, Interrupt, MediaKind, Reason};
use crate::auth::Caller;
use crate::toml_reader::Section;
use crate::upstream::{Abilities, Adapter, Call, Exchange, Framing, InputRequest, Link, UpstreamError};

pub const KIND: Kind = Kind {
    name: "10xgraph",
    remote: true,
    pasted_paths: &["/v1/graph/stream", "/v1/graph", "/v1"],
    build: |section| Box::new(TenxGraph::new(section)),
};

/// The most steps that the server allows a run.
const MAX_RECURSION_LIMIT: u32 = 100;

/// Keys of a graph's state that are not the application's. With `current_node` a client could skip nodes.
fn is_private(key: &str) -> bool {
    matches!(key, "context" | "context_summary" | "execution_meta" | "current_node")
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Granularity {
    /// Steps and state as they happen, with the whole thread repeated several times for each node.
    #[default]
    Full,
    /// Only messages. The state and the ending are read afterwards.
    Low,
}

struct TenxGraph {
    granularity: Granularity,
    recursion_limit: u32,
}

impl TenxGraph {
    fn new(section: &mut Section<'_>) -> Self {
        Self {
            granularity: section.choice("granularity").unwrap_or_default(),
            recursion_limit: section.number("recursion_limit", 1..=MAX_RECURSION_LIMIT).unwrap_or(25),
        }
    }
}

#[async_trait]
impl Adapter for TenxGraph {
    fn abilities(&self) -> Abilities {
        Abilities {
            parses_state: true,
            state: true,
            empty_turns: true,
            ignores_repeats: true,
            interrupts: true,
            reasoning: true,
            side_effects: true,
            forgets: true,
            needs_identity: true,
            media: MediaKind::ALL,
            ..Abilities::NONE
        }
    }

    fn approval_terms(&self, interrupt: &Interrupt) -> Option<Terms> {
        graph::breakpoint_terms(interrupt)
    }

    async fn prepare<'a>(&'a self, link: &Link, call: &'a Call<'a>) -> Result<InputRequest<'a>, UpstreamError> {
        let thread = Thread::for_call(link, call).await?;
        if let Some(interrupt) = thread.open_interrupt().filter(|_| call.resume.is_empty()) {
            // The run that paused was cut off before it said so. A message now would break the resume.
            return Ok(graph::foregone(Ending::Interrupted(vec![interrupt])));
        }
        let Plan { not_run, body } = self.plan(call, &thread)?;
        if !not_run.is_empty() {
            thread::append(link, call.thread, not_run).await;
        }
        Ok(InputRequest::new(async move |link| {
            let response = link.send(link.post(&["v1", "graph", "stream"], &body)).await?;
            let read_back = (self.granularity == Granularity::Low).then(|| call.thread.to_owned());
            let texts = thread.texts(call);
            let decoder =
                RunDecoder::new(thread.into_message_ids(), read_back).with_record(texts).without(call.removed_keys);
            // The response says `text/event-stream`, but it is not.
            Ok(Exchange::new(response, Framing::Lines, decoder))
        }))
    }

    async fn probe(&self, link: &Link) -> Result<String, String> {
        let graph: Value = link.fetch_json(link.get(&["v1", "graph"])).await.map_err(|error| match error.reason {
            Reason::UpstreamAuth => "the credential was refused; the server needs a token with a user_id claim, \
                from `identity` (mode = \"mint\", claim = \"user_id\") or `api_key_env`"
                .to_owned(),
            _ => error.advice(),
        })?;
        match graph["data"]["info"]["node_count"].as_u64() {
            Some(nodes) => Ok(format!("serves a graph of {nodes} nodes")),
            None => Err(UpstreamError::new(Reason::Malformed, "it describes no graph").advice()),
        }
    }

    async fn forget(
        &self,
        link: &Link,
        thread: &str,
        _caller: &Caller,
        _memo: Option<&Value>,
    ) -> Result<(), UpstreamError> {
        thread::delete(link, thread).await
    }
}

#[cfg(fuzzing)]
pub fn fuzzed() -> impl crate::upstream::Decoder {
    RunDecoder::default()
}
