//! Attachments: what they are by their bytes, the text that they hold, and how a model is told of them.

mod format;
mod office;
pub mod pdf;
pub mod repeats;
#[cfg(test)]
mod tests;
mod text;
mod uploads;

use tokio::task::spawn_blocking;

use self::format::Format;
pub use self::format::{bytes_of, is_document, native_type};
pub use self::uploads::{UPLOAD_PREFIX, inlined, upload_id};
use crate::agui::{Extra, Media, Part};
use crate::memory::{COPIES, Reservation, Shortage};

/// So much base64 is decoded in less time than it takes to hand it to another thread.
const SMALL: usize = 16 << 10;

/// Of one request. Each can take a good part of a second, however small it is.
const MAX_DOCUMENTS: usize = 50;

/// Of one document.
const MAX_TEXT: usize = 8 << 20;

/// Why a file has no text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unreadable {
    Format,
    Damaged,
    Encrypted,
    TooLarge,
    TooMany,
    NoText,
    /// Another try might get further.
    Unfinished,
}

impl Unreadable {
    pub fn why(self) -> &'static str {
        match self {
            Self::Format => "its format is not supported",
            Self::Damaged => "it is damaged",
            Self::Encrypted => "it is protected by a password",
            Self::TooLarge => "it is too large when unpacked",
            Self::TooMany => "the conversation has too many files",
            Self::NoText => "it has no text, and pictures in it cannot be read",
            Self::Unfinished => "it took too long to read",
        }
    }
}

/// Reads the files of one request. Unless a file is [`Unreadable::Unfinished`], guards and the model get the same text.
pub struct Reader<'a> {
    memory: &'a Reservation,
    documents_left: usize,
}

impl<'a> Reader<'a> {
    pub fn new(memory: &'a Reservation) -> Self {
        Self { memory, documents_left: MAX_DOCUMENTS }
    }

    /// The text of inline media. Room is reserved for it where it is larger than the file.
    pub async fn text(&mut self, media: &Media) -> Result<Result<String, Unreadable>, Shortage> {
        let (format, size) = (Format::of(media), media.source.value().len());
        let room = self.memory.split_off(0);
        match format {
            Format::Other => return Ok(Err(Unreadable::Format)),
            Format::Text(_) if size <= SMALL => return Ok(read(format, media.source.value())),
            Format::Text(_) => {}
            _ if self.documents_left == 0 => return Ok(Err(Unreadable::TooMany)),
            Format::Zip | Format::Compound | Format::Pdf => {
                self.documents_left -= 1;
                let most = if let Format::Pdf = format { pdf::ROOM } else { office::ROOM };
                room.grow(most.min(room.largest_share() / 4)).await?;
            }
        }
        let base64 = media.source.value().to_owned();
        // The room stays with the work, which goes on if the run is stopped.
        let reading = spawn_blocking(move || (read(format, &base64), room));
        let text = reading.await.map_or(Err(Unreadable::Damaged), |(text, _)| text);
        self.memory.grow(text.as_ref().map_or(0, |text| text.len().saturating_sub(size)) * COPIES).await?;
        Ok(text)
    }
}

fn read(format: Format, base64: &str) -> Result<String, Unreadable> {
    let bytes = bytes_of(base64).ok_or(Unreadable::Damaged)?;
    match format {
        Format::Text(declared) => text::decode(&bytes, declared).ok_or(Unreadable::Format),
        Format::Zip => office::read_zip(&bytes),
        Format::Compound => office::read_compound(bytes),
        Format::Pdf => pdf::read(&bytes),
        Format::Other => Err(Unreadable::Format),
    }
}

/// Of a file that is plain text, which is quick to read.
pub fn plain_text(media: &Media) -> Option<String> {
    let format @ Format::Text(_) = Format::of(media) else { return None };
    read(format, media.source.value()).ok()
}

/// What stands for a file whose text goes in its place.
pub fn as_text(media: &Media, text: &str) -> Part {
    Part::Text { text: format!("Attached file ({}):\n{text}", name(media)), extra: Extra::new() }
}

/// What a model is told of a file that it does not get, so that it does not answer as if there were none.
pub fn note(media: &Media, why: &str) -> String {
    format!("[The attached file ({}) could not be read: {why}.]", name(media))
}

pub fn as_note(media: &Media, why: &str) -> Part {
    Part::Text { text: note(media, why), extra: Extra::new() }
}

fn name(media: &Media) -> String {
    let label = || Some(format::label(media)).filter(|label| !label.is_empty()).unwrap_or_else(|| "unnamed".into());
    media.filename().map_or_else(label, str::to_owned)
}
