//! The tool calls of a LangChain message, in each place and form that they are recorded in.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::upstream::kinds::graph::lenient;
use crate::upstream::kinds::lenient::Text;

/// LangChain's own form, OpenAI's with its `function`, or a content block.
#[derive(Deserialize)]
pub struct Call<'a> {
    #[serde(borrow)]
    pub id: Option<Text<'a>>,
    #[serde(borrow, rename = "type")]
    kind: Option<Text<'a>>,
    #[serde(borrow)]
    name: Option<Text<'a>>,
    #[serde(borrow, alias = "arguments", alias = "input")]
    args: Option<&'a RawValue>,
    #[serde(borrow)]
    function: Option<Box<Call<'a>>>,
}

impl<'a> Call<'a> {
    /// The calls in a list, less any that has no name.
    pub fn list(raw: Option<&'a RawValue>) -> Vec<Self> {
        let entries: Vec<&RawValue> = raw.and_then(lenient).unwrap_or_default();
        entries.into_iter().filter_map(lenient::<Self>).filter(|call| !call.name().is_empty()).collect()
    }

    /// The calls among a message's content blocks. Those that a provider runs itself have other types.
    pub fn among_blocks(content: Option<&'a RawValue>) -> Vec<Self> {
        let mut blocks = Self::list(content.filter(|content| content.get().starts_with('[')));
        blocks.retain(|block| matches!(block.kind.as_deref(), Some("tool_call" | "tool_use")));
        blocks
    }

    pub fn name(&self) -> &str {
        self.function.as_deref().unwrap_or(self).name.as_deref().unwrap_or_default()
    }

    /// As JSON text, whether they came as an object or as a string that holds one.
    pub fn arguments(&self) -> Text<'a> {
        Text::or_json(self.function.as_deref().unwrap_or(self).args)
    }
}

/// Only a call's first piece has its id and name.
#[derive(Deserialize)]
pub struct CallPiece<'a> {
    pub index: Option<u64>,
    #[serde(borrow)]
    pub id: Option<Text<'a>>,
    #[serde(borrow)]
    pub name: Option<Text<'a>>,
    #[serde(borrow)]
    pub args: Option<Text<'a>>,
}
