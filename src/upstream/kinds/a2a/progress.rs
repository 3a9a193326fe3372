//! The text of working statuses, which may be the tokens of one answer or separate remarks.

use super::text;

/// The latest message made of working statuses.
#[derive(Default)]
pub struct Progress {
    pub key: String,
    pub text: String,
    /// Where in `text` the latest status begins.
    pub latest: usize,
    pub open: bool,
}

impl Progress {
    /// The ways in which an agent repeats it.
    pub fn versions(&self) -> [&str; 2] {
        [&self.text, &self.text[self.latest..]]
    }

    pub fn is_continued_by(&self, next: &str) -> bool {
        self.open && !text::are_remarks(&self.text[self.latest..], next)
    }
}
