//! LangChain messages and a graph's questions as the server writes them, borrowed from the frame.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::calls::{Call, CallPiece};
use crate::agui::{Content, Interrupt, Usage};
use crate::upstream::kinds::graph::{self, lenient};
use crate::upstream::kinds::lenient::Text;

#[derive(Deserialize)]
pub struct Message<'a> {
    #[serde(borrow)]
    id: Option<Text<'a>>,
    #[serde(borrow, rename = "type")]
    kind: Option<Text<'a>>,
    /// In place of `type`, where a node returned a plain dict.
    #[serde(borrow)]
    role: Option<Text<'a>>,
    #[serde(borrow)]
    pub content: Option<&'a RawValue>,
    #[serde(borrow)]
    additional_kwargs: Option<Kwargs<'a>>,
    /// On a chunk this is a guess made from a fragment.
    #[serde(borrow)]
    pub tool_calls: Option<&'a RawValue>,
    /// Those whose arguments do not parse. Models are shown them all the same, and demand their results.
    #[serde(borrow)]
    invalid_tool_calls: Option<&'a RawValue>,
    #[serde(borrow)]
    pub tool_call_chunks: Option<Vec<CallPiece<'a>>>,
    #[serde(borrow)]
    pub chunk_position: Option<Text<'a>>,
    #[serde(borrow)]
    pub tool_call_id: Option<Text<'a>>,
    #[serde(borrow)]
    status: Option<Text<'a>>,
    usage_metadata: Option<UsageMetadata>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    Human,
    Ai,
    Tool,
    Other,
}

pub enum Piece<'a> {
    Text(Text<'a>),
    Reasoning(Text<'a>),
}

/// What a node has passed to `interrupt()`.
#[derive(Deserialize)]
pub struct Question {
    id: String,
    #[serde(default)]
    value: Value,
    response_schema: Option<Value>,
}

impl From<Question> for Interrupt {
    fn from(Question { id, value, response_schema }: Question) -> Self {
        let interrupt = graph::interrupt_from(id, value);
        Self { response_schema: response_schema.or(interrupt.response_schema), ..interrupt }
    }
}

impl<'a> Message<'a> {
    /// The entries of a state's or an update's `messages`, which is a list or a lone one.
    pub fn entries(raw: &'a RawValue) -> Vec<&'a RawValue> {
        lenient(raw).unwrap_or_else(|| vec![raw])
    }

    /// Those entries that are message objects.
    pub fn list(raw: &'a RawValue) -> impl Iterator<Item = Self> {
        Self::entries(raw).into_iter().filter_map(lenient)
    }

    pub fn id(&self) -> &str {
        self.id.as_deref().unwrap_or_default()
    }

    pub fn author(&self) -> Author {
        match self.kind.as_deref().or(self.role.as_deref()) {
            Some("ai" | "assistant" | "AIMessageChunk") => Author::Ai,
            Some("human" | "user") => Author::Human,
            Some("tool") => Author::Tool,
            _ => Author::Other,
        }
    }

    /// JavaScript graphs give a chunk the type `ai` too.
    pub fn is_chunk(&self) -> bool {
        self.tool_call_chunks.is_some() || self.kind.as_deref() == Some("AIMessageChunk")
    }

    pub fn pieces(&self) -> impl Iterator<Item = Piece<'a>> {
        let (text, blocks) = match self.content {
            Some(list) if list.get().starts_with('[') => (None, lenient::<Vec<&RawValue>>(list).unwrap_or_default()),
            content => (content.and_then(lenient), Vec::new()),
        };
        let aside = self.additional_kwargs.as_ref().and_then(|kwargs| lenient(kwargs.reasoning_content?));
        let blocks = blocks.into_iter().flat_map(Block::pieces);
        aside.map(Piece::Reasoning).into_iter().chain(text.map(Piece::Text)).chain(blocks)
    }

    pub fn text(&self) -> String {
        self.pieces().fold(String::new(), |all, piece| match piece {
            Piece::Text(text) => all + &text,
            Piece::Reasoning(_) => all,
        })
    }

    /// The calls of a whole message. Like LangChain's model clients, this looks elsewhere only if none is listed.
    pub fn calls(&self) -> Vec<Call<'a>> {
        let mut calls = Call::list(self.tool_calls);
        calls.extend(Call::list(self.invalid_tool_calls));
        if calls.is_empty() {
            calls = Call::list(self.additional_kwargs.as_ref().and_then(|kwargs| kwargs.tool_calls));
        }
        if calls.is_empty() {
            calls = Call::among_blocks(self.content);
        }
        calls
    }

    /// The ids of the calls that it answers: as a tool message, or with Anthropic's blocks in a user message.
    pub fn answers(&self) -> Vec<String> {
        let blocks = self.content.filter(|content| content.get().starts_with('[')).map(Self::entries);
        let in_blocks = blocks.into_iter().flatten().filter_map(|block| lenient::<Block<'_>>(block)?.tool_use_id);
        self.tool_call_id.as_deref().map(str::to_owned).into_iter().chain(in_blocks.map(|id| id.to_string())).collect()
    }

    /// A tool's text, or its content as JSON where that has no text.
    pub fn result(&self) -> Content {
        let text = match (self.text(), self.content) {
            (text, Some(raw)) if text.is_empty() && !raw.get().starts_with('"') => raw.get().to_owned(),
            (text, _) => text,
        };
        if self.status.as_deref() == Some("error") { graph::failure(&text) } else { Content::Text(text) }
    }

    /// Whether `add_messages` has made it a message object. Other reducers keep the plain dicts that they are given.
    pub fn is_coerced(&self) -> bool {
        self.additional_kwargs.is_some()
    }

    pub fn usage(&self, meta: &Meta<'_>) -> Option<Usage> {
        let usage = self.usage_metadata.as_ref()?;
        let (input, output) = (usage.input_token_details.as_ref(), usage.output_token_details.as_ref());
        Some(Usage {
            provider: meta.ls_provider.as_deref().map(str::to_owned),
            model: meta.ls_model_name.as_deref().map(str::to_owned),
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            total_tokens: usage.total_tokens,
            reasoning_tokens: output.and_then(|details| details.reasoning),
            cached_input_tokens: input.and_then(|details| details.cache_read),
            cache_write_input_tokens: input.and_then(TokenDetails::cache_writes),
            hour_cache_write_tokens: input.and_then(|details| details.ephemeral_1h_input_tokens),
        })
    }
}

#[derive(Deserialize)]
struct Kwargs<'a> {
    #[serde(borrow)]
    reasoning_content: Option<&'a RawValue>,
    #[serde(borrow)]
    tool_calls: Option<&'a RawValue>,
}

