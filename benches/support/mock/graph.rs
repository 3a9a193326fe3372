//! A LangGraph Server with one graph. As in the real one, each token frame repeats about 800 bytes of metadata, and
//! each `values` frame repeats the whole thread. A run adds one message and counts itself in the state key `runs`.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Frames;
use crate::support::script::{CYCLE_TOKENS, Script, answer, token};

const UUID: &str = "01a2adc6-199a-75fe-86c7-7e2810de25ee";

static META: LazyLock<String> = LazyLock::new(|| {
    let namespace = format!("agent:{UUID}");
    json!({
        "created_by": "system", "assistant_id": UUID, "run_attempt": 1, "langgraph_version": "1.3.6",
        "langgraph_api_version": "0.16.7", "langgraph_plan": "enterprise", "langgraph_host": "self-hosted",
        "langgraph_api_url": "http://127.0.0.1:2024", "graph_id": "chat", "run_id": UUID, "thread_id": UUID,
        "ls_integration": "langchain_chat_model", "langgraph_step": 1, "langgraph_node": "agent",
        "langgraph_triggers": ["branch:to:agent"], "langgraph_path": ["__pregel_pull", "agent"],
        "langgraph_checkpoint_ns": namespace, "checkpoint_ns": namespace, "ls_provider": "mock",
        "ls_model_type": "chat", "lc_versions": {"langchain-core": "1.9.6", "langchain": "1.7.1"},
    })
    .to_string()
});

#[derive(Deserialize)]
struct Run {
    input: BTreeMap<String, Box<RawValue>>,
}

#[derive(Default)]
struct Thread {
    /// Rendered, with a comma after each.
    messages: String,
    state: BTreeMap<String, Box<RawValue>>,
    runs: usize,
}

#[derive(Default)]
pub(super) struct Server {
    threads: Mutex<HashMap<String, Thread>>,
}

impl Server {
    pub(super) fn state(&self, thread: &str) -> Option<String> {
        let values = self.threads.lock().get(thread)?.values();
        let checkpoint = json!({ "checkpoint_id": UUID });
        Some(format!(r#"{{"values":{values},"next":[],"tasks":[],"interrupts":[],"checkpoint":{checkpoint}}}"#))
    }

    pub(super) fn run(&self, thread: &str, body: &[u8], script: Script) -> Result<Frames> {
        let Run { mut input } = serde_json::from_slice(body)?;
        let mut threads = self.threads.lock();
        let thread = threads.entry(thread.to_owned()).or_default();
        let sent = input.remove("messages").context("the run has no messages")?;
        let [sent]: [Value; 1] = serde_json::from_str(sent.get()).context("only the new turn should be sent")?;
        thread.push(&message("human", sent["id"].as_str().unwrap_or_default(), &sent["content"]));
        input.remove("runs");
        thread.state.extend(input);
        let opening =
            frame("metadata", &format!(r#"{{"run_id":"{UUID}","attempt":1}}"#)) + &frame("values", &thread.values());

        thread.runs += 1;
        let id = format!("lc_run--{:036}", thread.runs);
        let reply = message("ai", &id, &answer(script.tokens).into());
        thread.push(&reply);
        let update = format!(r#"{{"agent":{{"messages":[{reply}],"runs":{}}}}}"#, thread.runs);
        let closing = chunk(&id, "", r#""last""#) + &frame("updates", &update) + &frame("values", &thread.values());
        Ok(Frames { opening: opening.into(), tokens: token_frames(&id, script.tokens), closing: closing.into() })
    }
}

impl Thread {
    fn push(&mut self, message: &str) {
        self.messages.extend([message, ","]);
    }

    fn values(&self) -> String {
        let state: String = self.state.iter().map(|(key, value)| format!(r#","{key}":{value}"#)).collect();
        format!(r#"{{"messages":[{}],"runs":{}{state}}}"#, self.messages.trim_end_matches(','), self.runs)
    }
}

fn token_frames(id: &str, tokens: usize) -> Arc<[Bytes]> {
    (0..tokens.min(CYCLE_TOKENS)).map(|index| chunk(id, &token(index), "null").into()).collect()
}

fn message(kind: &str, id: &str, content: &Value) -> String {
    format!(
        r#"{{"content":{content},"additional_kwargs":{{}},"response_metadata":{{}},"type":"{kind}","name":null,"id":"{id}"}}"#
    )
}

fn chunk(id: &str, text: &str, position: &str) -> String {
    let start = r#""additional_kwargs":{},"response_metadata":{},"type":"AIMessageChunk","name":null"#;
    let end = r#""tool_calls":[],"invalid_tool_calls":[],"usage_metadata":null,"tool_call_chunks":[]"#;
    let chunk = format!(r#"{{"content":"{text}",{start},"id":"{id}",{end},"chunk_position":{position}}}"#);
    frame("messages", &format!("[{chunk},{}]", *META))
}

fn frame(event: &str, data: &str) -> String {
    format!("event: {event}\r\ndata: {data}\r\n\r\n")
}
