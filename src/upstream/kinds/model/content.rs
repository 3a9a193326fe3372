//! The content of user messages and tool results, reduced to what model APIs take.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Serialize, Serializer};

use crate::agui::{Media, MediaKind, Message, Part, Source};

/// A plain string wherever there is nothing but text, since every server takes that.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Content<'a, P> {
    Text(Cow<'a, str>),
    Parts(Vec<P>),
}

impl<'a, P: Piece<'a>> Content<'a, P> {
    pub fn followed_by(self, more: Option<&'a str>) -> Self {
        match (self, more) {
            (content, None) => content,
            (Self::Text(text), Some(more)) => Self::Text(format!("{text}\n\n{more}").into()),
            (Self::Parts(mut parts), Some(more)) => {
                parts.push(P::text(more.into()));
                Self::Parts(parts)
            }
        }
    }
}

/// One part of a message in an API's own form.
pub trait Piece<'a>: Sized {
    fn text(text: Cow<'a, str>) -> Self;

    /// `None` if the API has no form for it.
    fn attachment(attachment: Attachment<'a>) -> Option<Self>;
}

/// Media in a format that providers read.
#[derive(Clone, Copy)]
pub struct Attachment<'a> {
    pub kind: MediaKind,
    pub source: &'a Source,
    /// In its usual spelling; empty if unknown.
    pub mime_type: &'static str,
    pub filename: &'a str,
}

impl<'a> Attachment<'a> {
    fn new(kind: MediaKind, media: &'a Media) -> Option<Self> {
        let mime_type = match (kind, type_by_bytes(media).map_or_else(|| essence(media), str::to_owned).as_str()) {
            (_, "") => "",
            (MediaKind::Image, "image/png") => "image/png",
            (MediaKind::Image, "image/jpeg" | "image/jpg") => "image/jpeg",
            (MediaKind::Image, "image/gif") => "image/gif",
            (MediaKind::Image, "image/webp") => "image/webp",
            (MediaKind::Audio, "audio/wav" | "audio/x-wav" | "audio/wave") => "audio/wav",
            (MediaKind::Audio, "audio/mpeg" | "audio/mp3") => "audio/mp3",
            (MediaKind::Document, "application/pdf") => "application/pdf",
            _ => return None,
        };
        Some(Self { kind, source: &media.source, mime_type, filename: media.filename().unwrap_or("document.pdf") })
    }

    /// The attachment's own URL, or a `data:` URL that holds it.
    pub fn url(self) -> DataUrl<'a> {
        DataUrl(self)
    }
}

/// Written straight into the request, so that the data is not copied first.
pub struct DataUrl<'a>(Attachment<'a>);

impl Serialize for DataUrl<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.source {
            Source::Data { value, .. } => {
                serializer.collect_str(&format_args!("data:{};base64,{value}", self.0.mime_type))
            }
            other => serializer.serialize_str(other.value()),
        }
    }
}

enum Either<'a, P> {
    Text(Cow<'a, str>),
    Attachment(P),
}

/// `message`'s content after `preface`, if any. `skipped` is called for each part that the API has no form for.
pub(super) fn content<'a, P: Piece<'a>>(
    preface: Option<String>,
    message: &'a Message,
    skipped: impl Fn(),
) -> Content<'a, P> {
    if preface.is_none() && message.parts().is_empty() {
        return Content::Text(message.text());
    }
    let plain = message.parts().is_empty().then(|| message.text());
    let texts = preface.map(Cow::Owned).into_iter().chain(plain).map(Either::Text);
    let mut pieces: Vec<_> = texts.collect();
    for part in message.parts() {
        match piece(part) {
            Some(piece) => pieces.push(piece),
            None => skipped(),
        }
    }
    pieces.retain(|piece| !matches!(piece, Either::Text(text) if text.trim().is_empty()));

    let only_text: Option<Vec<&str>> =
        pieces.iter().map(|piece| if let Either::Text(text) = piece { Some(&**text) } else { None }).collect();
    if let Some(texts) = only_text {
        return Content::Text(texts.join("\n").into());
    }
    let in_own_form = |piece| match piece {
        Either::Text(text) => P::text(text),
        Either::Attachment(attachment) => attachment,
    };
    Content::Parts(pieces.into_iter().map(in_own_form).collect())
}

fn piece<'a, P: Piece<'a>>(part: &'a Part) -> Option<Either<'a, P>> {
    let Some((kind, media)) = part.media() else { return part.text().map(|text| Either::Text(text.into())) };
    if let Some(text) = text_document(media) {
        return Some(Either::Text(text.into()));
    }
    P::attachment(Attachment::new(kind, media)?).map(Either::Attachment)
}

/// A text file goes inline, where a model of any make can read it.
fn text_document(media: &Media) -> Option<String> {
    text_size(media)?;
    let bytes = BASE64_STANDARD.decode(media.source.value()).ok()?;
    let name = media.filename().map_or_else(|| essence(media), str::to_owned);
    Some(format!("Attached file ({name}):\n{}", String::from_utf8_lossy(&bytes)))
}

/// The size of a text file. `None` for other media.
pub(super) fn text_size(media: &Media) -> Option<usize> {
    let Source::Data { value, .. } = &media.source else { return None };
    let mime_type = essence(media);
    let is_text = mime_type.starts_with("text/")
        || matches!(
            mime_type.as_str(),
            "application/json" | "application/xml" | "application/yaml" | "application/x-yaml"
        );
    is_text.then(|| base64::decoded_len_estimate(value.len()))
}

/// Browsers go by a file's name, and providers refuse a type that its bytes contradict.
fn type_by_bytes(media: &Media) -> Option<&'static str> {
    let Source::Data { value, .. } = &media.source else { return None };
    type_of_base64(value)
}

pub(super) fn type_of_base64(data: &str) -> Option<&'static str> {
    const ENOUGH: usize = 64;
    let start = BASE64_STANDARD.decode(data.get(..ENOUGH).unwrap_or(data)).ok()?;
    infer::get(&start).map(|found| found.mime_type())
}

fn essence(media: &Media) -> String {
    let mime_type = media.source.mime_type().unwrap_or_default();
    mime_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}
