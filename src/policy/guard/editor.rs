//! Is shown each piece of text in a value, and replaces it where asked. Files are visited apart, since reading them
//! takes time.

use json_patch::jsonptr::PointerBuf;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::masked_keys::MaskedKeys;
use crate::agui::Media;
use crate::agui::json::string_length;

/// How many times over a string may turn out to be JSON.
const MAX_NESTING: usize = 3;

#[derive(Clone, Copy)]
pub struct Found<'t> {
    pub text: &'t str,
    /// It is not words, but a key or a number.
    pub is_label: bool,
    /// It is part of a tool's arguments or result.
    pub is_tools: bool,
}

pub struct Editor<'e> {
    visitor: Visitor<'e>,
    is_tools: bool,
    nesting: usize,
}

enum Visitor<'e> {
    Text(&'e mut dyn FnMut(Found<'_>) -> Option<String>),
    /// It is told whether the media is a tool's.
    Media(&'e mut dyn FnMut(&mut Media, bool)),
}

impl<'e> Editor<'e> {
    pub fn new(replace: &'e mut dyn FnMut(Found<'_>) -> Option<String>) -> Self {
        Self { visitor: Visitor::Text(replace), is_tools: false, nesting: 0 }
    }

    pub fn for_media(visit: &'e mut dyn FnMut(&mut Media, bool)) -> Self {
        Self { visitor: Visitor::Media(visit), is_tools: false, nesting: 0 }
    }

    pub fn of_tools(&mut self) -> Editor<'_> {
        Editor { is_tools: true, ..self.again() }
    }

    fn again(&mut self) -> Editor<'_> {
        let visitor = match &mut self.visitor {
            Visitor::Text(replace) => Visitor::Text(&mut **replace),
            Visitor::Media(visit) => Visitor::Media(&mut **visit),
        };
        Editor { visitor, is_tools: self.is_tools, nesting: self.nesting }
    }

    pub(super) fn reads_text(&self) -> bool {
        matches!(self.visitor, Visitor::Text(_))
    }

    pub(super) fn replacement(&mut self, text: &str, is_label: bool) -> Option<String> {
        match &mut self.visitor {
            Visitor::Text(replace) if !text.trim().is_empty() => {
                replace(Found { text, is_label, is_tools: self.is_tools })
            }
            _ => None,
        }
    }

    /// A tool's text is data, and any other is words.
    pub(super) fn text(&mut self, text: &mut String) {
        if self.is_tools {
            self.data(text);
        } else if let Some(new) = self.replacement(text, false) {
            *text = new;
        }
    }

    pub(super) fn media(&mut self, media: &mut Media) {
        if let Visitor::Media(visit) = &mut self.visitor {
            visit(media, self.is_tools);
        }
    }

    /// Text that is JSON is edited string by string, so that its escapes hide nothing and it stays JSON.
    pub fn data(&mut self, text: &mut String) {
        if let Some(new) = self.replacement_of_data(text) {
            *text = new;
        }
    }

    pub fn replacement_of_data(&mut self, text: &str) -> Option<String> {
        let may_be_json = self.nesting < MAX_NESTING && text.trim_start().starts_with(['{', '[', '"']);
        if may_be_json && self.reads_text() && serde_json::from_str::<IgnoredAny>(text).is_ok() {
            Editor { nesting: self.nesting + 1, ..self.again() }.in_json(text)
        } else {
            self.replacement(text, false)
        }
    }

    /// `json` is valid. No tree is built, and what is not replaced keeps its spelling.
    pub(super) fn in_json(&mut self, json: &str) -> Option<String> {
        let (mut edits, mut kept_keys) = (Vec::new(), Vec::new());
        let mut at = 0;
        while let Some(offset) = json[at..].find(|c: char| c == '"' || c == '-' || c.is_ascii_digit()) {
            let start = at + offset;
            at = start + length_of_literal(&json[start..]);
            let literal = &json[start..at];
            let text = serde_json::from_str(literal).unwrap_or_else(|_| literal.trim_matches('"').to_owned());
            let is_key = json[at..].trim_start().starts_with(':');
            let is_label = is_key || !literal.starts_with('"');
            match if is_label { self.replacement(&text, true) } else { self.replacement_of_data(&text) } {
                Some(new) => edits.push((start..at, is_key.then_some(text), new)),
                None => kept_keys.extend(is_key.then_some(literal)),
            }
        }
        if edits.is_empty() {
            return None;
        }
        let kept_keys = kept_keys.into_iter().filter_map(|key| serde_json::from_str(key).ok()).collect();
        let (mut keys, mut edited, mut copied) = (MaskedKeys::beside(kept_keys), String::new(), 0);
        for (place, key, new) in edits {
            edited += &json[copied..place.start];
            edited += &Value::String(if let Some(key) = key { keys.name(key, new) } else { new }).to_string();
            copied = place.end;
        }
        Some(edited + &json[copied..])
    }

    pub(super) fn pointer(&mut self, pointer: &mut PointerBuf) {
        let edited = pointer.tokens().map(|token| {
            let key = token.decoded();
            let is_index = key == "-" || key.parse::<u16>().is_ok();
            let new = if is_index { None } else { self.replacement(&key, true) };
            new.unwrap_or_else(|| key.into_owned())
        });
        *pointer = PointerBuf::from_tokens(edited.collect::<Vec<_>>());
    }
}

/// Of the string or number that `json` starts with.
fn length_of_literal(json: &str) -> usize {
    if !json.starts_with('"') {
        return json.find(|c: char| !c.is_ascii_digit() && !"+-.eE".contains(c)).unwrap_or(json.len());
    }
    string_length(json.as_bytes())
}

/// An "encrypted" value may be JSON with readable text in it, which cannot be changed without spoiling the value.
/// Ciphertext is passed over, since any short word turns up in enough of it.
pub fn holds_text_to_replace(value: &str, editor: &mut Editor<'_>) -> bool {
    const SHORTEST_CIPHERTEXT: usize = 100;
    if !editor.reads_text() {
        return false;
    }
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=_-".contains(c);
    let mut payload = value[value.find(['{', '[', '"']).unwrap_or(0)..].to_owned();
    let mut is_found = false;
    let mut look = |found: Found<'_>| {
        if found.text.len() < SHORTEST_CIPHERTEXT || !found.text.chars().all(is_base64) {
            is_found |= editor.of_tools().replacement(found.text, found.is_label).is_some();
        }
        None
    };
    Editor::new(&mut look).data(&mut payload);
    is_found
}
