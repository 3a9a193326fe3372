//! The upstream's last word on messages that clients have been given. No event changes a message, so the run ends
//! with a snapshot.

use std::collections::HashSet;

use serde_json::Value;

use super::Sequencer;
use super::items::Kind;
use crate::agui::transcript::{copy_encrypted_value_type, merge_metadata};
use crate::agui::{Content, Ending, Entity, Extra, Message, Part, Role, ToolCall, json};

#[derive(Default)]
pub(super) struct LastWord {
    rewrote: bool,
    /// Ids, kept until the end because an item may still be streaming.
    withdrawn_messages: HashSet<String>,
    withdrawn_calls: HashSet<String>,
}

impl Sequencer {
    pub(super) fn rewrite(&mut self, record: Message) {
        for call in &record.tool_calls {
            self.rewrite_call(call);
        }
        let Some(own) = self.own_copy(&record) else { return };
        let rewritten = rewritten(own, record);
        if rewritten != *own
            && let Some(own) = self.out.transcript.message_mut(&rewritten.id)
        {
            *own = rewritten;
            self.last_word.rewrote = true;
        }
    }

    pub(super) fn withdraw(&mut self, entity: Entity<'_>) {
        let id = match entity {
            Entity::ToolCall(key) => self.call_id(key),
            Entity::Reasoning(key) => self.id_of(Kind::Reasoning, key).unwrap_or(key),
            Entity::Message(key) => self.id_of(Kind::Message, key).unwrap_or(key),
        };
        let id = id.to_owned();
        let transcript = &self.out.transcript;
        if transcript.had_before_this_turn(&id) {
            return;
        }
        if let Entity::ToolCall(_) = entity {
            self.last_word.withdrawn_calls.extend(transcript.call(&id).map(|(call, _)| call.id.clone()));
        } else {
            self.last_word.withdrawn_messages.extend(transcript.message(&id).map(|message| message.id.clone()));
        }
    }

    /// Removes what was withdrawn and the calls `half_made`, and says whether clients need a snapshot.
    pub(super) fn settle_last_word(&mut self, half_made: HashSet<String>, ending: &Ending) -> bool {
        let LastWord { rewrote, withdrawn_messages, mut withdrawn_calls } = std::mem::take(&mut self.last_word);
        if let Ending::Interrupted(interrupts) = ending {
            for call in interrupts.iter().filter_map(|interrupt| interrupt.tool_call_id.as_ref()) {
                withdrawn_calls.remove(call);
            }
        }
        withdrawn_calls.extend(half_made);
        if withdrawn_calls.is_empty() && withdrawn_messages.is_empty() {
            return rewrote;
        }
        self.out.transcript.withdraw(&withdrawn_calls, &withdrawn_messages) || rewrote
    }

    fn own_copy(&self, record: &Message) -> Option<&Message> {
        let kind = match record.role {
            Role::Tool => return self.out.transcript.result_of(self.call_id(record.tool_call_id.as_deref()?)),
            Role::Reasoning => Kind::Reasoning,
            Role::Activity => Kind::Activity,
            _ => Kind::Message,
        };
        let id = self.id_of(kind, &record.id).unwrap_or(&record.id);
        self.out.transcript.message(id).filter(|own| own.role == record.role)
    }

    fn rewrite_call(&mut self, record: &ToolCall) {
        let Some((own, _)) = self.out.transcript.call(self.call_id(&record.id)) else { return };
        let mut rewritten = own.clone();
        if !record.function.name.is_empty() {
            rewritten.function.name.clone_from(&record.function.name);
        }
        if !same_arguments(&own.function.arguments, &record.function.arguments) {
            rewritten.function.arguments.clone_from(&record.function.arguments);
        }
        take_opaque(
            &mut rewritten.encrypted_value,
            &mut rewritten.extra,
            record.encrypted_value.clone(),
            &record.extra,
        );
        if rewritten != *own
            && let Some(own) = self.out.transcript.call_mut(&rewritten.id)
        {
            *own = rewritten;
            self.last_word.rewrote = true;
        }
    }
}

fn rewritten(own: &Message, record: Message) -> Message {
    let mut message = own.clone();
    if let Some(content) = record.content.and_then(|content| new_content(own, content)) {
        message.content = Some(content);
    }
    message.name = record.name.or(message.name);
    message.error = record.error.or(message.error);
    message.activity_type = record.activity_type.or(message.activity_type);
    take_opaque(&mut message.encrypted_value, &mut message.extra, record.encrypted_value, &record.extra);
    message
}

/// What `own` holds if the upstream has `content` for it. `None` where that is no change.
fn new_content(own: &Message, content: Content) -> Option<Content> {
    match (own.role, &content) {
        (Role::Activity, Content::Activity(Value::Object(_))) | (Role::Tool, Content::Parts(_)) => Some(content),
        (Role::Activity, _) | (_, Content::Activity(_)) => None,
        _ if content.text().trim() == own.text().trim() => None,
        // The upstream holds a file's text, or a note, where the thread holds the file.
        (Role::User, _) if own.media().next().is_some() && only_adds_to(own, &content.text()) => None,
        // The upstream holds an upload's bytes where the thread holds its name.
        (Role::User, _) if own.media().next().is_some() => {
            let text = Part::Text { text: content.text().into_owned(), extra: Extra::new() };
            let media = own.parts().iter().filter(|part| part.media().is_some()).cloned();
            Some(Content::Parts(std::iter::once(text).chain(media).collect()))
        }
        _ => Some(Content::Text(content.text().into_owned())),
    }
}

fn only_adds_to(own: &Message, text: &str) -> bool {
    let mut said = own.parts().iter().filter_map(Part::text).map(str::trim);
    said.try_fold(text, |rest, words| Some(rest.split_once(words)?.1)).is_some()
}

/// Takes over the metadata and the encrypted value of a message's or a call's record.
fn take_opaque(value: &mut Option<String>, extra: &mut Extra, new_value: Option<String>, new_extra: &Extra) {
    merge_metadata(extra, Some(new_extra));
    if new_value.is_some() {
        *value = new_value;
        copy_encrypted_value_type(extra, Some(new_extra));
    }
}

/// Runtimes parse arguments and write them again, which is no change. Nor is leaving them out.
fn same_arguments(own: &str, record: &str) -> bool {
    match (serde_json::from_str(own), serde_json::from_str(record)) {
        (Ok(own), Ok(mut record)) => {
            json::undo_javascript(&mut record, &own);
            record == own
        }
        _ => own == record || record.is_empty(),
    }
}
