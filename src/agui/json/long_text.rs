//! Writes JSON whose long texts are escaped many bytes at a time, where serde_json takes them one by one.
//!
//! serde_json has no hook for a whole string, but it has one for bytes. So such a text is handed over as bytes, and
//! only [`to_vec`] can write a value that has one.

use std::io;

use serde::{Serialize, Serializer};
use serde_json::ser::Formatter;

/// Escaping takes room for six times its input.
const PIECE_SIZE: usize = 2 << 10;

/// For `#[serde(with = "long_text")]`.
pub fn serialize<S: Serializer>(text: &impl AsRef<str>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(text.as_ref().as_bytes())
}

pub mod optional {
    use serde::Serializer;

    pub fn serialize<S: Serializer>(text: &Option<impl AsRef<str>>, serializer: S) -> Result<S::Ok, S::Error> {
        match text {
            Some(text) => super::serialize(text, serializer),
            None => serializer.serialize_none(),
        }
    }
}

/// `value` as JSON on one line, which is expected to take about `size` bytes.
pub fn to_vec(value: &impl Serialize, size: usize) -> Vec<u8> {
    let mut out = Vec::with_capacity(size);
    let written = value.serialize(&mut serde_json::Serializer::with_formatter(&mut out, BytesAsText(Vec::new())));
    debug_assert!(written.is_ok());
    out
}

/// With room for one escaped piece.
struct BytesAsText(Vec<u8>);

impl Formatter for BytesAsText {
    fn write_byte_array<W: ?Sized + io::Write>(&mut self, out: &mut W, bytes: &[u8]) -> io::Result<()> {
        let (text, _) = encoding_rs::UTF_8.decode_without_bom_handling(bytes);
        let mut rest = &*text;
        out.write_all(b"\"")?;
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(rest.floor_char_boundary(PIECE_SIZE));
            self.0.clear();
            json_escape_simd::escape_into(piece, &mut self.0);
            out.write_all(&self.0[1..self.0.len() - 1])?;
            rest = after;
        }
        out.write_all(b"\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agui::json::long_text;

    #[test]
    fn a_long_text_is_written_as_serde_json_writes_it() {
        #[derive(Serialize)]
        struct Texts<'a>(#[serde(with = "long_text")] &'a str, #[serde(with = "long_text::optional")] Option<&'a str>);
        let alphabet: Vec<char> = ('\0'..='\u{80}').chain("aé語😀\u{2028}".chars().cycle().take(200)).collect();
        let mut random = fastrand::Rng::with_seed(1);
        for length in (0..70).chain([PIECE_SIZE - 1, PIECE_SIZE, 5 * PIECE_SIZE]) {
            let text: String = (0..length).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            let second = (length % 2 == 0).then_some(text.as_str());
            assert_eq!(to_vec(&Texts(&text, second), 0), serde_json::to_vec(&(&text, second)).unwrap());
        }
    }
}
