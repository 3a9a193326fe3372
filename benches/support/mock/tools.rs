//! An MCP server with one read-only tool, and the model's call of it.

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
    find(body, b"look_up").is_some() && find(body, b"tool_call_id").is_none()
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
