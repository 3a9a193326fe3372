//! An upstream's `MESSAGES_SNAPSHOT`, which is its last word on the messages. It is never passed on as it is: it may
//! hold the system prompt, lack earlier turns, or have other ids than were streamed.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use serde_json::value::RawValue;

use crate::agui::{Content, Entity, Message, Role, Transcript, Update, Violation, parse_message};
use crate::upstream::Sink;
use crate::upstream::kinds::graph::Texts;
use crate::upstream::retelling::is_retelling;

/// The messages that the server was given.
#[derive(Default)]
pub struct Sent {
    pub texts: Texts,
    /// The thread's id for each message that was sent under another.
    pub own_ids: HashMap<String, String>,
}

pub struct Snapshot {
    messages: Vec<Box<RawValue>>,
    /// The size of each message that the run had streamed. The snapshot knows nothing of what came after it.
    streamed: HashMap<String, usize>,
}

impl Snapshot {
    pub fn new(messages: Vec<Box<RawValue>>, transcript: &Transcript) -> Self {
        let streamed = transcript.this_turn().iter().map(|message| (message.id.clone(), size(message))).collect();
        Self { messages, streamed }
    }

    /// Brings the thread in line with the snapshot.
    pub fn follow(self, sent: &Sent, out: &mut Sink<'_>) -> Result<(), Violation> {
        out.flush()?;
        let mut record: Vec<Message> = self.messages.iter().filter_map(|raw| read(raw)).collect();
        let is_whole = record.len() == self.messages.len();
        for message in &mut record {
            if let Some(id) = sent.own_ids.get(&message.id).map(String::as_str).or(out.new_key_of(&message.id)) {
                message.id = id.to_owned();
            }
        }
        let mut added = out.transcript().this_turn().to_vec();
        added.retain(|own| out.new_key_of(&own.id).is_none());
        let is_covered = |own: &Message| self.streamed.get(&own.id) == Some(&size(own));
        let (covered, newer): (Vec<&Message>, Vec<&Message>) = added.iter().partition(|own| is_covered(own));

        if let Some(start) = start_of_turn(&record, out.transcript()) {
            let turn = &mut record[start..];
            adopt_streamed_ids(turn, &added, out);
            if is_whole {
                withdraw_left_out(&covered, &record, out)?;
            }
            for message in &record[start..] {
                stream_if_new(message, &sent.texts, out)?;
            }
        }
        record.retain(|message| !is_retelling(message) && !newer.iter().any(|own| own.id == message.id));
        sent.texts.rewrite(record, out)
    }
}

fn read(raw: &RawValue) -> Option<Message> {
    parse_message(serde_json::from_str(raw.get()).ok()?, usize::MAX, &mut 0).ok()
}

fn size(message: &Message) -> usize {
    let calls = message.tool_calls.iter().map(|call| 1 + call.function.arguments.len());
    message.text().len() + calls.sum::<usize>()
}

/// Where the replies to the thread's last user message begin. `None` if the record ends before that message.
fn start_of_turn(record: &[Message], transcript: &Transcript) -> Option<usize> {
    let Some(at) = record.iter().rposition(|message| message.role == Role::User) else { return Some(0) };
    let Some(asked) = transcript.all().rfind(|message| message.role == Role::User) else { return Some(at + 1) };
    if let Some(at) = record.iter().rposition(|message| message.id == asked.id) {
        return Some(at + 1);
    }
    let was_streamed = |message: &Message| transcript.this_turn().iter().any(|own| own.id == message.id);
    (record[at].text() == asked.text() || record[at..].iter().any(was_streamed)).then_some(at + 1)
}