/// A standard content block, or a provider's own: `thinking` is Anthropic's and `summary` is OpenAI's.
#[derive(Deserialize)]
struct Block<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Text<'a>>,
    #[serde(borrow)]
    text: Option<Text<'a>>,
    #[serde(borrow, alias = "thinking")]
    reasoning: Option<Text<'a>>,
    #[serde(borrow)]
    summary: Option<Vec<Block<'a>>>,
    #[serde(borrow)]
    tool_use_id: Option<Text<'a>>,
}

impl<'a> Block<'a> {
    fn pieces(raw: &'a RawValue) -> impl Iterator<Item = Piece<'a>> {
        let (piece, summary) = match lenient::<Self>(raw) {
            Some(block) if matches!(block.kind.as_deref(), Some("text" | "text_delta")) => {
                (block.text.map(Piece::Text), None)
            }
            Some(block) => (block.reasoning.map(Piece::Reasoning), block.summary),
            None => (lenient(raw).map(Piece::Text), None),
        };
        piece.into_iter().chain(summary.into_iter().flatten().filter_map(|part| part.text).map(Piece::Reasoning))
    }
}

#[derive(Deserialize)]
struct UsageMetadata {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    total_tokens: Option<u64>,
    input_token_details: Option<TokenDetails>,
    output_token_details: Option<TokenDetails>,
}

#[derive(Deserialize)]
struct TokenDetails {
    cache_read: Option<u64>,
    cache_creation: Option<u64>,
    ephemeral_5m_input_tokens: Option<u64>,
    ephemeral_1h_input_tokens: Option<u64>,
    reasoning: Option<u64>,
}

impl TokenDetails {
    /// LangChain gives Anthropic's as a whole, by how long they are kept, or both.
    fn cache_writes(&self) -> Option<u64> {
        let parts = [self.ephemeral_5m_input_tokens, self.ephemeral_1h_input_tokens];
        parts.into_iter().flatten().reduce(u64::saturating_add).max(self.cache_creation)
    }
}

/// What comes with each message of the `messages` stream. A graph may put anything in the raw members.
#[derive(Default, Deserialize)]
pub struct Meta<'a> {
    #[serde(borrow)]
    pub langgraph_node: Option<Text<'a>>,
    #[serde(borrow)]
    ls_provider: Option<Text<'a>>,
    #[serde(borrow)]
    ls_model_name: Option<Text<'a>>,
    #[serde(borrow, rename = "emit-messages")]
    emit_messages: Option<&'a RawValue>,
    #[serde(borrow, rename = "copilotkit:emit-messages")]
    copilotkit_emit_messages: Option<&'a RawValue>,
    #[serde(borrow, rename = "emit-tool-calls")]
    emit_tool_calls: Option<&'a RawValue>,
    #[serde(borrow, rename = "copilotkit:emit-tool-calls")]
    copilotkit_emit_tool_calls: Option<&'a RawValue>,
    #[serde(borrow)]
    predict_state: Option<&'a RawValue>,
    #[serde(borrow, rename = "copilotkit:emit-intermediate-state")]
    copilotkit_predict_state: Option<&'a RawValue>,
}

impl<'a> Meta<'a> {
    pub fn shows_text(&self) -> bool {
        self.emit_messages.or(self.copilotkit_emit_messages).and_then(lenient).unwrap_or(true)
    }

    pub fn shows_calls(&self) -> bool {
        self.emit_tool_calls.or(self.copilotkit_emit_tool_calls).and_then(lenient).unwrap_or(true)
    }

    /// A list of `{state_key, tool, tool_argument}`.
    pub fn predictions(&self) -> Option<&'a RawValue> {
        self.predict_state.or(self.copilotkit_predict_state)
    }
}
