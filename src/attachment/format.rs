//! What a file is, by its first bytes. Browsers label files by their names, and Windows calls a CSV a workbook.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use encoding_rs::Encoding;

use super::text;
use crate::agui::{Media, Source};

/// In base64.
const HEAD: usize = 2 << 10;

#[derive(Clone, Copy)]
pub enum Format {
    /// With the encoding that its label names.
    Text(Option<&'static Encoding>),
    /// As Word and Excel write.
    Zip,
    /// As they wrote until 2007, and still do for a file with a password.
    Compound,
    Pdf,
    Other,
}

impl Format {
    pub fn of(media: &Media) -> Self {
        let Some(head) = head(media) else { return Self::Other };
        match head.as_slice() {
            [b'P', b'K', 3, 4, ..] => Self::Zip,
            [0xD0, 0xCF, 0x11, 0xE0, ..] => Self::Compound,
            [b'%', b'P', b'D', b'F', b'-', ..] => Self::Pdf,
            head if text::may_begin_text(head, charset(media)) => Self::Text(charset(media)),
            _ => Self::Other,
        }
    }
}

/// Whether its text has to be unpacked.
pub fn is_document(media: &Media) -> bool {
    matches!(Format::of(media), Format::Zip | Format::Compound | Format::Pdf)
}

/// The usual spelling of its type, if that is one which models read by themselves.
pub fn native_type(media: &Media) -> Option<&'static str> {
    // Some signatures are so short that a line of text can begin with them.
    let head = head(media).filter(|_| !matches!(Format::of(media), Format::Text(_)));
    let by_bytes = head.and_then(|head| infer::get(&head)).map(|found| found.mime_type());
    Some(match by_bytes.map_or_else(|| label(media), str::to_owned).as_str() {
        "image/png" => "image/png",
        "image/jpeg" | "image/jpg" => "image/jpeg",
        "image/gif" => "image/gif",
        "image/webp" => "image/webp",
        "audio/wav" | "audio/x-wav" | "audio/wave" => "audio/wav",
        "audio/mpeg" | "audio/mp3" => "audio/mp3",
        "application/pdf" => "application/pdf",
        _ => return None,
    })
}

/// It takes all that an upstream might: line breaks, the alphabet for URLs, and no padding.
pub fn bytes_of(base64: &str) -> Option<Vec<u8>> {
    STANDARD.decode(base64).or_else(|_| STANDARD_NO_PAD.decode(Vec::from_iter(digits(base64)))).ok()
}

fn digits(base64: &str) -> impl Iterator<Item = u8> {
    base64.bytes().filter(|byte| !byte.is_ascii_whitespace() && *byte != b'=').map(|byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    })
}

fn head(media: &Media) -> Option<Vec<u8>> {
    let Source::Data { value, .. } = &media.source else { return None };
    STANDARD_NO_PAD.decode(Vec::from_iter(digits(value).take(HEAD))).ok()
}

/// Its type without parameters, in lower case.
pub fn label(media: &Media) -> String {
    let mime_type = media.source.mime_type().unwrap_or_default();
    mime_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

fn charset(media: &Media) -> Option<&'static Encoding> {
    let mut parameters = media.source.mime_type()?.split(';').filter_map(|parameter| parameter.split_once('='));
    let (_, name) = parameters.find(|(key, _)| key.trim().eq_ignore_ascii_case("charset"))?;
    Encoding::for_label_no_replacement(name.trim().trim_matches('"').as_bytes())
}
