//! What a reader of a PDF is shown in words: its pages, and the forms, fields and comments on them.

use lopdf::content::Content;
use lopdf::{DecompressError, Document, Error, Object, ObjectId, decode_text_string, dictionary};

use super::Unreadable;

/// Of what draws one page, unpacked.
const MAX_PAGE: usize = 16 << 20;

pub(super) fn of(bytes: &[u8]) -> Result<String, Unreadable> {
    let mut document = Document::load_mem(bytes).map_err(|_| Unreadable::Damaged)?;
    if document.trailer.has(b"Encrypt") && !document.was_encrypted() {
        return Err(Unreadable::Encrypted);
    }
    add_forms_as_pages(&mut document).map_err(|_| Unreadable::Damaged)?;
    let (pages, ids): (Vec<u32>, Vec<ObjectId>) = document.get_pages().into_iter().unzip();
    if ids.is_empty() {
        return Err(Unreadable::Damaged);
    }
    ids.into_iter().try_for_each(|page| check_whole(&document, page))?;
    let mut text = String::new();
    for piece in document.extract_text_chunks_with_limit(&pages, MAX_PAGE) {
        match piece {
            Ok(piece) => text += &piece,
            Err(Error::Decompress(_)) => return Err(Unreadable::TooLarge),
            // Text in a font that does not say which letters it draws is no more than a picture.
            Err(_) => {}
        }
    }
    for dictionary in document.objects.values().filter_map(|object| object.as_dict().ok()) {
        let typed =
            [&b"V"[..], b"Contents"].map(|key| dictionary.get_deref(key, &document).and_then(decode_text_string));
        text.extend(typed.into_iter().flatten().map(|words| words + "\n"));
    }
    Some(text).filter(|text| !text.trim().is_empty()).ok_or(Unreadable::NoText)
}

/// The library passes over what is missing or cannot be unpacked, and another reader might still get text from it.
fn check_whole(document: &Document, page: ObjectId) -> Result<(), Unreadable> {
    /// What nothing at all takes when it is packed.
    const EMPTY: usize = 16;
    for id in document.get_page_contents(page) {
        let stream = document.get_object(id).and_then(Object::as_stream).map_err(|_| Unreadable::Damaged)?;
        match stream.get_plain_content_with_limit(MAX_PAGE) {
            Ok(content) if !content.is_empty() || stream.content.len() <= EMPTY => {}
            Err(Error::Decompress(DecompressError::MemoryLimitExceeded { .. })) => return Err(Unreadable::TooLarge),
            _ => return Err(Unreadable::Damaged),
        }
    }
    let content = document.get_page_content_with_limit(page, MAX_PAGE).map_err(|_| Unreadable::TooLarge)?;
    let (content, fonts) =
        Content::decode(&content).ok().zip(document.get_page_fonts(page).ok()).ok_or(Unreadable::Damaged)?;
    let mut chosen = content.operations.iter().filter(|step| step.operator == "Tf").map(|step| step.operands.first());
    let has_fonts =
        chosen.all(|name| name.and_then(|name| name.as_name().ok()).is_some_and(|name| fonts.contains_key(name)));
    if has_fonts { Ok(()) } else { Err(Unreadable::Damaged) }
}

/// A form is a drawing that pages refer to. Merging and stamping put whole pages into forms, which the library skips.
fn add_forms_as_pages(document: &mut Document) -> lopdf::Result<()> {
    let pages = document.catalog()?.get(b"Pages")?.clone();
    let forms = document.objects.iter().filter_map(|(id, object)| {
        let form = &object.as_stream().ok()?.dict;
        let resources = form.get(b"Resources").ok()?.clone();
        let is_form = form.get(b"Subtype").and_then(Object::as_name).ok()? == b"Form";
        is_form.then(|| dictionary! {"Type" => "Page", "Contents" => *id, "Resources" => resources})
    });
    let forms: Vec<_> = forms.collect();
    let mut kids = vec![pages];
    kids.extend(forms.into_iter().map(|page| Object::from(document.add_object(page))));
    let root = document.add_object(dictionary! {"Type" => "Pages", "Kids" => kids});
    document.catalog_mut()?.set("Pages", root);
    Ok(())
}
