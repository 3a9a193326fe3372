//! The part of a thread that a model is sent. The stored thread stays whole.

use std::borrow::Cow;

use super::envelope::marks_provider_call;
use super::shortening::shorten_message;
use super::{Concession, Concessions, Settings};
use crate::agui::{Content, Message, Part, Role, Warning, WarningCode};
use crate::attachment;
use crate::upstream::Call;

pub struct Conversation<'a> {
    /// Without the messages that instruct.
    pub messages: Vec<Cow<'a, Message>>,
    /// The position of the last user message.
    pub current_exchange: usize,
    pub left_out: Vec<Warning>,
}

impl<'a> Conversation<'a> {
    pub fn select(settings: &Settings, call: &Call<'a>, concessions: &Concessions) -> Self {
        let mut conversation = Self { messages: Vec::new(), current_exchange: 0, left_out: Vec::new() };
        let start = start_of(settings, call.history, concessions);
        if let Some(newest_left_out) = call.history[..start].last() {
            conversation.warn(WarningCode::HistoryShortened, newest_left_out);
        }
        let without_reasoning = reasoning_ends_at(call.history, concessions);
        let calls_as_text = calls_as_text_end_at(settings, call, concessions);
        let cuts = cuts(call.history, concessions);
        let mut is_in_refused_exchange = false;
        for (at, original) in call.history.iter().enumerate().skip(start) {
            if original.role == Role::User {
                is_in_refused_exchange = concessions.contains(&Concession::WithoutExchange(original.id.clone()));
                if is_in_refused_exchange {
                    conversation.warn(WarningCode::MessageRefused, original);
                }
                conversation.current_exchange = conversation.messages.len();
            }
            if is_in_refused_exchange || original.role.instructs() {
                continue;
            }
            let mut message = Cow::Borrowed(original);
            conversation.remove_refused_content(&mut message, concessions);
            let limit = cuts.iter().filter(|(through, _)| at <= *through).map(|(_, limit)| *limit).min();
            if limit.is_some_and(|limit| message.role != Role::Reasoning && shorten_message(&mut message, limit)) {
                conversation.warn(WarningCode::MessageShortened, original);
            }
            if at < without_reasoning {
                remove_reasoning(&mut message);
            }
            if at < calls_as_text {
                tell_calls_as_text(&mut message);
            }
            conversation.messages.push(message);
        }
        conversation
    }

    fn remove_refused_content(&mut self, message: &mut Cow<'_, Message>, concessions: &Concessions) {
        const STAND_IN: &str = "The tool's result could not be delivered.";
        for concession in concessions.iter() {
            match concession {
                Concession::WithoutResult(id) if *id == message.id => {
                    self.warn(WarningCode::MessageRefused, message);
                    message.to_mut().content = Some(Content::Text(STAND_IN.to_owned()));
                    message.to_mut().error = None;
                }
                Concession::WithoutMedia { message: id, part: at } if *id == message.id => {
                    if let Some(Content::Parts(parts)) = &mut message.to_mut().content
                        && let Some(part) = parts.get_mut(*at)
                        && let Some((_, media)) = part.media()
                    {
                        *part = attachment::as_note(media, "it was refused");
                        self.left_out.push(Warning::of_part(WarningCode::MediaRefused, id, *at));
                    }
                }
                _ => {}
            }
        }
    }

    fn warn(&mut self, code: WarningCode, message: &Message) {
        self.left_out.push(Warning::new(code, Some(&message.id)));
    }
}

/// About how much room a message takes in the model's context, in bytes of text.
pub fn weight(message: &Message) -> usize {
    const MEDIA: usize = 4 << 10;
    if matches!(message.role, Role::Reasoning | Role::Activity) || message.role.instructs() {
        return 0;
    }
    let arguments: usize = message.tool_calls.iter().map(|call| call.function.arguments.len()).sum();
    let attachments = message.media().count() * MEDIA;
    message.text().len() + arguments + attachments
}

