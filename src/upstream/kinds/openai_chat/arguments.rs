/// The arguments of one call so far, and whether their JSON has come to its end.
#[derive(Clone, Default)]
pub struct Arguments {
    text: String,
    depth: usize,
    place: Place,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Structure,
    InString,
    AfterBackslash,
    End,
}

impl Arguments {
    pub fn push(&mut self, piece: &str) {
        self.text.push_str(piece);
        for byte in piece.bytes() {
            match (self.place, byte) {
                (Place::Structure, b'{' | b'[') => self.depth += 1,
                (Place::Structure, b'}' | b']') if self.depth <= 1 => self.place = Place::End,
                (Place::Structure, b'}' | b']') => self.depth -= 1,
                (Place::Structure, b'"') | (Place::AfterBackslash, _) => self.place = Place::InString,
                (Place::InString, b'"') => self.place = Place::Structure,
                (Place::InString, b'\\') => self.place = Place::AfterBackslash,
                _ => {}
            }
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn is_complete(&self) -> bool {
        self.place == Place::End
    }

    pub fn is_under_way(&self) -> bool {
        self.depth > 0 && !self.is_complete()
    }

    /// Whether `other` says the same, or is the start of a second copy.
    pub fn is_repeated_by(&self, other: &str) -> bool {
        let parsed = |text| serde_json::from_str::<serde_json::Value>(text).ok();
        // Spaces may differ, but not by this much. The check keeps short pieces from parsing a long text each.
        let may_be_equal = other.len() >= self.text.len() / 4;
        self.text.starts_with(other)
            || may_be_equal && parsed(other).is_some_and(|other| Some(other) == parsed(&self.text))
    }
}
