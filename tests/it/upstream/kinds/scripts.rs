//! The least that each kind of server says in a run.

use serde_json::{Value, json};

use crate::support::chat::chunk;
use crate::support::{Reply, Seen};

/// What a server's failures say, and no client may learn.
pub const SECRET: &str = "org-7 at db.internal";

/// For the frames that the script `http` writes.
pub const HTTP_KEYS: &str = r#"request = { threadId = "{{thread}}", messages = "{{messages}}" }
on = [{ match = { "/done" = true }, end = true }, { text = "/token" }]
"#;

pub struct Script(pub &'static str);

impl Script {
    /// The answer to any request but the run itself.
    pub fn aside(&self, seen: &Seen) -> Option<Reply> {
        let body = match (self.0, seen.method.as_str()) {
            _ if self.is_run(seen) => return None,
            ("a2a", "GET") => json!({
                "supportedInterfaces": [{"protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
                "capabilities": {"streaming": true},
            }),
            ("langgraph", "GET") if seen.path.ends_with("/state") => return Some(Reply::json(404, &json!({}))),
            ("langgraph", "GET") => json!({"status": "success"}),
            ("10xgraph", "GET") => json!({"data": {"state": null}}),
            _ => json!({}),
        };
        Some(Reply::json(200, &body))
    }

    pub fn is_run(&self, seen: &Seen) -> bool {
        match self.0 {
            "a2a" => seen.body["method"] == "SendStreamingMessage",
            "adk" => seen.path == "/run_sse",
            "langgraph" | "10xgraph" => seen.path.ends_with("/stream"),
            _ => true,
        }
    }

    /// Whether the request stops a run, for kinds that have one for that.
    pub fn is_cancel(&self, seen: &Seen) -> Option<bool> {
        match self.0 {
            "a2a" => Some(seen.body["method"] == "CancelTask" && seen.body["params"]["id"] == "task-1"),
            "langgraph" => Some(seen.path.contains("/runs/run-1/cancel")),
            _ => None,
        }
    }

    /// The thread as the request names it, for kinds that have threads.
    pub fn thread(&self, run: &Seen) -> Value {
        match self.0 {
            "a2a" => run.body["params"]["message"]["contextId"].clone(),
            "adk" => run.body["sessionId"].clone(),
            "ai-sdk" => run.body["id"].clone(),
            "langgraph" => run.path.as_str().into(),
            "10xgraph" => run.body["config"]["thread_id"].clone(),
            _ => run.body["threadId"].clone(),
        }
    }

    /// The start of an answer, up to and including `tokens`. `id` names its message.
    pub fn begin(&self, id: &str, tokens: &[&str]) -> Reply {
        let opening = match self.0 {
            "openai-responses" => vec![responses_item("added", json!({"type": "message", "id": id}))],
            "anthropic" => vec![
                json!({"type": "message_start", "message": {"id": id}}),
                json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
            ],
            "a2a" => vec![json!({"result": {"task": {"id": "task-1", "status": {"state": "TASK_STATE_WORKING"}}}})],
            "ag-ui" => vec![
                json!({"type": "RUN_STARTED", "threadId": "t", "runId": "r"}),
                json!({"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"}),
            ],
            "langgraph" => vec![json!({"run_id": "run-1"})],
            _ => Vec::new(),
        };
        let reply = opening.into_iter().fold(Reply::sse(), |reply, frame| self.write(reply, "metadata", frame));
        tokens.iter().fold(reply, |reply, token| self.write(reply, "messages", self.token(id, token)))
    }

    pub fn answer(&self, id: &str, tokens: &[&str]) -> Reply {
        self.end(self.begin(id, tokens), tokens)
    }

    /// Ends an answer that has had these `tokens`.
    pub fn end(&self, reply: Reply, tokens: &[&str]) -> Reply {
        let last = match self.0 {
            "openai-chat" => return reply.done(),
            "openai-responses" => json!({"type": "response.completed", "response": {"status": "completed"}}),
            "anthropic" => json!({"type": "message_stop"}),
            "ai-sdk" => json!({"type": "finish"}),
            "http" => json!({"done": true}),
            "a2a" => {
                json!({"result": {"statusUpdate": {"taskId": "task-1", "status": {"state": "TASK_STATE_COMPLETED"}}}})
            }
            "adk" => json!({"author": "g", "content": {"parts": [{"text": tokens.concat()}]}}),
            "ag-ui" => json!({"type": "RUN_FINISHED", "threadId": "t", "runId": "r"}),
            "10xgraph" => json!({
                "event": "updates",
                "data": {"status": "graph_invoked", "is_interrupted": false},
                "state": {"execution_meta": {"status": "completed"}},
            }),
            _ => json!({"model": null}),
        };
        self.write(reply, "updates", last)
    }

    pub fn fail(&self, reply: Reply) -> Reply {
        let failure = match self.0 {
            "openai-responses" => json!({"type": "response.failed", "response": {"error": {"message": SECRET}}}),
            "anthropic" => json!({"type": "error", "error": {"type": "api_error", "message": SECRET}}),
            "adk" | "langgraph" => json!({"error": SECRET}),
            "ai-sdk" => json!({"type": "error", "errorText": SECRET}),
            "ag-ui" => json!({"type": "RUN_ERROR", "message": SECRET}),
            "10xgraph" => json!({"event": "error", "data": {"reason": SECRET}}),
            _ => json!({"error": {"code": -32603, "message": SECRET}}),
        };
        self.write(reply, "error", failure)
    }

    fn token(&self, id: &str, text: &str) -> Value {
        match self.0 {
            "openai-chat" => chunk(json!({"content": text})),
            "openai-responses" => json!({"type": "response.output_text.delta", "output_index": 0, "delta": text}),
            "anthropic" => {
                json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}})
            }
            "a2a" => json!({"result": {"artifactUpdate": {
                "taskId": "task-1", "append": true, "artifact": {"artifactId": id, "parts": [{"text": text}]},
            }}}),
            "adk" => json!({"author": "g", "partial": true, "content": {"parts": [{"text": text}]}}),
            "ag-ui" => json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": text}),
            "ai-sdk" => json!({"type": "text-delta", "id": id, "delta": text}),
            "http" => json!({"token": text}),
            "10xgraph" => json!({"event": "message", "message": {
                "message_id": id, "role": "assistant", "delta": true, "content": [{"type": "text", "text": text}],
            }}),
            _ => json!([{"type": "AIMessageChunk", "id": id, "content": text}, {"langgraph_node": "model"}]),
        }
    }

    /// Only LangGraph goes by the event's name.
    fn write(&self, reply: Reply, event: &str, frame: Value) -> Reply {
        match self.0 {
            "langgraph" => reply.bytes(format!("event: {event}\ndata: {frame}\n\n")),
            "10xgraph" => reply.bytes(format!("{frame}\n")),
            _ => reply.data(frame),
        }
    }
}

pub fn responses_item(stage: &str, item: Value) -> Value {
    json!({"type": format!("response.output_item.{stage}"), "output_index": 0, "item": item})
}
