//! Reads the set-aside messages that a branching request goes back to.

use std::collections::{HashMap, HashSet};

use super::RunContext;
use crate::agui::{Message, Role};
use crate::store::{self, Conversation, MessageQuery, ReadError};
use crate::thread::HistorySource;

/// Those that the request names and the results of their calls, oldest first. Most requests name none.
pub(super) async fn load_named(
    context: &RunContext,
    conversation: &Conversation,
    history: HistorySource,
) -> Result<Vec<Message>, ReadError> {
    const PAGE_BYTES: usize = 1 << 20;
    let mut found: Vec<Message> = Vec::new();
    if history != HistorySource::Branch {
        return Ok(found);
    }
    let mut named: HashMap<&String, &Message> = context.input.messages.iter().map(|sent| (&sent.id, sent)).collect();
    let mut edited = HashMap::new();
    for stored in &conversation.messages {
        // An edit keeps its message's id, so a request that asks to branch may mean the words from before it.
        let differs = |sent: &Message| context.is_a_branch && sent.role == Role::User && !sent.says_the_same(stored);
        edited.extend(named.remove_entry(&stored.id).filter(|(_, sent)| differs(sent)));
    }
    named.retain(|id, _| conversation.superseded.contains(*id));
    if named.is_empty() && edited.is_empty() {
        return Ok(found);
    }

    let store = context.store();
    let mut calls = HashSet::new();
    let mut after = 0;
    loop {
        let query = MessageQuery { after, limit: 1000, with_superseded: true };
        let (mark, found_before) = (store.mark(), found.len());
        let (page, _) = store.messages(&conversation.thread, query, PAGE_BYTES).await?;
        let Some(last) = page.last() else { return Ok(found) };
        after = last.place;
        for message in page.iter().filter(|old| old.superseded).filter_map(|old| store::decode::<Message>(&old.body)) {
            let fits = |sent: &&Message| sent.says_the_same(&message);
            let is_named = match named.get(&message.id) {
                Some(sent) => {
                    fits(sent) || !found.iter().any(|earlier| earlier.id == message.id && sent.says_the_same(earlier))
                }
                None => edited.get(&message.id).is_some_and(fits),
            };
            if is_named || message.tool_call_id.as_ref().is_some_and(|call| calls.contains(call)) {
                calls.extend(message.tool_calls.iter().map(|call| call.id.clone()));
                found.retain(|earlier| earlier.id != message.id);
                found.push(message);
            }
        }
        if found.len() > found_before {
            mark.keep();
        }
    }
}
