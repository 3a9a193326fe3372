//! A model's frames mostly differ only in their token. So one that has been parsed serves to read those that follow.

use super::lenient::Text;

/// Frames are a few hundred bytes, and each stream keeps one.
const MAX_SIZE: usize = 1 << 10;

/// A frame that said nothing but a token, without that token's JSON string.
#[derive(Clone, Default)]
pub struct TokenForm {
    around: String,
    gap_at: usize,
}

impl TokenForm {
    /// `token` is borrowed from a string in `frame`. One that had escapes is not, and teaches nothing.
    pub fn learn(&mut self, frame: &str, token: &str) {
        let Some(start) = token.as_ptr().addr().checked_sub(frame.as_ptr().addr() + 1) else { return };
        let Some((before, after)) = frame.get(..start).zip(frame.get(start + token.len() + 2..)) else { return };
        if before.len() + after.len() <= MAX_SIZE {
            self.around.clear();
            self.around.reserve(before.len() + after.len());
            self.around.extend([before, after]);
            self.gap_at = start;
        }
    }

    /// `None` unless the frame has this form.
    pub fn token_in<'f>(&self, frame: &'f str) -> Option<Text<'f>> {
        let (before, after) = self.around.split_at_checked(self.gap_at).filter(|_| self.gap_at > 0)?;
        let json = frame.strip_prefix(before)?.strip_suffix(after).filter(|json| json.starts_with('"'))?;
        serde_json::from_str(json).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_frame_that_differs_in_nothing_but_its_token_is_read() {
        let (mut form, first) = (TokenForm::default(), r#"{"text":"one","end":null}"#);
        assert!(form.token_in(r#""one""#).is_none());
        form.learn(first, &first[9..12]);
        form.learn(first, &String::from("not a part of it"));
        let read = |frame| form.token_in(frame).map(|token| token.to_string());
        assert_eq!(read(r#"{"text":"\u00e9\n","end":null}"#).as_deref(), Some("é\n"));
        assert_eq!(read(r#"{"text":"","end":null}"#).as_deref(), Some(""));
        for other in [
            r#"{"text":"two","end":"stop"}"#,
            r#"{"text":"two","error":"bad","end":null}"#,
            r#"{"text":null,"end":null}"#,
            r#"{"text":"two\","end":null}"#,
        ] {
            assert_eq!(read(other), None, "{other}");
        }
    }
}
