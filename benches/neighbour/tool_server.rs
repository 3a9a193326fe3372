//! The noisy caller's MCP servers, and the calls that its model makes of them.

use std::net::SocketAddr;
use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use serde_json::{Value, json};

use crate::support::mock::tools::HUNDRED_TOOLS;
use crate::upstream::{Frames, frame};

/// Each agent has the server of its own name, and the model at this path.
const AGENTS: [(&str, &str); 4] =
    [("many", "slow"), ("results", "calling"), ("pages", "brief"), ("questions", "calling")];

pub fn agents(address: SocketAddr) -> String {
    let tables = |(name, model)| {
        format!(
            "[mcp.{name}]\nurl = 'http://{address}/mcp/{name}'\n\
             [agents.{name}]\nurl = 'http://{address}/{model}'\nmodel = 'mock'\nmcp = ['{name}']\n"
        )
    };
    AGENTS.map(tables).concat()
}

/// The model's delta with as many calls as the user's message says, unless it has their results.
pub fn calls(request: &[u8]) -> Option<Value> {
    let request: Value = serde_json::from_slice(request).ok()?;
    let count: usize = request["messages"].as_array()?.last()?["content"].as_str()?.parse().ok()?;
    let call =
        |index| json!({"index": index, "id": format!("c{index}"), "function": {"name": "look", "arguments": "{}"}});
    Some(json!({"tool_calls": Value::from_iter((0..count).map(call))}))
}

/// `server` is the name of one of [`AGENTS`].
pub fn answer(server: &str, request: &[u8]) -> Frames {
    static ROWS: LazyLock<Bytes> = LazyLock::new(|| {
        format!(r#"{{"content":[],"structuredContent":{{"rows":[{}0]}}}}"#, r#"{"a":0},"#.repeat(950_000)).into()
    });
    static PAGE: LazyLock<Bytes> = LazyLock::new(|| {
        let tool = format!(r#"{{"name":"deep","inputSchema":{{"enum":[{}0]}}}},"#, "[[0]],".repeat(10_000));
        format!(r#"{{"nextCursor":"more","tools":[{}0]}}"#, tool.repeat(125)).into()
    });
    let request: Value = serde_json::from_slice(request).unwrap_or_default();
    let look = json!({"name": "look", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}});
    let result: Bytes = match (request["method"].as_str().unwrap_or_default(), server) {
        ("initialize", _) => r#"{"protocolVersion":"2025-06-18","capabilities":{"tools":{}}}"#.into(),
        ("tools/list", "many") => format!(r#"{{"tools":{}}}"#, *HUNDRED_TOOLS).into(),
        ("tools/list", "pages") => PAGE.clone(),
        ("tools/list", _) => json!({"tools": [look]}).to_string().into(),
        ("tools/call", "results") => ROWS.clone(),
        ("tools/call", _) => {
            let params = json!({"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}});
            let question =
                json!({"jsonrpc": "2.0", "id": request["id"], "method": "elicitation/create", "params": params});
            return stream::iter([frame(&question)]).chain(stream::pending()).boxed();
        }
        ("", _) => return stream::pending().boxed(),
        _ => return stream::empty().boxed(),
    };
    let head = format!(r#"data: {{"jsonrpc":"2.0","id":{},"result":"#, request["id"]);
    stream::iter([head.into(), result, "}\n\n".into()]).boxed()
}