fn start_of(settings: &Settings, history: &[Message], concessions: &Concessions) -> usize {
    let conceded = concessions.iter().find_map(|concession| match concession {
        Concession::StartAt(id) => position(history, id),
        _ => None,
    });
    let configured = settings.history_size.map(|size| start_within(history, size));
    conceded.max(configured).unwrap_or(0)
}

/// The start moves in steps of half the size. In between, each request begins like the last, and the provider's
/// prompt cache holds.
fn start_within(history: &[Message], size: usize) -> usize {
    let total: usize = history.iter().map(weight).sum();
    let mut excess = total.saturating_sub(size).next_multiple_of((size / 2).max(1));
    let mut start = 0;
    for (at, message) in history.iter().enumerate() {
        if message.role == Role::User && total > size {
            start = at;
            if excess == 0 {
                break;
            }
        }
        excess = excess.saturating_sub(weight(message));
    }
    start
}

/// The position of the last message that each limit on texts applies to, and the limit.
fn cuts(history: &[Message], concessions: &Concessions) -> Vec<(usize, usize)> {
    let cut = |concession: &Concession| match concession {
        Concession::ShortTexts { through, limit } => Some((position(history, through)?, *limit)),
        _ => None,
    };
    concessions.iter().filter_map(cut).collect()
}

fn reasoning_ends_at(history: &[Message], concessions: &Concessions) -> usize {
    let end = |concession: &Concession| match concession {
        Concession::NoEarlierReasoning => history.iter().rposition(|message| message.role == Role::User),
        Concession::NoReasoningThrough(id) => position(history, id).map(|at| at + 1),
        _ => None,
    };
    concessions.iter().filter_map(end).max().unwrap_or(0)
}

fn calls_as_text_end_at(settings: &Settings, call: &Call<'_>, concessions: &Concessions) -> usize {
    let has_no_tools = || settings.provider_tools.is_empty() && super::tools::offered(call, concessions).is_empty();
    let end = |concession: &Concession| match concession {
        // Taking the last tool away must not raise a new objection.
        Concession::ToollessCallsAsText | Concession::WithoutTool(_) | Concession::MaxTools(_) if has_no_tools() => {
            Some(call.history.len())
        }
        Concession::CallsAsTextThrough(id) => position(call.history, id).map(|at| at + 1),
        _ => None,
    };
    concessions.iter().filter_map(end).max().unwrap_or(0)
}

fn position(history: &[Message], id: &str) -> Option<usize> {
    history.iter().position(|message| message.id == id)
}

fn remove_reasoning(message: &mut Cow<'_, Message>) {
    if message.role == Role::Reasoning {
        *message = Cow::Owned(Message::new(&message.id, Role::Reasoning, None));
    } else if message.encrypted_value.is_some() || message.tool_calls.iter().any(|call| call.encrypted_value.is_some())
    {
        let message = message.to_mut();
        message.encrypted_value = None;
        message.tool_calls.retain(|call| !marks_provider_call(&call.encrypted_value));
        message.tool_calls.iter_mut().for_each(|call| call.encrypted_value = None);
    }
}

/// The model still learns what was called and what came of it, in a form that needs no tool and no signature.
fn tell_calls_as_text(message: &mut Cow<'_, Message>) {
    if message.role == Role::Tool {
        let heading = match &message.error {
            Some(error) => format!("(The tool failed: {error})"),
            None => "(The tool's result:)".to_owned(),
        };
        let message = message.to_mut();
        message.role = Role::User;
        message.content = Some(match message.content.take() {
            // At the end, so that the other parts keep their places.
            Some(Content::Parts(parts)) => {
                Content::Parts([parts, vec![text_part("(A tool's result.)".into())]].concat())
            }
            other => Content::Text(format!("{heading}\n{}", other.as_ref().map(Content::text).unwrap_or_default())),
        });
    } else if !message.tool_calls.is_empty() {
        let mut text = message.text().into_owned();
        for call in std::mem::take(&mut message.to_mut().tool_calls) {
            text += &format!("\n(I called the tool {} with {})", call.function.name, call.function.arguments);
        }
        message.to_mut().content = Some(Content::Text(text.trim_start().to_owned()));
    }
}

fn text_part(text: String) -> Part {
    Part::Text { text, extra: Default::default() }
}
