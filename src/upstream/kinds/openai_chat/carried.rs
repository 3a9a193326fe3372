//! What a server wants back with an assistant message on later turns.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// The envelope kind of a [`Carried`].
pub const MESSAGE_KIND: &str = "message";
/// The envelope kind of a call's `extra_content`, which holds Gemini's thought signature.
pub const CALL_KIND: &str = "extra-content";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Carried {
    /// The reasoning came as `reasoning_content`. Its text is in the thread already.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reasoning_content: bool,
    /// OpenRouter's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reasoning_details: Vec<Block>,
    /// LiteLLM's, over Anthropic.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub thinking_blocks: Vec<Block>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extra_content: Option<Box<RawValue>>,
}

impl Carried {
    /// Unsigned reasoning only matters to a model that is waiting for the results of its calls.
    pub fn is_needed(&self, made_calls: bool) -> bool {
        self.extra_content.is_some()
            || self.reasoning_details.iter().chain(&self.thinking_blocks).any(Block::is_sealed)
            || made_calls && (self.reasoning_content || !self.reasoning_details.is_empty())
    }
}

/// An entry of `reasoning_details` or `thinking_blocks`, or a fragment of one.
#[derive(Serialize, Deserialize)]
pub struct Block {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    format: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    summary: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thinking: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    signature: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<String>,
}

impl Block {
    pub fn readable(&self) -> &str {
        self.text.as_ref().or(self.summary.as_ref()).or(self.thinking.as_ref()).map_or("", String::as_str)
    }

    /// Joins this fragment to the entry that it continues, or starts one.
    pub fn append_to(self, blocks: &mut Vec<Self>) {
        let continues = |last: &&mut Self| last.kind == self.kind && last.index == self.index && !last.is_sealed();
        let Some(last) = blocks.last_mut().filter(continues) else { return blocks.push(self) };
        let growing = [&mut last.text, &mut last.summary, &mut last.thinking, &mut last.signature, &mut last.data];
        for (whole, piece) in
            growing.into_iter().zip([self.text, self.summary, self.thinking, self.signature, self.data])
        {
            if let Some(piece) = piece {
                whole.get_or_insert_default().push_str(&piece);
            }
        }
        last.id = last.id.take().or(self.id);
        last.format = last.format.take().or(self.format);
    }

    fn is_sealed(&self) -> bool {
        self.signature.iter().chain(&self.data).any(|value| !value.is_empty())
    }
}
