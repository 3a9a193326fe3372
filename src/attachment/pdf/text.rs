//! What a reader of a PDF is shown in words: its pages, and the forms, fields and comments on them.

use lopdf::{Document, Error, Object, decode_text_string, dictionary};

use super::Unreadable;

/// Of what draws one page, unpacked.
const MAX_PAGE: usize = 16 << 20;

pub(super) fn of(bytes: &[u8]) -> Result<String, Unreadable> {
    let mut document = Document::load_mem(bytes).map_err(|_| Unreadable::Damaged)?;
    if document.trailer.has(b"Encrypt") && !document.was_encrypted() {
        return Err(Unreadable::Encrypted);
    }
    add_forms_as_pages(&mut document).map_err(|_| Unreadable::Damaged)?;
    let pages: Vec<u32> = document.get_pages().into_keys().collect();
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
