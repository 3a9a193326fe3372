//! A scripted MCP server, and a model that calls what it is told to.

use serde_json::{Value, json};

use crate::support::{Gate, Gateway, Reply, Seen, Stream, Upstream, chat, input, with};

pub struct Shop {
    pub model: Upstream,
    pub server: Upstream,
    /// Holds the tools `slow_look` and `slow_pay`.
    pub gate: Gate,
}

impl Shop {
    pub async fn start() -> Self {
        let gate = Gate::closed();
        let held = gate.clone();
        let server = Upstream::start(move |seen| serve(seen, &held)).await;
        Self { model: Upstream::start(obey).await, server, gate }
    }

    /// With a gateway whose agent has `keys` besides.
    pub async fn open(keys: &str) -> (Self, Gateway) {
        let shop = Self::start().await;
        let gateway = Gateway::start(&shop.config(keys)).await;
        (shop, gateway)
    }

    pub fn config(&self, keys: &str) -> String {
        format!("[mcp.shop]\nurl = '{}/mcp'\n{}mcp = ['shop']\n{keys}\n", self.server.url, chat::agent(&self.model))
    }

    /// The calls that the server has had, as `name arguments`.
    pub fn calls(&self) -> Vec<String> {
        let calls = self.server.seen().into_iter().filter(|seen| seen.body["method"] == "tools/call");
        calls.map(|seen| call_line(&seen.body["params"])).collect()
    }

    /// The names of the tools in the model's last request.
    pub fn offered(&self) -> Vec<String> {
        let tools = self.model.last().body["tools"].as_array().cloned().unwrap_or_default();
        tools.iter().map(|tool| tool["function"]["name"].as_str().unwrap().to_owned()).collect()
    }
}

fn call_line(params: &Value) -> String {
    format!("{} {}", params["name"].as_str().unwrap(), params["arguments"])
}

/// Each line `name {arguments}` of the user's is a call. Results are repeated as `got: one | other`.
pub fn obey(seen: &Seen) -> Reply {
    let said = seen.said();
    let mut results: Vec<&str> = said.iter().rev().map_while(|line| line.strip_prefix("tool: ")).collect();
    results.reverse();
    if !results.is_empty() {
        return chat::text(&format!("got: {}", results.join(" | ")));
    }
    let text = said.last().unwrap().split("\n\n# Caller data").next().unwrap().trim_start_matches("user: ");
    let mut calls = Vec::new();
    for (name, arguments) in text.lines().filter_map(|line| line.split_once(" {")) {
        let function = json!({"name": name, "arguments": format!("{{{arguments}")});
        calls.push(
            json!({"index": calls.len(), "id": format!("c{}-{}", said.len(), calls.len()), "function": function}),
        );
    }
    if calls.is_empty() {
        return chat::text(&format!("re: {text}"));
    }
    Reply::sse().data(chat::chunk(json!({"tool_calls": calls}))).done()
}

pub fn tool(name: &str, is_read_only: bool) -> Value {
    json!({"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": is_read_only}})
}

/// An answer of revision 2026-07-28.
pub fn result(seen: &Seen, result: Value) -> Reply {
    let result = with(json!({"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}), result);
    Reply::json(200, &json!({"jsonrpc": "2.0", "id": seen.body["id"], "result": result}))
}

pub fn serve(seen: &Seen, gate: &Gate) -> Reply {
    let params = &seen.body["params"];
    match seen.body["method"].as_str().unwrap_or_default() {
        "server/discover" => result(seen, json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}})),
        "tools/list" if params["cursor"].is_null() => {
            result(seen, json!({"tools": [tool("look", true), tool("pay", false)], "nextCursor": "2"}))
        }
        "tools/list" => result(seen, json!({"tools": [tool("slow_look", true), tool("slow_pay", false)]})),
        "tools/call" => {
            let reply =
                result(seen, json!({"content": [{"type": "text", "text": format!("did {}", call_line(params))}]}));
            if call_line(params).starts_with("slow") { reply.delay_head(gate) } else { reply }
        }
        _ => Reply::new(202, "text/plain"),
    }
}

/// A request that answers each of `paused`'s interrupts with a payload.
pub fn answering(thread: &str, paused: &Stream, payloads: &[Value]) -> Value {
    let entry = |(interrupt, payload): (&Value, &Value)| json!({"interruptId": interrupt["id"], "status": "resolved", "payload": payload});
    let resume: Vec<Value> = paused.interrupts().iter().zip(payloads).map(entry).collect();
    with(input(thread, &[]), json!({"resume": resume}))
}

pub fn yes() -> Value {
    json!({"approved": true})
}

pub fn rule(tools: &str, keys: &str) -> String {
    format!("[[agents.chat.tool_rules]]\ntools = ['{tools}']\n{keys}\n")
}

pub fn warnings(stream: &Stream) -> Vec<&str> {
    let listed = stream.last()["metadata"]["warnings"].as_array().into_iter().flatten();
    listed.map(|warning| warning["code"].as_str().unwrap()).collect()
}
