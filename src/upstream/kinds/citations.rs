//! The sources of an answer, for kinds whose upstream names them in whatever way it likes.

use serde_json::Value;

use super::model::sources::{self, MAX_SOURCES, Source};
use crate::upstream::Sink;

const ADDRESS: &[&str] = &["url", "link", "source", "uri"];
const TITLE: &[&str] = &["title", "document_name", "filename", "file_name", "name"];
const QUOTE: &[&str] = &["quote", "snippet", "content", "page_content", "pageContent", "text"];

#[derive(Default)]
pub struct Citations(Vec<Source>);

impl Citations {
    /// `entry` is an address, or an object with some of the usual members, which may be in its `metadata`.
    pub fn add(&mut self, entry: &Value, out: &mut Sink<'_>) {
        let first = |names: &[&str]| {
            let named = names.iter().flat_map(|name| [&entry[name], &entry["metadata"][name]]);
            named.filter_map(Value::as_str).find(|text| !text.is_empty())
        };
        let Some(source) = Source::new(entry.as_str().or(first(ADDRESS)), first(TITLE), first(QUOTE)) else {
            return out.count_repair();
        };
        out.hold(source.size());
        if !self.0.iter_mut().any(|known| known.absorb(&source)) && self.0.len() < MAX_SOURCES {
            self.0.push(source);
        }
    }

    /// `message` is the key of the message that cites them.
    pub fn report(&mut self, message: &str, out: &mut Sink<'_>) {
        // An activity opens no item, so it cannot be refused.
        let _ = sources::report(&mut self.0, message, out);
    }
}
