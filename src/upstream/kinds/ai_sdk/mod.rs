//! A route of the Vercel AI SDK, which the gateway calls as `useChat` would.

mod approval;
mod decoder;
mod history;
mod notes;
mod parts;
#[cfg(test)]
mod tests;
mod tools;

use async_trait::async_trait;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use self::decoder::StreamDecoder;
use self::tools::Tools;
use super::Kind;
use super::http::probe::probe;
use super::http::scope::{OF_INPUT, Used};
use super::http::template::fill;
use super::http::turns::MessageForms;
use crate::agui::approval::Terms;
use crate::agui::{Interrupt, MediaKind, Role, Tool};
use crate::toml_reader::Section;
use crate::upstream::{Abilities, Adapter, Call, Exchange, Framing, InputRequest, Link, UpstreamError};

pub const KIND: Kind = Kind { name: "ai-sdk", remote: true, pasted_paths: &[], build };

fn build(section: &mut Section<'_>) -> Box<dyn Adapter> {
    let members = Value::Object(section.get("request").unwrap_or_default());
    let mut used = Used::default();
    used.add(&members, OF_INPUT, &[], section, "request");
    Box::new(AiSdk { members, used, last_message_only: section.get("last_message_only").unwrap_or(false) })
}

struct AiSdk {
    /// A template for further members of the body.
    members: Value,
    used: Used,
    last_message_only: bool,
}

#[async_trait]
impl Adapter for AiSdk {
    fn abilities(&self) -> Abilities {
        Abilities {
            client_tools: true,
            parses_state: self.used.any(&["state"]),
            state_needs: self.used.state_needs(),
            rewind: true,
            interrupts: true,
            reasoning: true,
            side_effects: true,
            media: MediaKind::ALL,
            // They become members of the body, where routes look for such things as `system` and `userId`.
            forwarded_props: Some(&[]),
            ..Abilities::NONE
        }
    }

    fn approval_terms(&self, interrupt: &Interrupt) -> Option<Terms> {
        Some(approval::terms(interrupt))
    }

    async fn prepare<'a>(&'a self, link: &Link, call: &'a Call<'a>) -> Result<InputRequest<'a>, UpstreamError> {
        let mut body = call.forwarded_props.and_then(Value::as_object).cloned().unwrap_or_default();
        for own in ["id", "messages", "message", "trigger", "messageId", "tools"] {
            body.shift_remove(own);
        }
        if !call.tools.is_empty() {
            body.insert("tools".to_owned(), described(call.tools));
        }
        let mut messages = history::ui_messages(call.history, call.resume);
        let question = newest_question(call);
        body.insert("id".to_owned(), call.thread.into());
        body.extend(trigger(call, question.as_ref(), messages.last()));
        if self.last_message_only {
            body.insert("message".to_owned(), messages.pop().into());
        } else {
            body.insert("messages".to_owned(), messages.into());
        }
        if let Some(Value::Object(members)) =
            fill(&self.members, &self.used.scope_of_input(link, call, &MessageForms::default()))
        {
            body.extend(members);
        }

        let request = link.post(&[], &body);
        let decoder = StreamDecoder::new(Tools::resuming(call.resume, call.history), question);
        Ok(InputRequest::new(move |link| async move {
            let response = link.send(request).await?;
            let framing = Framing::of(&response);
            Ok(Exchange::new(response, framing, decoder))
        }))
    }

    async fn probe(&self, link: &Link) -> Result<String, String> {
        probe(link, link.url(&[]), true).await
    }
}

/// The page's tools as assistant-ui sends them, for routes that take tools from the body.
fn described(tools: &[Tool]) -> Value {
    let entry =
        |tool: &Tool| (tool.name.clone(), json!({"description": tool.description, "parameters": tool.parameters}));
    Value::Object(tools.iter().map(entry).collect())
}

/// Stands for the last user message. It is kept with the thread, to tell a regenerate from an edit.
fn newest_question(call: &Call<'_>) -> Option<Value> {
    let message = call.history.iter().rfind(|message| message.role == Role::User)?;
    Some(json!({"id": message.id, "digest": hex::encode(&Sha256::digest(message.text().as_bytes())[..16])}))
}

/// `trigger` and `messageId`, by which a route that stores the chat knows where to cut it.
fn trigger(call: &Call<'_>, question: Option<&Value>, last: Option<&Value>) -> Map<String, Value> {
    let goes_on = last.is_some_and(|message| message["role"] == "assistant");
    let goes_back = !call.first && (call.rewound || (call.input.is_empty() && !call.retried.is_empty()));
    if goes_back && !goes_on && question == call.memo {
        return Map::from_iter([("trigger".to_owned(), "regenerate-message".into())]);
    }
    let id = last.filter(|_| goes_on || goes_back).map(|message| ("messageId".to_owned(), message["id"].clone()));
    [("trigger".to_owned(), "submit-message".into())].into_iter().chain(id).collect()
}

#[cfg(fuzzing)]
pub fn fuzzed() -> StreamDecoder {
    StreamDecoder::default()
}
