//! The content of user messages and tool results, reduced to what model APIs take.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Serialize, Serializer};

use crate::agui::json::long_text;
use crate::agui::{Media, MediaKind, Message, Part, Source};
use crate::attachment::{self, Unreadable};

/// A plain string wherever there is nothing but text, since every server takes that.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Content<'a, P> {
    Text(#[serde(with = "long_text")] Cow<'a, str>),
    Parts(Vec<P>),
}

impl<'a, P: Piece<'a>> Content<'a, P> {
    pub fn followed_by(self, more: Option<&'a str>) -> Self {
        match (self, more) {
            (content, None) => content,
            (Self::Text(text), Some(more)) => Self::Text([&text, "\n\n", more].concat().into()),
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
        // The provider finds out for itself what a URL or a file id stands for.
        let is_unlabelled = media.source.mime_type().is_none_or(|label| label.trim().is_empty());
        let native = attachment::native_type(media).filter(|native| MediaKind::of_mime_type(native) == kind);
        let mime_type = native.or(is_unlabelled.then_some(""))?;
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

/// `message`'s content after `preface`, if any. `skipped` is called with the place of each part that the API has no form for.
pub(super) fn content<'a, P: Piece<'a>>(
    preface: Option<String>,
    message: &'a Message,
    skipped: impl Fn(usize),
) -> Content<'a, P> {
    if preface.is_none() && message.parts().is_empty() {
        return Content::Text(message.text());
    }
    let plain = message.parts().is_empty().then(|| message.text());
    let texts = preface.map(Cow::Owned).into_iter().chain(plain).map(Either::Text);
    let mut pieces: Vec<_> = texts.collect();
    for (at, part) in message.parts().iter().enumerate() {
        pieces.push(piece(part, || skipped(at)));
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

fn piece<'a, P: Piece<'a>>(part: &'a Part, skipped: impl Fn()) -> Either<'a, P> {
    let Some((kind, media)) = part.media() else { return Either::Text(part.text().unwrap_or_default().into()) };
    Attachment::new(kind, media).and_then(P::attachment).map(Either::Attachment).unwrap_or_else(|| {
        skipped();
        Either::Text(attachment::note(media, Unreadable::Format.why()).into())
    })
}

pub(super) fn type_of_base64(data: &str) -> Option<&'static str> {
    const ENOUGH: usize = 64;
    let start = BASE64_STANDARD.decode(data.get(..ENOUGH).unwrap_or(data)).ok()?;
    infer::get(&start).map(|found| found.mime_type())
}
