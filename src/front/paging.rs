//! Lists come a page at a time. A handler asks the store for one item more than a page has, to learn if another follows.

use super::context::Query;
use crate::agui::InvalidInput;
use crate::clock::Millis;

pub fn cursor<T>(query: Query<'_>, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>, InvalidInput> {
    let invalid = || InvalidInput::new("cursor", "must be the nextCursor of the page before");
    query.get("cursor").map(|text| parse(&text).ok_or_else(invalid)).transpose()
}

/// Reads a cursor that has a time, and a key for items of the same time.
pub fn time_and_key(cursor: &str) -> Option<(Millis, String)> {
    cursor.split_once('_').and_then(|(time, key)| Some((time.parse().ok()?, key.to_owned())))
}

/// The cursor of a list that has the newest first.
pub fn place_in_time(query: Query<'_>) -> Result<(Millis, String), InvalidInput> {
    Ok(cursor(query, time_and_key)?.unwrap_or((Millis::MAX, String::new())))
}

/// Cuts `items` down to a page, and gives the cursor of the next if there is one.
pub fn next_cursor<T>(items: &mut Vec<T>, limit: u32, cursor_of: impl FnOnce(&T) -> String) -> Option<String> {
    let has_more = items.len() > limit as usize;
    items.truncate(limit as usize);
    items.last().filter(|_| has_more).map(cursor_of)
}
