//! An MCP server with one read-only tool, the model's call of it, and a server with a hundred tools.

use std::sync::LazyLock;

use anyhow::Result;
use memchr::memmem::find;
use serde_json::{Value, json};

pub(super) const CALL: &str = concat!(
    r#"data: {"choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"id":"call_1","#,
    r#""function":{"name":"look_up","arguments":"{\"order\":7}"}}]},"finish_reason":"tool_calls"}]}"#,
    "\n\ndata: [DONE]\n\n",
);

/// Whether this request to the model offers the tool, and has no result yet.
pub(super) fn wants_call(body: &[u8]) -> bool {
    find(&body[..body.len().min(4096)], b"look_up").is_some() && find(body, b"tool_call_id").is_none()
}

pub(super) fn answer(body: &[u8]) -> Result<String> {
    let request: Value = serde_json::from_slice(body)?;
    let tool = json!({"name": "look_up", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}});
    let mut result = match request["method"].as_str() {
        Some("server/discover") => json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}),
        Some("tools/list") => json!({"tools": [tool]}),
        _ => json!({"content": [{"type": "text", "text": "Order 7 is on its way."}]}),
    };
    json_patch::merge(&mut result, &json!({"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}));
    Ok(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}).to_string())
}

pub static HUNDRED_TOOLS: LazyLock<String> = LazyLock::new(|| list(100));

/// About 1 KiB each, as those of hosted servers are.
pub fn list(count: u8) -> String {
    let field =
        |nth: u8| (format!("field_{nth}"), json!({"type": "string", "description": "What to look for. ".repeat(4)}));
    let schema = json!({"type": "object", "properties": Value::from_iter((0..6).map(field)), "required": ["field_0"]});
    let tool = |nth: u8| json!({"name": format!("find_{nth}"), "description": "Finds records. ".repeat(15), "inputSchema": schema});
    Value::from_iter((0..count).map(tool)).to_string()
}

/// `lifetime` is the list's `ttlMs`.
pub(super) fn answer_with_many(body: &[u8], lifetime: &str, tools: &str) -> Result<String> {
    let request: Value = serde_json::from_slice(body)?;
    if request["method"] != "tools/list" {
        return answer(body);
    }
    Ok(format!(r#"{{"jsonrpc":"2.0","id":{},"result":{{"ttlMs":{lifetime},"tools":{}}}}}"#, request["id"], tools))
}