/// Gives each message of `turn` the id that it was streamed under, going by its calls or its text.
fn adopt_streamed_ids(turn: &mut [Message], added: &[Message], out: &Sink<'_>) {
    let listed: HashSet<String> = turn.iter().map(|message| message.id.clone()).collect();
    let held: HashSet<&str> = added.iter().map(|own| own.id.as_str()).collect();
    let mut unlisted: Vec<&Message> = added.iter().filter(|own| !listed.contains(&own.id)).collect();
    for message in turn.iter_mut().filter(|message| message.role != Role::Tool && !held.contains(&*message.id)) {
        let whole = message.text();
        let text = out.answer_in(&whole);
        let same_text =
            |own: &&Message| !text.is_empty() && own.role == message.role && own.text().trim() == text.trim();
        let same_call = |own: &&Message| {
            message.tool_calls.iter().any(|call| own.tool_calls.iter().any(|own| own.id == own_call_id(&call.id, out)))
        };
        if let Some(at) = unlisted.iter().position(same_text).or_else(|| unlisted.iter().position(same_call)) {
            message.id.clone_from(&unlisted.remove(at).id);
        }
    }
}

fn withdraw_left_out(streamed: &[&Message], record: &[Message], out: &mut Sink<'_>) -> Result<(), Violation> {
    let listed: HashSet<&str> = record.iter().map(|message| message.id.as_str()).collect();
    let calls = record.iter().flat_map(|message| &message.tool_calls);
    let listed_calls: HashSet<String> = calls.map(|call| own_call_id(&call.id, out).to_owned()).collect();
    // As in a client, a snapshot that has no reasoning or no activity says nothing about those.
    let speaks_of = |role| !matches!(role, Role::Reasoning | Role::Activity) || record.iter().any(|m| m.role == role);
    for own in streamed {
        if !listed.contains(own.id.as_str()) && speaks_of(own.role) {
            out.push(Update::Withdraw(Entity::Message(&own.id)))?;
        }
        for call in own.tool_calls.iter().filter(|call| !listed_calls.contains(&call.id)) {
            out.push(Update::Withdraw(Entity::ToolCall(&call.id)))?;
        }
    }
    Ok(())
}

/// Sends what the client lacks of a message. The rewrite that follows adds its metadata.
fn stream_if_new(message: &Message, sent: &Texts, out: &mut Sink<'_>) -> Result<(), Violation> {
    let key = message.id.as_str();
    let is_new = !sent.has(key) && out.transcript().message(key).is_none();
    match (message.role, &message.content, &message.tool_call_id) {
        (Role::Tool, Some(content), Some(call))
            if !sent.has(call) && !out.transcript().is_answered(own_call_id(call, out)) =>
        {
            out.push(Update::ToolResult { call, key: Some(key), content: content.clone() })?;
        }
        (Role::Assistant, ..) if is_new => {
            out.push(Update::Text { key, delta: &message.text() })?;
            out.push(Update::TextEnd { key })?;
        }
        (Role::Reasoning, ..) if is_new => {
            out.push(Update::Reasoning { key, delta: &message.text() })?;
            out.push(Update::ReasoningEnd { key })?;
            if let Some(value) = &message.encrypted_value {
                out.push(Update::Encrypted { entity: Entity::Reasoning(key), value })?;
            }
        }
        (Role::Activity, Some(Content::Activity(Value::Object(content))), _) if is_new => {
            let activity_type = message.activity_type.as_deref().unwrap_or_default();
            out.push(Update::Activity { key, activity_type, content: content.clone(), replace: true })?;
        }
        _ => {}
    }
    for call in &message.tool_calls {
        if out.transcript().call(own_call_id(&call.id, out)).is_none() {
            out.push(Update::ToolCall { key: &call.id, name: &call.function.name, parent: Some(key) })?;
            out.push(Update::ToolArgs { key: &call.id, delta: &call.function.arguments })?;
            out.push(Update::ToolCallEnd { key: &call.id })?;
        }
    }
    Ok(())
}

fn own_call_id<'a>(key: &'a str, out: &'a Sink<'_>) -> &'a str {
    out.renamed_calls().get(key).map_or(key, String::as_str)
}
