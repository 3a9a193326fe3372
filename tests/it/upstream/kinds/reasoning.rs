//! What a provider attaches to its answer comes back to it on later turns.

use serde_json::{Value, json};

use super::agent;
use super::providers::strict;
use super::scripts::responses_item;
use crate::support::chat::chunk;
use crate::support::{Gateway, Reply, Stream, input, tool_result, user};

/// The request that follows `answer`, which makes the call `c1`. It must be the same whether the store keeps the
/// history, across a crash, or the client does.
async fn next_request(kind: &'static str, keys: &str, answer: impl Fn() -> Reply) -> Value {
    let mut requests = Vec::new();
    for history in ["stored", "client"] {
        let upstream = strict(kind, [answer()]).await;
        let mut gateway = Gateway::start(&format!("{}history = \"{history}\"\n{keys}", agent(kind, &upstream))).await;
        let first = gateway.run(&input("t", &[user("u1", "go")])).await;
        gateway.crash_and_restart().await;
        let mut held = if history == "client" { held_after(&first) } else { Vec::new() };
        held.push(tool_result("r1", "c1", "found"));
        assert_eq!(gateway.run(&input("t", &held)).await.text(), "ok");
        requests.push(upstream.last().body);
    }
    assert_eq!(requests[0], requests[1]);
    requests.remove(0)
}

/// A client's messages, with the encrypted values where it keeps them.
fn held_after(stream: &Stream) -> Vec<Value> {
    let mut held = stream.messages(vec![user("u1", "go")]);
    for event in stream.all("REASONING_ENCRYPTED_VALUE") {
        let attach = |entity: &mut Value| {
            if entity["id"] == event["entityId"] {
                entity["encryptedValue"] = event["encryptedValue"].clone();
            }
        };
        for message in &mut held {
            attach(message);
            message.get_mut("toolCalls").and_then(Value::as_array_mut).into_iter().flatten().for_each(attach);
        }
    }
    held
}

/// The assistant message that goes back after `deltas` and a call.
async fn chat_message(keys: &str, deltas: &[Value]) -> Value {
    let answer = || deltas.iter().cloned().map(chunk).fold(Reply::sse(), Reply::data).call("c1", "find", "{}").done();
    next_request("openai-chat", keys, answer).await["messages"][1].take()
}

#[tokio::test]
async fn plain_reasoning_goes_back_as_each_agent_chooses() {
    let cases = [
        ("auto", "reasoning_content", [Some("hm"), None]),
        ("auto", "reasoning", [None, None]),
        ("none", "reasoning_content", [None, None]),
        ("reasoning", "reasoning", [None, Some("hm")]),
        ("reasoning_content", "reasoning", [Some("hm"), None]),
        ("reasoning_content", "content", [Some(""), None]),
    ];
    for (choice, field, expected) in cases {
        let message = chat_message(&format!("reasoning_replay = \"{choice}\""), &[json!({field: "hm"})]).await;
        assert_eq!(["reasoning_content", "reasoning"].map(|field| message[field].as_str()), expected, "{choice}");
    }
}

#[tokio::test]
async fn a_signature_goes_back_on_its_call() {
    let signature = json!({"google": {"thought_signature": "s1"}});
    let on_the_call = json!({"tool_calls": [{"id": "c1", "function": {"name": "find"}, "extra_content": signature}]});
    for delta in [on_the_call, json!({"extra_content": signature})] {
        assert_eq!(chat_message("", &[delta]).await["tool_calls"][0]["extra_content"], signature);
    }
}

#[tokio::test]
async fn fragments_of_signed_blocks_go_back_joined() {
    let details = [
        json!({"type": "reasoning.text", "index": 0, "text": "h", "format": "f"}),
        json!({"type": "reasoning.text", "index": 0, "text": "m"}),
        json!({"type": "reasoning.text", "index": 0, "signature": "s1"}),
        json!({"type": "reasoning.encrypted", "index": 0, "id": "rs", "data": "d1"}),
    ];
    let message = chat_message("", &details.clone().map(|detail| json!({"reasoning_details": [detail]}))).await;
    let joined = json!({"type": "reasoning.text", "index": 0, "format": "f", "text": "hm", "signature": "s1"});
    assert_eq!(message["reasoning_details"], json!([joined, details[3]]));

    let block = |thinking, signature| json!([{"type": "thinking", "thinking": thinking, "signature": signature}]);
    let deltas = [json!({"thinking_blocks": block("hm", "")}), json!({"thinking_blocks": block("", "s1")})];
    assert_eq!(chat_message("", &deltas).await["thinking_blocks"], block("hm", "s1"));
}

