use crate::agui::json::Scanner;

/// The arguments of one call so far, and whether their JSON has come to its end.
#[derive(Clone, Default)]
pub struct Arguments {
    text: String,
    scanner: Scanner,
    is_complete: bool,
}

impl Arguments {
    pub fn push(&mut self, piece: &str) {
        self.text.push_str(piece);
        let mut rest = piece.as_bytes();
        while !self.is_complete
            && let Some(length) = self.scanner.find_end(rest)
        {
            self.is_complete = rest[length - 1] != b'"';
            rest = &rest[length..];
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub fn is_under_way(&self) -> bool {
        self.scanner.is_in_container()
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
