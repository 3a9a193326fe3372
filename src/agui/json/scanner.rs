//! Finds where a JSON value ends, in text that comes in pieces and need not be valid.

#[derive(Clone, Copy, Default)]
pub struct Scanner {
    depth: usize,
    place: Place,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Structure,
    InString,
    AfterBackslash,
}

impl Scanner {
    /// How many bytes of `piece` complete the next string, array or object. What comes before that is passed over.
    pub fn find_end(&mut self, piece: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            if self.place == Place::InString {
                at += memchr::memchr2(b'"', b'\\', &piece[at..])?;
            }
            let byte = *piece.get(at)?;
            at += 1;
            match (self.place, byte) {
                (Place::InString, b'\\') => self.place = Place::AfterBackslash,
                (Place::InString, _) => self.place = Place::Structure,
                (Place::AfterBackslash, _) | (_, b'"') => self.place = Place::InString,
                (_, b'{' | b'[') => self.depth += 1,
                (_, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
                _ => continue,
            }
            if !self.is_in_value() {
                return Some(at);
            }
        }
    }

    pub fn is_in_value(&self) -> bool {
        self.depth > 0 || self.place != Place::Structure
    }

    pub fn is_in_container(&self) -> bool {
        self.depth > 0
    }
}

/// Of the string that `json` starts with, with its quotes.
pub fn string_length(json: &[u8]) -> usize {
    Scanner::default().find_end(json).unwrap_or(json.len())
}
