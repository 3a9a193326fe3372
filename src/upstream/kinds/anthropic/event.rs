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

#[derive(Clone, Default, Deserialize)]
pub struct Counts {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    cache_creation: Option<CacheCreation>,
    output_tokens_details: Option<OutputDetails>,
    /// Each time that the request was put to a model. The counts above leave out those that compact the thread.
    iterations: Option<Vec<Counts>>,
}

#[derive(Clone, Copy, Deserialize)]
struct CacheCreation {
    ephemeral_1h_input_tokens: Option<u64>,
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
            cache_creation: self.cache_creation.or(earlier.cache_creation),
            output_tokens_details: self.output_tokens_details.or(earlier.output_tokens_details),
            iterations: self.iterations.or(earlier.iterations),
        }
    }

    /// Anthropic counts the cache beside the input; AG-UI counts it in.
    pub fn usage(&self) -> Usage {
        let billed = |count: fn(&Self) -> Option<u64>| {
            self.iterations.iter().flatten().filter_map(count).reduce(u64::saturating_add).max(count(self))
        };
        let (read, written) = (billed(|it| it.cache_read_input_tokens), billed(|it| it.cache_creation_input_tokens));
        Usage {
            input_tokens: [billed(|it| it.input_tokens), read, written]
                .into_iter()
                .flatten()
                .reduce(u64::saturating_add),
            output_tokens: billed(|it| it.output_tokens),
            cached_input_tokens: read,
            cache_write_input_tokens: written,
            hour_cache_write_tokens: billed(|it| it.cache_creation?.ephemeral_1h_input_tokens),
            reasoning_tokens: billed(|it| it.output_tokens_details?.thinking_tokens),
            ..Usage::default()
        }
    }
}