fn responses_answer(encrypted: &str) -> Reply {
    let summary = json!([{"type": "summary_text", "text": "hm"}]);
    let items = [
        json!({"type": "reasoning", "id": "rs", "summary": summary, "encrypted_content": encrypted}),
        json!({"type": "web_search_call", "id": "ws", "status": "completed", "action": {"query": "q"}}),
        json!({"type": "reasoning", "id": "rs2", "content": [{"type": "reasoning_text", "text": "raw"}]}),
        json!({"type": "message", "id": "msg", "phase": "commentary", "content": [{"text": "Looking."}]}),
        json!({"type": "function_call", "id": "fc", "call_id": "c1", "name": "find", "arguments": "{}"}),
    ];
    let unfinished = responses_item("added", json!({"type": "reasoning", "id": "rs", "encrypted_content": "early"}));
    let events = items.map(|item| responses_item("done", item));
    events.iter().fold(Reply::sse().data(unfinished), Reply::data).data(json!({"type": "response.completed"}))
}

#[tokio::test]
async fn responses_items_go_back_in_order_without_ids() {
    let expected = json!([
        {"type": "message", "role": "user", "content": "go"},
        {"type": "reasoning", "summary": [], "encrypted_content": "e1"},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "raw"}]},
        {"type": "message", "role": "assistant", "content": "Looking.", "phase": "commentary"},
        {"type": "function_call", "call_id": "c1", "name": "find", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": "found"},
    ]);
    assert_eq!(next_request("openai-responses", "", || responses_answer("e1")).await["input"], expected);
}

fn anthropic_blocks(signature: &str) -> [Value; 7] {
    [
        json!({"type": "redacted_thinking", "data": "d1"}),
        json!({"type": "thinking", "thinking": "hm", "signature": signature}),
        json!({"type": "server_tool_use", "id": "srv", "name": "web_search", "input": {"query": "q"}}),
        json!({"type": "web_search_tool_result", "tool_use_id": "srv", "content": [{"encrypted_content": "e1"}]}),
        json!({"type": "thinking", "thinking": "", "signature": "s2"}),
        json!({"type": "text", "text": "Looking."}),
        json!({"type": "tool_use", "id": "c1", "name": "find", "input": {"q": 1}}),
    ]
}

fn anthropic_answer(signature: &str) -> Reply {
    let blocks = anthropic_blocks(signature).into_iter().enumerate();
    let reply = blocks.fold(Reply::sse(), |reply, (index, block)| {
        reply
            .data(json!({"type": "content_block_start", "index": index, "content_block": block}))
            .data(json!({"type": "content_block_stop", "index": index}))
    });
    reply.data(json!({"type": "message_stop"}))
}

#[tokio::test]
async fn anthropic_blocks_go_back_unchanged_and_in_order() {
    let request = next_request("anthropic", "", || anthropic_answer("s1")).await;
    assert_eq!(request["messages"][1]["content"], json!(anthropic_blocks("s1")));
    assert_eq!(
        request["messages"][2]["content"],
        json!([{"type": "tool_result", "tool_use_id": "c1", "content": "found"}])
    );
}

#[tokio::test]
async fn reasoning_that_the_provider_refuses_does_not_end_the_thread() {
    for kind in ["anthropic", "openai-responses"] {
        let answer = if kind == "anthropic" { anthropic_answer } else { responses_answer };
        let request = next_request(kind, "", || answer("stale")).await.to_string();
        assert!(request.contains("Looking.") && !request.contains("stale"), "{request}");
    }
}

#[tokio::test]
async fn another_model_gets_neither_the_reasoning_nor_the_providers_calls() {
    let upstream = strict("anthropic", [anthropic_answer("s1")]).await;
    let mut gateway = Gateway::start(&agent("anthropic", &upstream)).await;
    gateway.run(&input("t", &[user("u1", "go")])).await;
    gateway.launch.write("gateway.toml", &agent("anthropic", &upstream).replace("\"m\"", "\"other\""));
    gateway.crash_and_restart().await;
    assert_eq!(gateway.run(&input("t", &[tool_result("r1", "c1", "found")])).await.text(), "ok");
    assert_eq!(upstream.last().body["messages"][1]["content"], json!(anthropic_blocks("s1")[5..]));
}
