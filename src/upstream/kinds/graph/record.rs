//! A runtime's own record of the conversation, which has the last word.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::agui::{Message, Update, Violation};
use crate::upstream::Sink;

/// What each message said when the run began, as the runtime had it. That need not be what the thread holds: an upload
/// is sent as its content, for one. So only a text that has changed since then is a rewrite.
#[derive(Default)]
pub struct Texts(HashMap<String, u64>);

impl Texts {
    pub fn of<'m>(messages: impl IntoIterator<Item = &'m Message>) -> Self {
        Self(messages.into_iter().map(|message| (key(message).to_owned(), digest(message))).collect())
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// Rewrites whatever `record` has changed. Of messages or calls that share a key, the newest counts.
    pub fn rewrite(&self, record: Vec<Message>, out: &mut Sink<'_>) -> Result<(), Violation> {
        let mut seen_messages = HashSet::new();
        let mut seen_calls = HashSet::new();
        for mut message in record.into_iter().rev() {
            message.tool_calls.retain(|call| seen_calls.insert(call.id.clone()));
            if !seen_messages.insert(key(&message).to_owned()) {
                continue;
            }
            if message.activity_type.is_none() && self.0.get(key(&message)) == Some(&digest(&message)) {
                message.content = None;
            }
            out.push(Update::Rewrite(Box::new(message)))?;
        }
        Ok(())
    }
}

/// Runtimes give a result an id of their own, so it goes by its call.
fn key(message: &Message) -> &str {
    message.tool_call_id.as_deref().unwrap_or(&message.id)
}

fn digest(message: &Message) -> u64 {
    let mut hasher = DefaultHasher::new();
    message.text().hash(&mut hasher);
    hasher.finish()
}
