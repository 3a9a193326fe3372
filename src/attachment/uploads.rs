//! Media that names a file in the store.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::agui::{Media, Source};
use crate::store::File;

/// Tells our file ids from a provider's.
pub const UPLOAD_PREFIX: &str = "upload_";

pub fn upload_id(media: &Media) -> Option<&str> {
    matches!(&media.source, Source::File { value, .. } if value.starts_with(UPLOAD_PREFIX))
        .then(|| media.source.value())
}

/// `named` with the bytes of its upload. An encoding that the upload declared outranks the message's label.
pub fn inlined(named: &Media, file: File) -> Media {
    let label = named.source.mime_type().filter(|_| !file.mime_type.contains(';'));
    let mime_type = label.map_or(file.mime_type, str::to_owned);
    let mut media =
        Media { source: Source::Data { value: STANDARD.encode(file.body), mime_type }, extra: named.extra.clone() };
    if let Some(name) = &file.name {
        media.set_filename(name);
    }
    media
}
