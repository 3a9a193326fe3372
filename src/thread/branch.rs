//! For pages that branch: where a request leaves the stored history, and what of an earlier branch it goes back to.

use std::collections::{HashMap, HashSet};

use super::index::ThreadIndex;
use crate::agui::{Message, Role};

/// assistant-ui gives an edited message a new id, so its edit has the shape of a stale tab's new message. It is known
/// by its ids, which are seven letters or digits. A thread in which another client has spoken leaves doubt.
pub fn comes_from_assistant_ui(run_id: &str, sent: &[Message], stored: &[Message]) -> bool {
    let is_its_id = |id: &str| id.len() == 7 && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let mut of_users = sent.iter().chain(stored).filter(|message| message.role == Role::User);
    is_its_id(run_id) && of_users.all(|message| is_its_id(&message.id))
}

pub(super) struct Fork {
    /// How many of the stored messages stay.
    pub(super) keep: usize,
    /// The store's own copies of the messages that follow them on the request's branch.
    pub(super) restored: Vec<Message>,
}

/// `earlier` are the request's messages before its new ones. `set_aside` is oldest first, and has a message of the
/// thread's only where the request means its words from before an edit.
/// `None` if the request goes on from the end of the thread.
pub(super) fn find_fork(thread: &ThreadIndex<'_>, earlier: &[Message], set_aside: &[Message]) -> Option<Fork> {
    let set_aside_by_id: HashMap<&str, &Message> = set_aside.iter().map(|old| (old.id.as_str(), old)).collect();
    let was_set_aside = |sent: &Message| set_aside_by_id.contains_key(&*sent.id);
    let (shared, own) = earlier.split_at(earlier.iter().position(was_set_aside).unwrap_or(earlier.len()));

    let after_shared = shared.iter().filter_map(|sent| thread.position(&sent.id)).max().map_or(0, |last| last + 1);
    // Clients merge, rename and drop the messages of an answer, so a turn stays whole unless the request has another
    // answer to it.
    let has_other_answer = own.first().is_some_and(|first| first.role != Role::User);
    let stays = |stored: &&Message| match stored.role {
        Role::User => false,
        Role::Tool | Role::Activity => true,
        _ => !has_other_answer,
    };
    let keep = after_shared + thread.messages[after_shared..].iter().take_while(stays).count();
    if keep == thread.messages.len() && own.is_empty() {
        return None;
    }

    let mut taken: HashSet<&str> = thread.messages[..keep].iter().map(|kept| kept.id.as_str()).collect();
    let results: HashMap<&str, &Message> =
        set_aside.iter().filter_map(|old| Some((old.tool_call_id.as_deref()?, old))).collect();
    let mut restored = Vec::new();
    for sent in own.iter().filter(|sent| sent.role != Role::Tool) {
        let Some(stored) = set_aside_by_id.get(&*sent.id).copied().or(thread.message(&sent.id)) else { continue };
        // Results go by their calls, since clients give them ids of their own.
        let its_results = stored.tool_calls.iter().filter_map(|call| results.get(&*call.id).copied());
        for message in [stored].into_iter().chain(its_results) {
            if taken.insert(&message.id) {
                restored.push(message.clone());
            }
        }
    }
    Some(Fork { keep, restored })
}
