//! The tools that Anthropic runs. A call and its result go back as the blocks that they came in.
//!
//! An answer can end between the two. After `pause_turn` the run's next turn brings the result. Beside a client's call
//! the provider defers its own, and runs it when the client's result arrives, in a later run.

use serde_json::{Map, Value};

use crate::agui::{Entity, Update, Violation};
use crate::upstream::Sink;
use crate::upstream::kinds::model::{AssistantTurn, Item, Prompt, Reply, Turn};

/// The envelope kind of deferred call blocks, which a client's call carries.
const DEFERRED_KIND: &str = "deferred";

/// The blocks of calls that have no result yet.
#[derive(Clone, Default)]
pub struct HostedCalls(Vec<Value>);

impl HostedCalls {
    /// The calls that the answer to `prompt` will begin by running.
    pub fn awaited_after(prompt: &Prompt<'_>) -> Self {
        let Some(Turn::Assistant(turn)) = prompt.turns.last() else { return Self::default() };
        let mut calls = deferred_in(turn, prompt);
        calls.extend(turn.items.iter().filter_map(|item| match blocks_of(item, prompt).as_slice() {
            [paused] => Some(paused.clone()),
            _ => None,
        }));
        Self(calls)
    }

    pub fn begin(&mut self, key: &str, mut block: Map<String, Value>) {
        block.insert("id".into(), key.into());
        self.0.push(block.into());
    }

    pub fn set_input(&mut self, key: &str, json: &str) {
        if let Some(Value::Object(block)) = self.0.iter_mut().rfind(|block| block["id"] == key) {
            block.insert("input".into(), serde_json::from_str::<Map<_, _>>(json).unwrap_or_default().into());
        }
    }

    pub fn answer(&mut self, key: &str, result: Value, reply: &mut Reply, out: &mut Sink<'_>) -> Result<(), Violation> {
        let Some(at) = self.0.iter().position(|block| block["id"] == key) else { return Ok(()) };
        let call = self.0.remove(at);
        if !is_shown(key, out) {
            reply.call(key, call["name"].as_str().unwrap_or_default(), out)?;
            out.push(Update::ToolArgs { key, delta: &call["input"].to_string() })?;
        }
        reply.provider_result(key, readable(&result["content"]).to_string(), &[call, result], out)
    }

    /// The calls stay open for the run's next turn.
    pub fn pause(&mut self, reply: &Reply, out: &mut Sink<'_>) -> Result<(), Violation> {
        for call in std::mem::take(&mut self.0) {
            out.push(Update::ToolCallEnd { key: id(&call) })?;
            reply.mark_provider_call(id(&call), &[&call], out)?;
        }
        Ok(())
    }

    /// A page would take an open call for its own, so the calls are withdrawn, and shown again with their results.
    pub fn defer(&mut self, client_call: &str, reply: &Reply, out: &mut Sink<'_>) -> Result<(), Violation> {
        let calls = std::mem::take(&mut self.0);
        if calls.is_empty() {
            return Ok(());
        }
        for call in &calls {
            out.push(Update::Withdraw(Entity::ToolCall(id(call))))?;
        }
        reply.carry(Entity::ToolCall(client_call), DEFERRED_KIND, &calls, out)
    }

    pub fn give_up(&mut self, reply: &mut Reply, out: &mut Sink<'_>) -> Result<(), Violation> {
        for call in std::mem::take(&mut self.0) {
            if is_shown(id(&call), out) {
                reply.give_up_provider_call(id(&call), out)?;
            }
        }
        Ok(())
    }
}

/// The blocks of a provider's call: none, the call alone if it is paused, or the call and its result.
pub fn blocks_of<'a>(item: &Item<'a>, prompt: &Prompt<'a>) -> Vec<Value> {
    let Item::ProviderCall(call) = item else { return Vec::new() };
    let blocks: Vec<Value> = prompt.provider_call(call).unwrap_or_default();
    match blocks.as_slice() {
        [call] if is(call, "_tool_use") => blocks,
        [call, result] if is(call, "_tool_use") && is(result, "_tool_result") => blocks,
        _ => Vec::new(),
    }
}

pub fn deferred_in<'a>(turn: &AssistantTurn<'a>, prompt: &Prompt<'a>) -> Vec<Value> {
    let carried =
        turn.calls().filter_map(|call| prompt.carried::<Vec<Value>>(DEFERRED_KIND, &call.call.encrypted_value));
    carried.flatten().filter(|block| is(block, "_tool_use")).collect()
}

/// A carried value may come from a client, which must not slip in blocks of other types.
fn is(block: &Value, suffix: &str) -> bool {
    block["type"].as_str().is_some_and(|kind| kind.ends_with(suffix))
}

fn id(call: &Value) -> &str {
    call["id"].as_str().unwrap_or_default()
}

/// Whether the thread has this call, and waits for its result.
fn is_shown(key: &str, out: &Sink<'_>) -> bool {
    let id = out.renamed_calls().get(key).map_or(key, String::as_str);
    out.transcript().call(id).is_some() && !out.transcript().is_answered(id)
}

/// A result without the encrypted fields that only the provider can read.
fn readable(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(readable).collect(),
        Value::Object(members) => {
            let shown = members.iter().filter(|(name, _)| !name.starts_with("encrypted_"));
            shown.map(|(name, member)| (name.clone(), readable(member))).collect()
        }
        other => other.clone(),
    }
}
