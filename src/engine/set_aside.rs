//! Reads the set-aside messages that a branching request goes back to.

use std::collections::HashSet;

use super::RunContext;
use crate::agui::Message;
use crate::store::{self, Conversation, MessageQuery, ReadError};
use crate::thread::HistorySource;

/// Those that the request names and the results of their calls, oldest first. Most requests name none.
pub(super) async fn load_named(
    context: &RunContext,
    conversation: &Conversation,
    history: HistorySource,
) -> Result<Vec<Message>, ReadError> {
    const PAGE_BYTES: usize = 1 << 20;
    let mut found = Vec::new();
    if history != HistorySource::Branch {
        return Ok(found);
    }
    let mut named: HashSet<&String> = context.input.messages.iter().map(|sent| &sent.id).collect();
    named.retain(|id| conversation.superseded.contains(*id));
    for stored in &conversation.messages {
        named.remove(&stored.id);
    }
    if named.is_empty() {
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
            if named.contains(&message.id) || message.tool_call_id.as_ref().is_some_and(|call| calls.contains(call)) {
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
