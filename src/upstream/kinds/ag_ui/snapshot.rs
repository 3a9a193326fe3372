//! An upstream's `MESSAGES_SNAPSHOT`. It is never passed on: its ids need not be those that were streamed, and it may
//! hold the system prompt. But some servers report a reply nowhere else.

use std::collections::HashSet;

use serde_json::value::RawValue;

use crate::agui::{Message, Role, Update, Violation};
use crate::upstream::Sink;
use crate::upstream::kinds::graph::lenient;

/// The end of a snapshot, from its last user message on.
pub struct LastTurn {
    asked: Option<Message>,
    replies: Vec<Message>,
}

impl LastTurn {
    pub fn of(messages: &[&RawValue]) -> Self {
        let mut newest_first = messages.iter().rev().filter_map(|raw| lenient::<Message>(raw)).peekable();
        let mut replies: Vec<_> = std::iter::from_fn(|| newest_first.next_if(|m| m.role != Role::User)).collect();
        replies.reverse();
        Self { asked: newest_first.next(), replies }
    }

    /// Sends the text, calls and results that the run has not streamed.
    pub fn complete(self, out: &mut Sink<'_>) -> Result<(), Violation> {
        let held: Vec<&Message> = out.transcript().all().collect();
        let turn = &held[held.iter().rposition(|message| message.role == Role::User).unwrap_or(0)..];
        if self.asked.zip(turn.first()).is_some_and(|(theirs, ours)| theirs.text() != ours.text()) {
            return Ok(());
        }
        let said = turn.iter().filter(|message| message.role == Role::Assistant).map(|message| message.text());
        let said: String = said.collect();
        let calls = held.iter().flat_map(|message| &message.tool_calls).map(|call| &call.id);
        let known: HashSet<String> =
            held.iter().map(|message| &message.id).chain(calls).chain(out.renamed_calls().keys()).cloned().collect();

        for message in self.replies.into_iter().filter(|message| !known.contains(&message.id)) {
            let key = message.id.as_str();
            if let (Some(call), Some(content)) = (&message.tool_call_id, &message.content) {
                if !out.transcript().is_answered(call) {
                    out.push(Update::ToolResult { call, key: Some(key), content: content.clone() })?;
                }
            } else if message.role == Role::Assistant {
                if !said.contains(message.text().trim()) {
                    out.push(Update::Text { key, delta: &message.text() })?;
                    out.push(Update::TextEnd { key })?;
                }
                for call in message.tool_calls.iter().filter(|call| !known.contains(&call.id)) {
                    out.push(Update::ToolCall { key: &call.id, name: &call.function.name, parent: Some(key) })?;
                    out.push(Update::ToolArgs { key: &call.id, delta: &call.function.arguments })?;
                    out.push(Update::ToolCallEnd { key: &call.id })?;
                }
            }
        }
        Ok(())
    }
}
