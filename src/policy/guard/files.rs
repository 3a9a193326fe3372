//! The text of attached files, laid out for the guards beside the item that has them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Editable, Editor};
use crate::agui::{Media, Source};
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
    #[error("a request has too many Word and Excel files")]
    TooMany,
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
                // A runtime may go by the label alone, and takes plain text to be UTF-8.
                media.source = Source::Data { value: STANDARD.encode(text), mime_type: "text/plain".to_owned() };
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
        Err(Unreadable::TooMany) => Err(Unread::TooMany),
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
