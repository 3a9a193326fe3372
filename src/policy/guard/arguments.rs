//! Masks a call's arguments as they stream. Each string is read behind its escapes, and the result is still JSON.

use std::mem::take;

use serde_json::Value;

use super::masked_keys::MaskedKeys;
use super::patterns::{Patterns, Scan};

#[derive(Default)]
pub struct ArgumentScan {
    place: Place,
    scan: Scan,
    /// A number or an escape that is not complete yet.
    partial: String,
    /// The first half of a character that is written as two escapes.
    high_surrogate: Option<u16>,
    /// What has been read of a string and not yet scanned.
    decoded: String,
    has_match: bool,
    /// The start of the last string, as it came and as it went on.
    string: (String, String),
    /// That string was masked. Its quote waits for what follows, which shows whether it is a key and needs a number.
    owes_quote: bool,
    keys: MaskedKeys,
}

/// Of a string, so much tells one key from another.
const KEY_SIZE: usize = 1 << 10;

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    BetweenStrings,
    InString,
    /// The arguments are free text.
    NotJson,
}

impl ArgumentScan {
    /// As [`Scan::push`].
    pub fn push(&mut self, patterns: &Patterns, piece: &str, out: &mut String) -> bool {
        for c in piece.chars() {
            if self.place == Place::Start && !c.is_whitespace() {
                self.place = if c == '{' || c == '[' { Place::BetweenStrings } else { Place::NotJson };
            }
            match self.place {
                Place::Start => out.push(c),
                Place::NotJson => self.decoded.push(c),
                Place::BetweenStrings if "{}[],:\"".contains(c) => {
                    self.end_string(c == ':', out);
                    self.release_bare_value(patterns, out);
                    out.push(c);
                    if c == '"' {
                        self.place = Place::InString;
                    }
                }
                Place::BetweenStrings => self.partial.push(c),
                Place::InString if c == '\\' || !self.partial.is_empty() => self.read_escape(c),
                Place::InString if c == '"' => {
                    self.end_lone_surrogate();
                    self.release_text(patterns, true, out);
                    self.owes_quote = self.string.0 != self.string.1;
                    out.extend((!self.owes_quote).then_some(c));
                    self.scan = Scan::default();
                    self.place = Place::BetweenStrings;
                }
                Place::InString => {
                    self.end_lone_surrogate();
                    self.decoded.push(c);
                }
            }
        }
        self.release_text(patterns, false, out);
        take(&mut self.has_match)
    }

    pub fn flush(&mut self, patterns: &Patterns, out: &mut String) -> bool {
        if self.place == Place::BetweenStrings {
            self.end_string(false, out);
            self.release_bare_value(patterns, out);
        }
        self.release_text(patterns, true, out);
        take(&mut self.has_match)
    }

    fn end_string(&mut self, is_key: bool, out: &mut String) {
        let (original, masked) = take(&mut self.string);
        if take(&mut self.owes_quote) {
            let size = masked.len();
            out.extend(is_key.then(|| self.keys.name(original, masked).split_off(size)));
            out.push('"');
        }
    }

    fn read_escape(&mut self, c: char) {
        self.partial.push(c);
        let length = if self.partial.starts_with("\\u") { 6 } else { 2 };
        if self.partial.chars().count() < length {
            return;
        }
        let escape = take(&mut self.partial);
        let unit = escape.strip_prefix("\\u").and_then(|digits| u16::from_str_radix(digits, 16).ok());
        if let (Some(high), Some(low @ 0xDC00..=0xDFFF)) = (self.high_surrogate, unit) {
            self.high_surrogate = None;
            return self.decoded.push_str(&String::from_utf16_lossy(&[high, low]));
        }
        self.end_lone_surrogate();
        match unit {
            Some(0xD800..=0xDBFF) => self.high_surrogate = unit,
            Some(unit) => self.decoded.push_str(&String::from_utf16_lossy(&[unit])),
            None => self.decoded.push_str(&serde_json::from_str(&format!("\"{escape}\"")).unwrap_or(escape)),
        }
    }

    fn end_lone_surrogate(&mut self) {
        self.decoded.extend(self.high_surrogate.take().map(|_| char::REPLACEMENT_CHARACTER));
    }

    fn release_text(&mut self, patterns: &Patterns, is_whole: bool, out: &mut String) {
        let mut text = String::new();
        let decoded = take(&mut self.decoded);
        self.has_match |= self.scan.push(patterns, &decoded, &mut text);
        self.has_match |= is_whole && self.scan.flush(patterns, &mut text);
        if self.place == Place::InString {
            for (kept, more) in [(&mut self.string.0, &decoded), (&mut self.string.1, &text)] {
                kept.push_str(&more[..more.floor_char_boundary(KEY_SIZE - kept.len())]);
            }
            let quoted = Value::String(text).to_string();
            out.push_str(&quoted[1..quoted.len() - 1]);
        } else {
            out.push_str(&text);
        }
    }

    /// A number that is masked becomes a string.
    fn release_bare_value(&mut self, patterns: &Patterns, out: &mut String) {
        let bare = take(&mut self.partial);
        let is_keyword = matches!(bare.trim(), "true" | "false" | "null");
        match patterns.masked(bare.trim()).filter(|_| !is_keyword) {
            Some(masked) => {
                out.push_str(&Value::String(masked).to_string());
                self.has_match = true;
            }
            None => out.push_str(&bare),
        }
    }
}
