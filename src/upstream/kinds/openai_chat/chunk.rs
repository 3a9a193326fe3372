//! One streamed chunk. An ordinary one is read in a single pass without allocating; rare fields stay raw until needed.

use std::borrow::Cow;
use std::fmt;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::upstream::kinds::lenient::{First, Text};

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Chunk<'a> {
    pub choices: Option<First<Choice<'a>>>,
    pub usage: Option<&'a RawValue>,
    pub x_groq: Option<GroqExtras<'a>>,
    pub error: Option<&'a RawValue>,
    /// URLs that the text names by their numbers. Perplexity repeats them in every chunk.
    pub citations: Option<&'a RawValue>,
    pub search_results: Option<&'a RawValue>,
    /// `error` where the chunk itself is the error.
    pub object: Text<'a>,
}

impl Chunk<'_> {
    /// Its piece of the answer, if it says nothing else. Every field is named, so that a new one is not overlooked.
    pub fn lone_token(&self) -> Option<&str> {
        let Self {
            choices: Some(First(Some(choice))),
            usage: None,
            x_groq: None,
            error: None,
            citations: None,
            search_results: None,
            object: _,
        } = self
        else {
            return None;
        };
        let Choice {
            index: None | Some(0),
            delta: Some(delta),
            message: _,
            finish_reason,
            native_finish_reason: _,
            error: None,
        } = choice
        else {
            return None;
        };
        let Delta {
            content: Some(Content::Text(token)),
            refusal,
            reasoning_content,
            reasoning,
            reasoning_details: None,
            thinking_blocks: None,
            extra_content: None,
            tool_calls: None,
            annotations: None,
            executed_tools: None,
            images: None,
            audio: None,
        } = delta
        else {
            return None;
        };
        [finish_reason, refusal, reasoning_content, reasoning].iter().all(|text| text.is_empty()).then_some(token)
    }
}

#[derive(Deserialize)]
pub struct GroqExtras<'a> {
    #[serde(borrow)]
    pub usage: Option<&'a RawValue>,
    pub error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Choice<'a> {
    pub index: Option<u32>,
    pub delta: Option<Delta<'a>>,
    /// The whole answer, from a server that does not stream.
    pub message: Option<&'a RawValue>,
    pub finish_reason: Text<'a>,
    /// OpenRouter's copy of the provider's own word.
    pub native_finish_reason: Text<'a>,
    pub error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Delta<'a> {
    pub content: Option<Content<'a>>,
    pub refusal: Text<'a>,
    pub reasoning_content: Text<'a>,
    pub reasoning: Text<'a>,
    pub reasoning_details: Option<&'a RawValue>,
    pub thinking_blocks: Option<&'a RawValue>,
    pub extra_content: Option<&'a RawValue>,
    pub tool_calls: Option<Vec<CallFragment<'a>>>,
    pub annotations: Option<&'a RawValue>,
    /// The searches that Groq ran.
    pub executed_tools: Option<&'a RawValue>,
    pub images: Option<&'a RawValue>,
    pub audio: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct CallFragment<'a> {
    pub index: Option<i64>,
    pub id: Text<'a>,
    pub function: Option<Function<'a>>,
    pub extra_content: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Function<'a> {
    pub name: Text<'a>,
    /// A piece of JSON text. A few servers send the object itself.
    pub arguments: Option<&'a RawValue>,
}

/// A string, or from Mistral an array of text and thinking parts.
pub enum Content<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<ContentPart<'a>>),
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct ContentPart<'a> {
    pub text: Text<'a>,
    pub thinking: Option<Content<'a>>,
    pub image_url: Option<&'a RawValue>,
}

impl<'de: 'a, 'a> Deserialize<'de> for Content<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ContentVisitor;
        impl<'de> Visitor<'de> for ContentVisitor {
            type Value = Content<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or an array of parts")
            }

            fn visit_borrowed_str<E: Error>(self, text: &'de str) -> Result<Self::Value, E> {
                Ok(Content::Text(Cow::Borrowed(text)))
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
                Ok(Content::Text(Cow::Owned(text.to_owned())))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, parts: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(parts)).map(Content::Parts)
            }
        }
        deserializer.deserialize_any(ContentVisitor)
    }
}
