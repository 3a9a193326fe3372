use serde::Deserialize;
use serde_json::value::RawValue;

use crate::agui::Usage;

/// Token counts as Chat Completions and Responses give them.
#[derive(Deserialize)]
pub struct OpenAiUsage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    prompt_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
    // Not aliases of the above, because some servers send both spellings.
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    input_tokens_details: Option<Details>,
    output_tokens_details: Option<Details>,
    total_tokens: Option<u64>,
    prompt_cache_hit_tokens: Option<u64>,
    cached_tokens: Option<u64>,
    /// LiteLLM passes on Anthropic's.
    cache_creation_input_tokens: Option<u64>,
}

#[derive(Default, Deserialize)]
struct Details {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
}

impl OpenAiUsage {
    /// `None` for counts that cannot be read, which are no reason to fail a finished answer.
    pub fn read(json: &RawValue) -> Option<Usage> {
        let counts: Self = serde_json::from_str(json.get()).ok()?;
        let input = counts.prompt_tokens.or(counts.input_tokens);
        let output = counts.completion_tokens.or(counts.output_tokens);
        let cache = counts.prompt_tokens_details.or(counts.input_tokens_details).unwrap_or_default();
        let reasoning =
            counts.completion_tokens_details.or(counts.output_tokens_details).and_then(|d| d.reasoning_tokens);

        // xAI and Gemini count reasoning beside the output instead of in it, which shows in the total.
        let generated = counts.total_tokens.zip(input).and_then(|(total, input)| total.checked_sub(input));
        let most = output.max(generated);
        Some(Usage {
            input_tokens: input,
            output_tokens: output,
            total_tokens: counts.total_tokens,
            reasoning_tokens: reasoning.map(|reasoning| reasoning.min(most.unwrap_or(reasoning))),
            cached_input_tokens: cache.cached_tokens.or(counts.prompt_cache_hit_tokens).or(counts.cached_tokens),
            cache_write_input_tokens: cache.cache_write_tokens.or(counts.cache_creation_input_tokens),
            ..Usage::default()
        })
    }
}
