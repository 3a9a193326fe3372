//! One streamed event, read in place.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::agui::Usage;
use crate::upstream::kinds::lenient::Text;

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Event<'a> {
    #[serde(rename = "type")]
    pub kind: Text<'a>,
    pub index: Option<u32>,
    pub delta: Option<Fields<'a>>,
    pub content_block: Option<&'a RawValue>,
    pub message: Option<&'a RawValue>,
    pub usage: Option<Counts>,
    pub error: Option<&'a RawValue>,
}

/// An event whose delta has to go back as it came.
#[derive(Deserialize)]
pub struct RawDelta<'a> {
    #[serde(borrow)]
    pub delta: &'a RawValue,
}

/// The members of any block or delta.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Fields<'a> {
    #[serde(rename = "type")]
    pub kind: Text<'a>,
    pub text: Text<'a>,
    pub thinking: Text<'a>,
    pub signature: Text<'a>,
    pub data: Text<'a>,
    pub partial_json: Text<'a>,
    pub id: Text<'a>,
    pub name: Text<'a>,
    pub input: Option<&'a RawValue>,
    pub tool_use_id: Text<'a>,
    pub citation: Option<&'a RawValue>,
    pub citations: Option<&'a RawValue>,
    pub stop_reason: Text<'a>,
}

/// A message as a stream opens it, or the whole answer of a server that does not stream.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Message<'a> {
    pub content: Option<Vec<&'a RawValue>>,
    pub stop_reason: Text<'a>,
    pub usage: Option<Counts>,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Counts {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    output_tokens_details: Option<OutputDetails>,
}

#[derive(Clone, Copy, Deserialize)]
struct OutputDetails {
    thinking_tokens: Option<u64>,
}

impl Counts {
    pub fn over(self, earlier: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.or(earlier.input_tokens),
            output_tokens: self.output_tokens.or(earlier.output_tokens),
            cache_read_input_tokens: self.cache_read_input_tokens.or(earlier.cache_read_input_tokens),
            cache_creation_input_tokens: self.cache_creation_input_tokens.or(earlier.cache_creation_input_tokens),
            output_tokens_details: self.output_tokens_details.or(earlier.output_tokens_details),
        }
    }

    /// Anthropic counts the cache beside the input; AG-UI counts it in.
    pub fn usage(self) -> Usage {
        let inputs = [self.input_tokens, self.cache_read_input_tokens, self.cache_creation_input_tokens];
        Usage {
            input_tokens: inputs.into_iter().flatten().reduce(u64::saturating_add),
            output_tokens: self.output_tokens,
            cached_input_tokens: self.cache_read_input_tokens,
            cache_write_input_tokens: self.cache_creation_input_tokens,
            reasoning_tokens: self.output_tokens_details.and_then(|details| details.thinking_tokens),
            ..Usage::default()
        }
    }
}
