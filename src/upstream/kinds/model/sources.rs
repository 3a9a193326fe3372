//! What an answer cites, in one form for every API.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::agui::{Update, Violation, mint_id};
use crate::upstream::Sink;

/// Further sources of one message are passed over.
pub const MAX_SOURCES: usize = 1000;

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// Only ever `http` or `https`, since pages make links of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    quote: Option<String>,
}

impl Source {
    /// Reads a bare URL, a search result, an annotation or a citation. They differ only in the names of their members.
    pub fn read(entry: &Value) -> Option<Self> {
        // Chat Completions nests an annotation's members under the name of its type.
        let entry = entry["type"].as_str().and_then(|kind| entry.get(kind)).unwrap_or(entry);
        let first = |names: &[&str]| names.iter().find_map(|name| entry[name].as_str().filter(|text| !text.is_empty()));
        let address = entry.as_str().or(first(&["url", "source"]));
        let title = first(&["title", "document_title", "filename"]);
        Self::new(address.or(first(&["file_id"])), title, first(&["cited_text", "snippet"]))
    }

    /// An `address` that is not on the web can still serve as the title.
    pub fn new(address: Option<&str>, title: Option<&str>, quote: Option<&str>) -> Option<Self> {
        let is_web =
            |address: &&str| url::Url::parse(address).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        let url = address.filter(is_web);
        let title = if url.is_some() { title } else { title.or(address) };
        url.or(title).or(quote)?;
        Some(Self { url: url.map(Into::into), title: title.map(Into::into), quote: quote.map(Into::into) })
    }

    pub fn size(&self) -> usize {
        [&self.url, &self.title, &self.quote].into_iter().flatten().map(String::len).sum()
    }

    /// Fills this in from `other` if that is the same source, and says whether it is.
    pub fn absorb(&mut self, other: &Self) -> bool {
        let is_same = self.url == other.url && (self.url.is_some() || self == other);
        if is_same {
            self.title = self.title.take().or_else(|| other.title.clone());
            self.quote = self.quote.take().or_else(|| other.quote.clone());
        }
        is_same
    }
}

/// Empties `sources` into an activity. `message` is the key of the message that cites them.
pub fn report(sources: &mut Vec<Source>, message: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
    if sources.is_empty() {
        return Ok(());
    }
    let mut content = Map::new();
    if out.transcript().message(message).is_some() {
        content.insert("messageId".to_owned(), message.into());
    }
    content.insert("sources".to_owned(), json!(std::mem::take(sources)));
    out.push(Update::Activity { key: &mint_id(), activity_type: "sources", content, replace: true })
}
