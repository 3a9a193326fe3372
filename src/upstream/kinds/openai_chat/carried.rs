//! What a server wants back with an assistant message on later turns.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::upstream::Sink;

/// The envelope kind of a [`Carried`].
pub const MESSAGE_KIND: &str = "message";
/// The envelope kind of a call's `extra_content`, which holds Gemini's thought signature.
pub const CALL_KIND: &str = "extra-content";

#[derive(Clone, Default, Serialize, Deserialize)]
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
    /// Unsigned reasoning only matters to a model that has tools.
    pub fn is_needed(&self, made_calls: bool, has_tools: bool) -> bool {
        self.extra_content.is_some()
            || self.reasoning_details.iter().chain(&self.thinking_blocks).any(Block::is_sealed)
            || made_calls && (self.reasoning_content || !self.reasoning_details.is_empty())
            || has_tools && self.reasoning_content
    }
}

/// An entry of `reasoning_details` or `thinking_blocks`, or a fragment of one.
#[derive(Clone, Serialize, Deserialize)]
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

    /// The bytes that joining this fragment adds to an entry.
    fn size(&self) -> usize {
        let growing = [&self.text, &self.summary, &self.thinking, &self.signature, &self.data];
        growing.into_iter().flatten().map(String::len).sum()
    }

    /// The bytes that an entry takes besides.
    fn overhead(&self) -> usize {
        size_of::<Self>() + [&self.kind, &self.id, &self.format].into_iter().flatten().map(String::len).sum::<usize>()
    }

    /// Joins this fragment to the entry that it continues, or starts one.
    pub fn append_to(self, blocks: &mut Vec<Self>, out: &mut Sink<'_>) {
        out.hold(self.size());
        let continues = |last: &&mut Self| last.kind == self.kind && last.index == self.index && !last.is_sealed();
        let Some(last) = blocks.last_mut().filter(continues) else {
            out.hold(self.overhead());
            return blocks.push(self);
        };
        let overhead_before = last.overhead();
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
        out.hold(last.overhead() - overhead_before);
    }

    fn is_sealed(&self) -> bool {
        self.signature.iter().chain(&self.data).any(|value| !value.is_empty())
    }
}
