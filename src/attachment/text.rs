//! Text files, each in its own encoding.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

/// The detector is slow, and has made up its mind long before this.
const SAMPLE: usize = 64 << 10;

pub fn may_begin_text(head: &[u8], declared: Option<&'static Encoding>) -> bool {
    is_text(&declared.unwrap_or(WINDOWS_1252).decode(head).0)
}

/// `None` if it is not text. A byte order mark outranks all else.
pub fn decode(bytes: &[u8], declared: Option<&'static Encoding>) -> Option<String> {
    let fits = |encoding: &&'static Encoding| !encoding.decode(bytes).2;
    // Labels are often a default, while other encodings hardly ever pass for UTF-8.
    let utf_8 = Some(UTF_8).filter(|_| declared.is_none_or(Encoding::is_ascii_compatible));
    let encoding = utf_8.into_iter().chain(declared).find(fits).unwrap_or_else(|| detect(bytes));
    Some(encoding.decode(bytes).0.into_owned()).filter(|text| is_text(text))
}

fn detect(bytes: &[u8]) -> &'static Encoding {
    let telling = &bytes[Encoding::ascii_valid_up_to(bytes).saturating_sub(64)..];
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&telling[..telling.len().min(SAMPLE)], telling.len() <= SAMPLE);
    detector.guess(None, Utf8Detection::Allow)
}

/// These are the "binary data bytes" of the MIME Sniffing standard. A log may have a few, and DOS ends a file with one.
fn is_text(text: &str) -> bool {
    let is_binary = |byte: &u8| matches!(byte, 0..=8 | 0x0B | 0x0E..=0x1A | 0x1C..=0x1F);
    let tolerated = text.len() / 100 + usize::from(text.len() >= 32);
    text.trim_end_matches('\u{1A}').bytes().filter(is_binary).count() <= tolerated
}
