//! What some JSON would cost as a tree, found without building one.

use serde_json::Value;

// What `serde_json::Value` allocates, with the slack of its containers.
const ARRAY: usize = 320;
const OBJECT: usize = 330;
const ELEMENT: usize = 90;
const KEY: usize = 70;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// About the bytes that a tree takes besides its text. It can be over a hundred times the text's size.
    pub tree_size: usize,
    /// The same, for the outermost array or object alone.
    pub top_size: usize,
    /// Levels of arrays and objects.
    pub depth: usize,
    /// Between its tokens.
    pub has_white_space: bool,
}

impl Shape {
    /// `json` need not be valid.
    pub fn of(json: &[u8]) -> Self {
        let mut shape = Self::default();
        let mut level: usize = 0;
        for (byte, _) in Lexemes(json).filter_map(<[u8]>::split_first) {
            let size = match byte {
                b'[' => ARRAY,
                b'{' => OBJECT,
                b',' => ELEMENT,
                b':' => KEY,
                _ => 0,
            };
            match byte {
                b'[' | b'{' => level += 1,
                b']' | b'}' => level = level.saturating_sub(1),
                b' ' | b'\t' | b'\r' | b'\n' => shape.has_white_space = true,
                _ => {}
            }
            shape.depth = shape.depth.max(level);
            shape.tree_size += size;
            if level == 1 {
                shape.top_size += size;
            }
        }
        shape
    }
}

/// About the bytes that `value` takes, text included.
pub fn weight(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => ARRAY + items.iter().map(|item| ELEMENT + weight(item)).sum::<usize>(),
        Value::Object(members) => {
            OBJECT + members.iter().map(|(key, member)| ELEMENT + KEY + key.len() + weight(member)).sum::<usize>()
        }
        _ => 0,
    }
}

/// `json` without the white space between its tokens.
pub fn compact(json: &[u8]) -> Vec<u8> {
    let mut compact = Vec::with_capacity(json.len());
    for lexeme in Lexemes(json).filter(|lexeme| !lexeme.trim_ascii().is_empty()) {
        compact.extend_from_slice(lexeme);
    }
    compact
}

/// The text from the value on, of the first member with this `name` in the object that `json` starts with.
pub fn from_member<'a>(json: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let (mut lexemes, mut level, mut is_named) = (Lexemes(json), 0_usize, false);
    loop {
        match lexemes.next()? {
            b"[" | b"{" => level += 1,
            b"]" | b"}" => level = level.checked_sub(1).filter(|level| *level > 0)?,
            b":" if level == 1 && is_named => return Some(lexemes.0.trim_ascii_start()),
            [b'"', string @ .., b'"'] => is_named = string == name.as_bytes(),
            _ => {}
        }
    }
}

/// Each string whole, and each byte between them by itself.
struct Lexemes<'a>(&'a [u8]);

impl<'a> Iterator for Lexemes<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let length = if *self.0.first()? == b'"' { super::string_length(self.0) } else { 1 };
        let (lexeme, rest) = self.0.split_at(length);
        self.0 = rest;
        Some(lexeme)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_found_only_in_the_outermost_object() {
        let json = br#"{"a": {"state": 1}, "b": "state", "c": ["\"state\":"], "state" : {}} {"d": 1}"#;
        assert_eq!(from_member(json, "state"), Some(&br#"{}} {"d": 1}"#[..]));
        assert_eq!(from_member(json, "d"), None);
    }

    #[test]
    fn only_what_is_outside_strings_counts() {
        let json = br#"{"a\"[": ["{,:\\", [1, 2]], "b": " "}"#;
        let top_size = OBJECT + 2 * KEY + ELEMENT;
        assert_eq!(
            Shape::of(json),
            Shape { tree_size: top_size + 2 * ARRAY + 2 * ELEMENT, top_size, depth: 3, has_white_space: true }
        );
        assert_eq!(compact(json), br#"{"a\"[":["{,:\\",[1,2]],"b":" "}"#);
        assert_eq!(Shape::of(br#"]]["\"#).depth, 1);
    }
}
