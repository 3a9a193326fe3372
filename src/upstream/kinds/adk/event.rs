//! One frame of `/run_sse`.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::agui::Usage;
use crate::upstream::kinds::lenient::Text;

pub const TOKEN_LIMIT: &str = "MAX_TOKENS";

pub fn is_blocked(code: &str) -> bool {
    const BLOCKED: &[&str] =
        &["SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "JAILBREAK"];
    BLOCKED.iter().any(|blocked| code.ends_with(blocked))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Event<'a> {
    pub author: Text<'a>,
    pub branch: Text<'a>,
    pub content: Option<Content<'a>>,
    pub partial: Option<bool>,
    pub model_version: Text<'a>,
    pub usage_metadata: Option<Counts>,
    finish_reason: Text<'a>,
    pub error_code: Text<'a>,
    pub error_message: Text<'a>,
    pub long_running_tool_ids: Option<Vec<Text<'a>>>,
    pub actions: Option<Actions>,
    /// What a node of a workflow returned.
    pub output: Option<&'a RawValue>,
    node_info: Option<NodeInfo<'a>>,
    /// Set only on the frame that reports an exception, which is no event.
    pub error: Option<&'a RawValue>,
}

impl<'a> Event<'a> {
    pub fn parts(&self) -> &[Part<'a>] {
        self.content.as_ref().and_then(|content| content.parts.as_deref()).unwrap_or_default()
    }

    /// Why the answer did not end as it should. Some models' adapters set only the finish reason.
    pub fn trouble(&self) -> Option<&str> {
        let is_trouble = *self.finish_reason == *TOKEN_LIMIT || is_blocked(&self.finish_reason);
        match self.error_code.present() {
            Some("STOP") | None if is_trouble => Some(&self.finish_reason),
            Some("STOP") => None,
            code => code,
        }
    }

    /// Whether its `output` is that of the whole app, and not one that a node hands to the next.
    pub fn has_final_output(&self) -> bool {
        let mut paths = self.node_info.iter().flat_map(|node| node.output_for.iter().flatten());
        self.output.is_some() && paths.any(|path| !path.contains('/'))
    }

    /// Whether it comes from an agent that was given its task by the call `id`.
    pub fn works_for(&self, id: &str) -> bool {
        self.node_info.iter().flat_map(|node| node.path.split(['/', '@'])).any(|part| part == id)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct NodeInfo<'a> {
    /// Such as `flow@1/total@1`: each node down to this one, with its run.
    path: Text<'a>,
    output_for: Option<Vec<Text<'a>>>,
}

#[derive(Deserialize)]
pub struct Content<'a> {
    #[serde(borrow)]
    parts: Option<Vec<Part<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Part<'a> {
    pub text: Text<'a>,
    pub thought: Option<bool>,
    pub function_call: Option<Function<'a>>,
    pub function_response: Option<Function<'a>>,
    pub inline_data: Option<Value>,
    pub file_data: Option<Value>,
    pub executable_code: Option<Value>,
    pub code_execution_result: Option<Value>,
}

/// A call or its response.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Function<'a> {
    pub id: Text<'a>,
    pub name: Text<'a>,
    pub args: Option<&'a RawValue>,
    pub response: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Actions {
    pub state_delta: Option<Map<String, Value>>,
    pub artifact_delta: Option<Map<String, Value>>,
    pub requested_tool_confirmations: Option<Map<String, Value>>,
    pub requested_auth_configs: Option<Map<String, Value>>,
}

impl Actions {
    /// Whether the response to `call` in this event only holds its place until the user has answered.
    pub fn awaits_user(&self, call: &str) -> bool {
        self.requested_tool_confirmations.iter().chain(&self.requested_auth_configs).any(|ids| ids.contains_key(call))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub prompt_token_count: Option<u64>,
    tool_use_prompt_token_count: Option<u64>,
    cached_content_token_count: Option<u64>,
    candidates_token_count: Option<u64>,
    thoughts_token_count: Option<u64>,
    total_token_count: Option<u64>,
}

impl Counts {
    pub fn usage(self, model: Option<String>) -> Usage {
        let sum = |counts: [Option<u64>; 2]| counts.into_iter().flatten().reduce(u64::saturating_add);
        let input_tokens = sum([self.prompt_token_count, self.tool_use_prompt_token_count]);
        // Gemini counts thoughts beside the answer. Other models count them in it, which shows in the total.
        let included = self.total_token_count.is_some()
            && sum([input_tokens, self.candidates_token_count]) == self.total_token_count;
        Usage {
            model,
            input_tokens,
            output_tokens: sum([self.candidates_token_count, self.thoughts_token_count.filter(|_| !included)]),
            total_tokens: self.total_token_count,
            reasoning_tokens: self.thoughts_token_count,
            cached_input_tokens: self.cached_content_token_count,
            ..Usage::default()
        }
    }
}
