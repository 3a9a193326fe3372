//! The text of a list of parts. A2A does not say whether two text parts are chunks of one text or separate remarks.

use super::wire::Part;

/// The text of parts that were sent together, each of which stands on its own.
pub fn of_message(parts: &[Part<'_>]) -> String {
    let mut text = String::new();
    for piece in said(parts) {
        if !text.is_empty() && !text.ends_with(char::is_whitespace) && !piece.starts_with(char::is_whitespace) {
            text.push('\n');
        }
        text.push_str(piece);
    }
    text
}

/// The text of an artifact in a task, which has one part for each chunk if it was written bit by bit.
pub fn of_stored_artifact(parts: &[Part<'_>]) -> String {
    if said(parts).zip(said(parts).skip(1)).all(|(earlier, later)| are_remarks(earlier, later)) {
        return of_message(parts);
    }
    said(parts).collect()
}

/// The model's thoughts, as Google ADK marks them.
pub fn of_thoughts(parts: &[Part<'_>]) -> String {
    parts.iter().filter(|part| part.is_thought()).map(|part| &*part.text).collect()
}

/// Whether two phrases would run together if they were chunks of one text.
pub fn are_remarks(earlier: &str, later: &str) -> bool {
    let is_phrase = |text: &str| text.trim().contains(' ');
    let starts_anew = later.starts_with(|c: char| c.is_uppercase() || c.is_numeric());
    !earlier.ends_with(char::is_whitespace) && starts_anew && is_phrase(earlier) && is_phrase(later)
}

/// What `restated` adds to `earlier`, if it starts with that. Line breaks do not count, since some are the gateway's.
pub fn addition<'t>(earlier: &str, restated: &'t str) -> Option<&'t str> {
    if let Some(rest) = restated.strip_prefix(earlier) {
        return Some(rest);
    }
    let mut rest = restated;
    for character in earlier.chars().filter(|character| *character != '\n') {
        rest = rest.trim_start_matches('\n').strip_prefix(character)?;
    }
    Some(rest)
}

fn said<'p>(parts: &'p [Part<'_>]) -> impl Iterator<Item = &'p str> {
    parts.iter().filter(|part| !part.is_thought()).filter_map(|part| part.text.present())
}
