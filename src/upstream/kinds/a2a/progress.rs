//! The text of working statuses, which may be the tokens of one answer or separate remarks.

use super::text;

#[derive(Default)]
pub struct Progress {
    /// The key and the text of the latest message made of them.
    pub key: String,
    text: String,
    /// Where in `text` the latest status begins.
    latest: usize,
    pub open: bool,
    /// All of the run's statuses without their white space, which agents change when they repeat themselves.
    told: String,
    /// Where in `told` each status begins.
    starts: Vec<usize>,
}

impl Progress {
    pub fn is_empty(&self) -> bool {
        self.told.is_empty()
    }

    pub fn start_message(&mut self, key: String) {
        (self.key, self.open) = (key, true);
        self.text.clear();
    }

    pub fn add(&mut self, status: &str) {
        self.latest = self.text.len();
        self.text.push_str(status);
        self.starts.push(self.told.len());
        self.told.extend(status.split_whitespace());
    }

    pub fn is_summed_up_by(&self, status: &str) -> bool {
        self.latest > 0 && status == self.text
    }

    pub fn is_continued_by(&self, next: &str) -> bool {
        self.open && !text::are_remarks(&self.text[self.latest..], next)
    }

    /// Whether `text` is the last statuses over again, however many. Those before a tool call are often left out.
    pub fn is_repeated_by(&self, text: &str) -> bool {
        let before = self.told.strip_suffix(&bare(text));
        before.is_some_and(|before| self.starts.binary_search(&before.len()).is_ok())
    }

    /// Whether more text could make `text` such a repeat.
    pub fn may_be_repeated_by(&self, text: &str) -> bool {
        let text = bare(text);
        self.starts.iter().any(|&start| self.told[start..].starts_with(&text))
    }
}

fn bare(text: &str) -> String {
    text.split_whitespace().collect()
}
