//! Cuts what is too large for a model's context, and says so where it has.

use std::borrow::Cow;

use serde_json::json;

use crate::agui::{Content, Message, Part};

/// The bytes of the message's largest text: its words, an attached text, a result, or a call's arguments.
pub fn largest_text(message: &Message) -> usize {
    let texts = message.parts().iter().filter_map(Part::text).map(str::len);
    let arguments = message.tool_calls.iter().map(|call| call.function.arguments.len());
    let whole = if let Some(Content::Text(text)) = &message.content { text.len() } else { 0 };
    texts.chain(arguments).fold(whole, usize::max)
}

/// Returns whether anything was over `limit`.
pub fn shorten_message(message: &mut Cow<'_, Message>, limit: usize) -> bool {
    if largest_text(message) <= limit {
        return false;
    }
    let message = message.to_mut();
    match &mut message.content {
        Some(Content::Text(text)) => drop(shorten(text, limit)),
        Some(Content::Parts(parts)) => parts.iter_mut().for_each(|part| {
            if let Part::Text { text, .. } = part {
                shorten(text, limit);
            }
        }),
        Some(Content::Activity(_)) | None => {}
    }
    for call in &mut message.tool_calls {
        // Providers take only an object.
        if shorten(&mut call.function.arguments, limit) {
            call.function.arguments = json!({"shortened": call.function.arguments}).to_string();
        }
    }
    true
}

/// Keeps the end too, since a question often follows what was pasted.
pub fn shorten(text: &mut String, limit: usize) -> bool {
    let size = text.len();
    if size > limit {
        let cut = text.floor_char_boundary(limit - limit / 8)..text.ceil_char_boundary(size - limit / 8);
        let note = format!(
            "\n\n({} of the {size} bytes of this text are left out here: it is too long for you.)\n\n",
            cut.len()
        );
        text.replace_range(cut, &note);
    }
    size > limit
}
