//! What a provider may have objected to.
//!
//! Where several concessions would each do, the search takes the first. So those that lose least come first, unless
//! the refusal points elsewhere. An error's words only ever change the order, or name a field.

use std::borrow::Cow;
use std::collections::HashSet;

use super::{Concession, digest};
use crate::agui::{Message, Reason, Role};
use crate::upstream::kinds::model::conversation::{Conversation, weight};
use crate::upstream::kinds::model::{Settings, caller_data, failure};
use crate::upstream::{Call, UpstreamError};

/// Of files, and of messages, only so many of the newest are singled out. Older ones go with a later start.
const MAX_SINGLED_OUT: usize = 100;

pub(super) struct Suspects<'a> {
    call: &'a Call<'a>,
    settings: &'a Settings,
    /// What the refused request held of the thread.
    sent: &'a [Cow<'a, Message>],
    /// Where in `sent` the current exchange begins. It always stays.
    current: usize,
    /// Where the messages begin that the model has never answered.
    unanswered: usize,
}

impl<'a> Suspects<'a> {
    pub(super) fn new(call: &'a Call<'a>, settings: &'a Settings, conversation: &'a Conversation<'a>) -> Self {
        let sent = conversation.messages.as_slice();
        let current = conversation.current_exchange;
        let last_answer = sent.iter().rposition(|message| message.role == Role::Assistant);
        let unanswered = last_answer.map_or(0, |at| at + 1).min(current);
        Self { call, settings, sent, current, unanswered }
    }

    /// `changes_request` tells whether a concession of form would make any difference.
    pub(super) fn list(&self, error: &UpstreamError, changes_request: impl Fn(&Concession) -> bool) -> Vec<Concession> {
        let effective = |forms: Vec<Concession>| forms.into_iter().filter(&changes_request).collect::<Vec<_>>();
        let named = effective(self.named_by(error));
        let new_media = media(&self.sent[self.unanswered..]);
        let old_media = media(&self.sent[..self.unanswered]);
        let unanswered = contents(&self.sent[self.unanswered..self.current]);
        // A server that fails once has more likely had a fault than an objection.
        if !failure::is_certain_refusal(error) && error.status.is_some() && unanswered.is_empty() {
            return without_repeats([named, new_media, old_media]);
        }

        let forms = effective(self.forms());
        let starts = self.starts();
        let rest = [starts.clone(), self.tools(), self.caller_data()].concat();
        match error.reason {
            Reason::ContextTooLong => {
                let half = starts.into_iter().take(1).collect();
                without_repeats([self.bulky_unanswered(), half, named, forms, old_media, rest, new_media])
            }
            Reason::ContentFilter => {
                let answered = contents(&self.sent[..self.unanswered]);
                without_repeats([new_media, unanswered, named, forms, old_media, answered, rest])
            }
            _ => without_repeats([named, new_media, old_media, forms, unanswered, rest]),
        }
    }

    /// Concessions that other providers would refuse or pay for, so each takes an error that names its field.
    fn named_by(&self, error: &UpstreamError) -> Vec<Concession> {
        let fields = self.settings.optional_fields.iter().map(|&field| (field, Concession::WithoutField(field.into())));
        let others = [
            ("max_completion_tokens", Concession::CompletionTokens),
            ("reasoning_content", Concession::ReasoningOnEveryMessage),
            ("system", Concession::NoSystemRole),
            ("developer", Concession::NoSystemRole),
        ];
        let named = fields.chain(others).filter(|(name, _)| failure::mentions(&error.detail, &[name]));
        named.map(|(_, concession)| concession).collect()
    }

    fn forms(&self) -> Vec<Concession> {
        let newest = self.call.history.last().map(|message| message.id.clone()).unwrap_or_default();
        vec![
            Concession::FreeToolChoice,
            Concession::AlternateRoles,
            // It asks for encrypted reasoning, which a model without reasoning refuses.
            Concession::WithoutField("include".to_owned()),
            Concession::ShortCallIds,
            Concession::NoEarlierReasoning,
            Concession::NoReasoningThrough(newest.clone()),
            Concession::SimpleSchemas,
            Concession::ToollessCallsAsText,
            Concession::CallsAsTextThrough(newest),
        ]
    }

    /// Leaving out a small message could make a request just fit, and the next one fail again.
    fn bulky_unanswered(&self) -> Vec<Concession> {
        let total: usize = self.sent.iter().map(|message| weight(message)).sum();
        let unanswered = self.sent[self.unanswered..self.current].iter();
        unanswered.filter(|message| weight(message) >= total / 4).filter_map(|message| without(message)).collect()
    }

    /// Ever later starts. Each at least halves the earlier exchanges, and the last leaves none.
    pub(super) fn starts(&self) -> Vec<Concession> {
        let earlier = &self.sent[..self.current];
        let mut left: usize = earlier.iter().map(|message| weight(message)).sum();
        let mut allowed = left / 2;
        let mut starts = Vec::new();
        for (at, message) in self.sent.iter().enumerate().take(self.current + 1) {
            if at > 0 && left <= allowed && begins_exchange(message) {
                starts.push(Concession::StartAt(message.id.clone()));
                allowed = left / 2;
            }
            left = left.saturating_sub(weight(message));
        }
        starts
    }

    /// From the last, so that a limit on their number costs a page's tools before the operator's.
    fn tools(&self) -> Vec<Concession> {
        self.call.tools.iter().rev().map(|tool| Concession::WithoutTool(digest(tool))).collect()
    }

    fn caller_data(&self) -> Vec<Concession> {
        caller_data(self.call).iter().map(|data| Concession::WithoutCallerData(digest(data))).collect()
    }
}

/// A result that is told as text has the user's role too.
fn begins_exchange(message: &Message) -> bool {
    message.role == Role::User && message.tool_call_id.is_none()
}

/// Newest first.
fn media(messages: &[Cow<'_, Message>]) -> Vec<Concession> {
    let mut suspects = Vec::new();
    for message in messages.iter().rev() {
        let parts = message.parts().iter().enumerate().filter(|(_, part)| part.media().is_some());
        suspects.extend(parts.map(|(part, _)| Concession::WithoutMedia { message: message.id.clone(), part }));
    }
    suspects.truncate(MAX_SINGLED_OUT);
    suspects
}

/// Results come before whole exchanges, which would take them along.
fn contents(messages: &[Cow<'_, Message>]) -> Vec<Concession> {
    let mut suspects: Vec<_> = messages.iter().filter_map(|message| without(message)).collect();
    suspects.drain(..suspects.len().saturating_sub(MAX_SINGLED_OUT));
    suspects.sort_by_key(|suspect| matches!(suspect, Concession::WithoutExchange(_)));
    suspects
}

fn without(message: &Message) -> Option<Concession> {
    match message.role {
        _ if message.tool_call_id.is_some() => Some(Concession::WithoutResult(message.id.clone())),
        Role::User => Some(Concession::WithoutExchange(message.id.clone())),
        _ => None,
    }
}

fn without_repeats<const N: usize>(groups: [Vec<Concession>; N]) -> Vec<Concession> {
    let mut seen = HashSet::new();
    groups.into_iter().flatten().filter(|suspect| seen.insert(suspect.clone())).collect()
}
