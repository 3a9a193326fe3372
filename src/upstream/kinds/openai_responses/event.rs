//! One streamed event. What is not needed for every token stays raw until it is.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::upstream::kinds::lenient::Text;

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Event<'a> {
    #[serde(rename = "type")]
    pub kind: Text<'a>,
    pub output_index: Option<u32>,
    pub item_id: Text<'a>,
    pub summary_index: Option<u32>,
    /// Text in the events that are read, but not in every event.
    pub delta: Option<&'a RawValue>,
    pub text: Option<&'a RawValue>,
    pub refusal: Option<&'a RawValue>,
    pub arguments: Option<&'a RawValue>,
    pub annotation: Option<&'a RawValue>,
    /// `response` where the server has not streamed, and this is the whole answer.
    pub object: Text<'a>,
    pub item: Option<&'a RawValue>,
    pub response: Option<Response<'a>>,
    pub error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Response<'a> {
    pub status: Text<'a>,
    pub error: Option<&'a RawValue>,
    pub incomplete_details: Option<Incomplete<'a>>,
    pub usage: Option<&'a RawValue>,
    pub output: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Incomplete<'a> {
    pub reason: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct OutputItem<'a> {
    #[serde(rename = "type")]
    pub kind: Text<'a>,
    pub id: Text<'a>,
    pub call_id: Text<'a>,
    pub name: Text<'a>,
    pub arguments: Option<&'a RawValue>,
    pub phase: Text<'a>,
    /// Who runs a tool search.
    pub execution: Text<'a>,
    /// Where a shell runs.
    pub environment: Option<Environment<'a>>,
    pub encrypted_content: Text<'a>,
    pub content: Option<&'a RawValue>,
    pub summary: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Environment<'a> {
    #[serde(rename = "type")]
    pub kind: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Part<'a> {
    text: Text<'a>,
    refusal: Text<'a>,
    annotations: Option<Vec<Value>>,
}

/// The text of an item's `content` or `summary`.
pub fn joined_parts(parts: Option<&RawValue>, separator: &str) -> String {
    let parts = read_parts(parts);
    parts.iter().filter_map(|part| part.text.present().or(part.refusal.present())).collect::<Vec<_>>().join(separator)
}

pub fn annotations(content: Option<&RawValue>) -> impl Iterator<Item = Value> {
    read_parts(content).into_iter().filter_map(|part| part.annotations).flatten()
}

fn read_parts(parts: Option<&RawValue>) -> Vec<Part<'_>> {
    parts.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
}
