//! The text of attached files, laid out for the guards beside the item that has them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::{Editable, Editor};
use crate::agui::{Extra, Media, Source};
use crate::attachment::{self, Reader, Unreadable, upload_id};
use crate::store::{Metered, ReadError};

/// One for each of an item's media, in the order of their visits.
#[derive(Default)]
pub struct Files(Vec<File>);

#[derive(Default)]
struct File {
    is_tools: bool,
    text: Option<Piece>,
    /// An upload's own name, which the message does not hold.
    name: Option<Piece>,
}

struct Piece {
    text: String,
    is_changed: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Unread {
    #[error(transparent)]
    Store(#[from] ReadError),
    /// The upstream's turn might get further with it.
    #[error("{}", .0.why())]
    ForNow(Unreadable),
}

impl Files {
    /// `is_covered` is told whether a file is a tool's. Uploads are looked for among those of `owner`.
    pub async fn of(
        item: &mut impl Editable,
        is_covered: impl Fn(bool) -> bool,
        store: Metered<'_>,
        owner: &str,
    ) -> Result<Self, Unread> {
        let mut found = Vec::new();
        item.edit(&mut Editor::for_media(&mut |media, is_tools| {
            found.push(is_covered(is_tools).then(|| (media.clone(), is_tools)));
        }));
        let (mut files, mut reader) = (Vec::new(), Reader::new(store.memory));
        for media in found {
            files.push(match media {
                Some((media, is_tools)) => File { is_tools, ..Box::pin(read(media, &mut reader, store, owner)).await? },
                None => File::default(),
            });
        }
        Ok(Self(files))
    }

    /// A file in which something was masked gives way to its masked text, whatever its format was.
    pub fn write_back(self, item: &mut impl Editable) {
        if self.0.is_empty() {
            return;
        }
        let mut files = self.0.into_iter();
        item.edit(&mut Editor::for_media(&mut |media, _| {
            let Some(File { text, name, .. }) = files.next() else { return };
            let text = text.filter(|text| text.is_changed);
            if let Some(name) = name.filter(|name| name.is_changed || text.is_some()) {
                media.set_filename(&name.text);
            }
            if let Some(Piece { text, .. }) = text {
                media.source = as_plain_file(&text);
            }
        }));
    }
}

/// A runtime may go by the label alone, and takes plain text to be UTF-8.
fn as_plain_file(text: &str) -> Source {
    Source::Data { value: STANDARD.encode(text), mime_type: "text/plain".to_owned() }
}

/// The masked text of a file that is plain text, in base64. It needs no waiting, so it serves within an answer.
fn masked_file(base64: &str, label: &str, editor: &mut Editor<'_>) -> Option<String> {
    let source = Source::Data { value: base64.to_owned(), mime_type: label.to_owned() };
    let text = attachment::plain_text(&Media { source, extra: Extra::new() })?;
    Some(STANDARD.encode(editor.replacement_of_data(&text)?))
}

/// Each protocol has its own names for a file's type and bytes, and they stand side by side in all of them.
pub(super) fn edit_file_in(object: &mut Extra, editor: &mut Editor<'_>) {
    const LABELS: [&str; 3] = ["mimeType", "mediaType", "mime_type"];
    const BYTES: [&str; 6] = ["value", "raw", "bytes", "data", "blob", "url"];
    let Some(label) = LABELS.iter().find_map(|key| object.get(*key)?.as_str()).map(str::to_owned) else { return };
    for key in BYTES {
        let Some(Value::String(file)) = object.get_mut(key) else { continue };
        let start = file.strip_prefix("data:").and_then(|url| url.find(',')).map_or(0, |at| at + "data:,".len());
        if let Some(masked) = masked_file(&file[start..], &label, editor) {
            file.replace_range(start.., &masked);
        }
    }
}

/// Something of an upstream's that may have text files among its parts.
pub(super) struct WithFiles<T>(pub T);

impl<T: Editable> Editable for WithFiles<T> {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        self.0.edit(editor);
        self.0.edit(&mut Editor::for_media(&mut |media, is_tools| {
            let Source::Data { value, mime_type } = &mut media.source else { return };
            let masked = match is_tools {
                true => masked_file(value, mime_type, &mut editor.of_tools()),
                false => masked_file(value, mime_type, editor),
            };
            if let Some(masked) = masked {
                *value = masked;
            }
        }));
    }
}

async fn read(mut media: Media, reader: &mut Reader<'_>, store: Metered<'_>, owner: &str) -> Result<File, Unread> {
    let piece = |text| Piece { text, is_changed: false };
    let mut name = None;
    if let Some(id) = upload_id(&media) {
        let Some(file) = store.file_by_id(id, owner).await? else { return Ok(File::default()) };
        name = file.name.clone().filter(|_| media.filename().is_none()).map(piece);
        media = attachment::inlined(&media, file);
    }
    match reader.text(&media).await.map_err(ReadError::from)? {
        Err(fault @ (Unreadable::TooMany | Unreadable::Unfinished)) => Err(Unread::ForNow(fault)),
        text => Ok(File { is_tools: false, text: text.ok().map(piece), name }),
    }
}

impl Editable for Files {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        for File { is_tools, text, name } in &mut self.0 {
            if *is_tools {
                (text, name).edit(&mut editor.of_tools());
            } else {
                (text, name).edit(editor);
            }
        }
    }
}

impl Editable for Piece {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        if let Some(new) = editor.replacement_of_data(&self.text) {
            *self = Self { text: new, is_changed: true };
        }
    }
}
