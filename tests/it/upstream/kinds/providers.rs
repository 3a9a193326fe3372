//! Servers that refuse a history as the hosted providers do, each with the strictest rules known for its API.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::scripts::Script;
use crate::support::{Reply, Seen, Upstream};

type Verdict = Result<(), &'static str>;

/// Answers with `first`, then with "ok", but with 400 to any request that breaks a rule.
pub async fn strict(kind: &'static str, first: impl IntoIterator<Item = Reply>) -> Upstream {
    let mut first = Vec::from_iter(first).into_iter();
    Upstream::start(move |seen| match judge(kind, seen) {
        Ok(()) => first.next().unwrap_or_else(|| Script(kind).answer("a", &["ok"])),
        Err(rule) => Reply::json(400, &json!({"error": {"type": "invalid_request_error", "message": rule}})),
    })
    .await
}

pub fn judge(kind: &str, seen: &Seen) -> Verdict {
    let body = &seen.body;
    ensure(body["tools"] != json!([]), "tools may not be empty")?;
    ensure(body["tool_choice"].is_null() || body["tools"].is_array(), "tool_choice needs tools")?;
    match kind {
        "openai-chat" => chat(list(&body["messages"])),
        "openai-responses" => responses(list(&body["input"])),
        _ => {
            ensure(seen.header("anthropic-version").is_some() && body["max_tokens"].is_u64(), "a field is missing")?;
            ensure(
                list(&body["tools"])
                    .iter()
                    .all(|tool| tool["type"].is_string() || tool["input_schema"]["type"] == "object"),
                "bad schema",
            )?;
            messages(list(&body["messages"]))
        }
    }
}

/// Calls that wait for their results.
#[derive(Default)]
struct Calls<'a> {
    waiting: Vec<&'a Value>,
    used: HashSet<&'a Value>,
}

impl<'a> Calls<'a> {
    fn make(&mut self, id: &'a Value, name: &Value, arguments: &Value) -> Verdict {
        ensure(is_plain(name), "bad tool name")?;
        ensure(arguments.is_object(), "arguments must be an object")?;
        self.waiting.push(id);
        ensure(self.used.insert(id), "call ids must be unique")
    }

    fn answer(&mut self, id: &Value) -> Verdict {
        self.waiting.remove(self.waiting.iter().position(|call| *call == id).ok_or("a result has no call")?);
        Ok(())
    }

    fn settled(&self) -> Verdict {
        ensure(self.waiting.is_empty(), "a call has no result directly after it")
    }
}

fn chat(messages: &[Value]) -> Verdict {
    let (mut calls, mut previous) = (Calls::default(), "");
    for message in messages {
        let role = text(&message["role"]);
        match role {
            "tool" => {
                ensure(message["content"].is_string(), "a result must be text")?;
                calls.answer(&message["tool_call_id"])?;
            }
            "system" => ensure(previous.is_empty(), "a system message must be first")?,
            "user" => calls.settled().and(ensure(previous != "tool", "a user message may not follow a result"))?,
            "assistant" => {
                calls.settled()?;
                let made = list(&message["tool_calls"]);
                ensure(message["tool_calls"] != json!([]), "tool_calls may not be empty")?;
                ensure(!made.is_empty() || !text(&message["content"]).is_empty(), "an assistant message is empty")?;
                for call in made {
                    calls.make(&call["id"], &call["function"]["name"], &parsed(&call["function"]["arguments"]))?;
                }
            }
            _ => return Err("unknown role"),
        }
        previous = role;
    }
    calls.settled().and(ensure(matches!(previous, "user" | "tool"), "the last message is the assistant's"))
}

fn responses(items: &[Value]) -> Verdict {
    let mut calls = Calls::default();
    for (at, item) in items.iter().enumerate() {
        ensure(item["id"].is_null(), "no item with that id is stored")?;
        match text(&item["type"]) {
            "message" => calls.settled().and(ensure(item["content"] != "", "a message is empty"))?,
            "function_call" => calls.make(&item["call_id"], &item["name"], &parsed(&item["arguments"]))?,
            "function_call_output" => calls.answer(&item["call_id"])?,
            "reasoning" => {
                calls.settled()?;
                ensure(
                    items.get(at + 1).is_some_and(|next| next["role"] != "user"),
                    "an item lacks its following one",
                )?;
                ensure(item["encrypted_content"] != "stale", "the encrypted content could not be verified")?;
                ensure(item["summary"].is_array(), "summary is required")?;
            }
            _ => return Err("an item needs a type"),
        }
    }
    calls.settled().and(ensure(items.last().is_some_and(|last| last["role"] != "assistant"), "nothing to answer"))
}

fn messages(messages: &[Value]) -> Verdict {
    let (mut calls, mut previous) = (Calls::default(), "");
    for message in messages {
        let (role, blocks) = (text(&message["role"]), list(&message["content"]));
        ensure(matches!(role, "user" | "assistant") && role != previous, "roles must alternate")?;
        ensure(!blocks.is_empty(), "a message is empty")?;
        let results = blocks.iter().take_while(|block| block["type"] == "tool_result").count();
        blocks[..results].iter().try_for_each(|result| calls.answer(&result["tool_use_id"]))?;
        calls.settled()?;
        for block in &blocks[results..] {
            match text(&block["type"]) {
                "tool_result" => return Err("results must come first"),
                "text" => ensure(!text(&block["text"]).trim().is_empty(), "a text block is blank")?,
                "thinking" => {
                    ensure(!matches!(text(&block["signature"]), "" | "stale"), "invalid signature in a block")?
                }
                "tool_use" => {
                    ensure(is_plain(&block["id"]), "bad call id")?;
                    calls.make(&block["id"], &block["name"], &block["input"])?;
                }
                _ => {}
            }
        }
        previous = role;
    }
    calls.settled().and(ensure(previous == "user", "the last message is the assistant's"))
}

fn ensure(holds: bool, rule: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(rule) }
}

fn is_plain(name: &Value) -> bool {
    name != "" && text(name).chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

fn parsed(arguments: &Value) -> Value {
    serde_json::from_str(text(arguments)).unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
