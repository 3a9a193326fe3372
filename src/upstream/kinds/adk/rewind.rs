//! Finds the invocation that an edit or a regenerate takes back. A session's events do not have the client's ids.

use std::collections::{HashSet, VecDeque};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::agui::{Message, Role};
use crate::upstream::Call;

/// The key of a run's `customMetadata` that names its first user message. ADK copies it onto the run's events.
pub const TURN_KEY: &str = "agui_turn";

pub fn turn_id<'c>(call: &Call<'c>) -> Option<&'c str> {
    call.input.iter().find(|message| message.role == Role::User).map(|message| message.id.as_str())
}

#[derive(Debug, PartialEq)]
pub enum Plan {
    /// The session holds nothing that has to go.
    Keep,
    RewindBefore(String),
    /// The session lacks part of the conversation, so it has to be made again.
    StartOver,
}

/// A session as the server has it.
#[derive(Default, Deserialize)]
pub struct Stored {
    #[serde(default)]
    events: Vec<StoredEvent>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredEvent {
    author: String,
    invocation_id: String,
    content: Value,
    custom_metadata: Value,
    actions: Value,
}

impl Stored {
    pub fn plan(&self, call: &Call<'_>) -> Plan {
        let from_user: Vec<&StoredEvent> = self.active().into_iter().filter(|event| event.author == "user").collect();
        let before = |event: &StoredEvent| Plan::RewindBefore(event.invocation_id.clone());
        if let Some(event) = from_user.iter().find(|event| event.began(call)) {
            return before(event);
        }
        // An edit under a new id, or a turn that has no mark: pass over the words that stay.
        let mut staying = words_that_stay(call);
        for event in from_user.into_iter().filter(|event| !event.is_response()) {
            if staying.is_empty() {
                return before(event);
            }
            for part in event.parts() {
                staying.pop_front_if(|words| *words == part["text"].as_str().unwrap_or_default());
            }
        }
        if staying.is_empty() { Plan::Keep } else { Plan::StartOver }
    }

    /// Where `delta` only repeats what the agent wrote from `invocation` on, it gets what the page had sent with that
    /// invocation, or nothing. Returns the keys that have got another value.
    pub fn take_back(&self, invocation: &str, delta: &mut Map<String, Value>) -> Map<String, Value> {
        let events: Vec<_> = self.active().into_iter().skip_while(|event| event.invocation_id != invocation).collect();
        let mut changed = Map::new();
        delta.retain(|key, value| {
            let by_agent =
                events.iter().rev().filter(|event| event.author != "user").find_map(|event| event.wrote(key));
            if by_agent != Some(&*value) {
                return true;
            }
            let Some(sent) = events.first().filter(|event| event.author == "user").and_then(|event| event.wrote(key))
            else {
                return false;
            };
            value.clone_from(sent);
            changed.insert(key.clone(), sent.clone());
            true
        });
        changed
    }

    pub fn into_last_state_change(mut self) -> Map<String, Value> {
        let change = self.events.pop().and_then(|event| event.actions.get("stateDelta")?.as_object().cloned());
        change.unwrap_or_default()
    }

    /// A rewind deletes nothing. It adds an event that annuls everything from some invocation on.
    fn active(&self) -> Vec<&StoredEvent> {
        let mut active: Vec<&StoredEvent> = Vec::new();
        for event in &self.events {
            match event.actions["rewindBeforeInvocationId"].as_str() {
                Some(annulled) => {
                    let first = active.iter().position(|earlier| earlier.invocation_id == annulled);
                    active.truncate(first.unwrap_or(active.len()));
                }
                None => active.push(event),
            }
        }
        active
    }
}

impl StoredEvent {
    fn parts(&self) -> &[Value] {
        self.content["parts"].as_array().map_or(&[], Vec::as_slice)
    }

    fn wrote(&self, key: &str) -> Option<&Value> {
        self.actions["stateDelta"].get(key)
    }

    fn is_response(&self) -> bool {
        self.parts().iter().all(|part| part.get("functionResponse").is_some())
    }

    /// Whether this event brought an earlier version of the call's input.
    fn began(&self, call: &Call<'_>) -> bool {
        match turn_id(call) {
            Some(turn) => self.custom_metadata[TURN_KEY] == turn,
            None => {
                let mut answered = self.parts().iter().filter_map(|part| part["functionResponse"]["id"].as_str());
                answered.any(|id| call.input.iter().any(|result| result.tool_call_id.as_deref() == Some(id)))
            }
        }
    }
}

/// The text of each part of the user's messages before the input. That of an attachment is empty.
fn words_that_stay(call: &Call<'_>) -> VecDeque<String> {
    let input: HashSet<&str> = call.input.iter().map(|message| message.id.as_str()).collect();
    let stays = |message: &&Message| message.role == Role::User && !input.contains(message.id.as_str());
    let parts = call.history.iter().filter(stays).flat_map(super::request::content_parts);
    parts.map(|part| part["text"].as_str().unwrap_or_default().to_owned()).collect()
}
