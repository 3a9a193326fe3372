//! The `context` of the graph's final state, which has the last word over what was streamed.

use std::collections::{HashMap, HashSet};

use crate::agui::{Entity, Message, Role, Update, Violation};
use crate::upstream::Sink;
use crate::upstream::kinds::graph::Texts;

#[derive(Default)]
pub struct Record {
    before: Texts,
    /// The key of each reply of this run, by the id of the message that ended it.
    keys: HashMap<String, String>,
    /// Replies that ended under an id which the context had already. The server drops those, and the user should not.
    unrecorded: HashSet<String>,
}

impl Record {
    pub fn new(before: Texts) -> Self {
        Self { before, ..Self::default() }
    }

    pub fn reply_ended(&mut self, key: &str, id: Option<String>, is_repeat: bool) {
        match id {
            Some(id) if !is_repeat => drop(self.keys.insert(id, key.to_owned())),
            _ => drop(self.unrecorded.insert(key.to_owned())),
        }
    }

    /// Brings the thread in line with `context`. Only a run that completed or paused has left nothing out by accident.
    pub fn follow(&self, mut context: Vec<Message>, is_complete: bool, out: &mut Sink<'_>) -> Result<(), Violation> {
        for message in &mut context {
            if let Some(key) = self.keys.get(&message.id) {
                message.id.clone_from(key);
            }
        }
        if is_complete && !context.is_empty() {
            self.withdraw_left_out(&context, out)?;
            self.stream_unseen(&context, out)?;
        }
        // The server may turn an attachment into text, so a user message that it was never seen to hold is left alone.
        context.retain(|message| message.role != Role::User || self.before.has(&message.id));
        self.before.rewrite(context, out)
    }

    fn withdraw_left_out(&self, context: &[Message], out: &mut Sink<'_>) -> Result<(), Violation> {
        out.flush()?;
        let own_id = |key| out.renamed_calls().get(key).unwrap_or(key).clone();
        let calls: HashSet<String> = context.iter().flat_map(|m| &m.tool_calls).map(|call| own_id(&call.id)).collect();
        let replies = out.transcript().this_turn().iter().filter(|own| own.role == Role::Assistant);
        let replies: Vec<Message> = replies
            .filter(|own| !self.unrecorded.contains(&own.id) && out.new_key_of(&own.id).is_none())
            .cloned()
            .collect();
        for own in replies {
            if !context.iter().rev().any(|message| is_copy(message, &own, out)) {
                out.push(Update::Withdraw(Entity::Message(&own.id)))?;
            }
            for call in own.tool_calls.iter().filter(|call| !calls.contains(&call.id)) {
                out.push(Update::Withdraw(Entity::ToolCall(&call.id)))?;
            }
        }
        Ok(())
    }

    /// A node may put a reply into the context itself, and that is not streamed.
    fn stream_unseen(&self, context: &[Message], out: &mut Sink<'_>) -> Result<(), Violation> {
        let turn = context.iter().rposition(|message| message.role == Role::User).map_or(0, |at| at + 1);
        for message in context[turn..].iter().filter(|m| m.role == Role::Assistant && !self.before.has(&m.id)) {
            if !out
                .transcript()
                .all()
                .rev()
                .take_while(|own| own.role != Role::User)
                .any(|own| is_copy(message, own, out))
            {
                out.push(Update::Text { key: &message.id, delta: &message.text() })?;
                out.push(Update::TextEnd { key: &message.id })?;
            }
        }
        Ok(())
    }
}

fn is_copy(message: &Message, own: &Message, out: &Sink<'_>) -> bool {
    message.id == own.id || (message.role == own.role && out.answer_in(&message.text()).trim() == own.text().trim())
}
