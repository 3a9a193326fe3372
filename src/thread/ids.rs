//! Gives a request's messages ids that can be compared with the thread's.

use std::cell::LazyCell;

use hashbrown::{HashMap, HashSet};

use super::index::{ThreadIndex, turn_start};
use super::plan::HistorySource;
use crate::agui::{Message, Role, mint_id};

/// Drops repeats, and gives a usable id to each message that may be stored and lacks one.
pub(super) fn settle_ids(thread: &ThreadIndex<'_>, sent: &mut Vec<Message>, source: HistorySource) {
    drop_repeats(sent);
    let mut taken = HashSet::with_capacity(sent.len());
    for message in sent.iter_mut() {
        let names_another =
            |stored: &Message| stored.role != message.role || stored.tool_call_id != message.tool_call_id;
        if thread.message(&message.id).is_some_and(names_another) || !taken.insert(message.id.clone()) {
            message.id.clear();
        }
    }

    // A message without an id that says what a stored one says, where that would be, is that message.
    let (start, known): (_, Vec<_>) = match source {
        HistorySource::Client => (0, thread.messages.iter().collect()),
        HistorySource::Stored | HistorySource::Branch => (turn_start(sent), thread.unfinished_input().collect()),
    };
    let mut known = known.into_iter().filter(|stored| !taken.contains(&stored.id));
    for message in &mut sent[start..] {
        let may_be_stored = source == HistorySource::Client || matches!(message.role, Role::User | Role::Tool);
        if message.id.is_empty() && may_be_stored {
            let same = {
                let gist = message.gist();
                known.find(|stored| stored.gist() == gist).map(|stored| stored.id.clone())
            };
            message.id = same.unwrap_or_else(mint_id);
        }
    }
}

/// Drops each message that says the same as the first one with its id.
fn drop_repeats(messages: &mut Vec<Message>) {
    let mut is_repeat = Vec::with_capacity(messages.len());
    let mut firsts = HashMap::with_capacity(messages.len());
    for (at, message) in messages.iter().enumerate() {
        let (first, gist) = firsts.entry(&message.id).or_insert_with(|| (at, LazyCell::new(|| message.gist())));
        is_repeat.push(*first != at && !message.id.is_empty() && **gist == message.gist());
    }
    drop(firsts);
    let mut is_repeat = is_repeat.into_iter();
    messages.retain(|_| is_repeat.next() == Some(false));
}
