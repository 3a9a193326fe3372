//! What a provider may have objected to.
//!
//! Where several concessions would each do, the search takes the first. So those that lose least come first, unless
//! the refusal points elsewhere. An error's words only ever change the order, name a field, or spare some trials.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::HashSet;

use super::{Concession, Concessions, digest};
use crate::agui::{Message, Reason, Role};
use crate::upstream::kinds::model::conversation::{Conversation, weight};
use crate::upstream::kinds::model::shortening::largest_text;
use crate::upstream::kinds::model::{Api, Model, caller_data, failure, tools};
use crate::upstream::{Call, UpstreamError};

/// Of files, and of messages, only so many of the newest are singled out. Older ones go with a later start.
const MAX_SINGLED_OUT: usize = 100;

/// A text is not cut below this. Where the provider gives no cause, only a far larger one is suspected.
const SHORTEST_CUT: usize = 256;
const SHORTEST_CUT_ON_A_GUESS: usize = 8 << 10;

pub(super) struct Suspects<'a, A> {
    model: &'a Model<A>,
    call: &'a Call<'a>,
    /// What the refused request had conceded already.
    earlier: &'a Concessions,
    /// What it held of the thread.
    sent: &'a [Cow<'a, Message>],
    /// Where in `sent` the current exchange begins. It always stays.
    current: usize,
    /// Where the messages begin that the model has never answered.
    unanswered: usize,
}

impl<'a, A: Api> Suspects<'a, A> {
    pub(super) fn new(
        model: &'a Model<A>,
        call: &'a Call<'a>,
        conversation: &'a Conversation<'a>,
        earlier: &'a Concessions,
    ) -> Self {
        let sent = conversation.messages.as_slice();
        let current = conversation.current_exchange;
        let last_answer = sent.iter().rposition(|message| message.role == Role::Assistant);
        let unanswered = last_answer.map_or(0, |at| at + 1).min(current);
        Self { model, call, earlier, sent, current, unanswered }
    }

    pub(super) fn list(&self, error: &UpstreamError) -> Vec<Concession> {
        let named = self.that_change_the_request(self.named_by(error));
        let forms = self.that_change_the_request(self.forms());
        let new_media = media(&self.sent[self.unanswered..]);
        let old_media = media(&self.sent[..self.unanswered]);
        let unanswered = [contents(&self.sent[self.unanswered..self.current]), self.passed_over()].concat();
        let starts = self.starts();
        let rest = |cuts| [starts.clone(), cuts, self.tools(), self.caller_data()].concat();
        let mut list = match error.reason {
            Reason::ContextTooLong => {
                let (cuts, half) = (self.cuts(SHORTEST_CUT), starts.iter().take(1).cloned().collect());
                without_repeats([
                    self.bulky_unanswered(),
                    self.cuts_of_earlier_texts(),
                    half,
                    named,
                    forms,
                    old_media,
                    rest(cuts),
                    new_media,
                ])
            }
            Reason::ContentFilter => {
                let answered = contents(&self.sent[..self.unanswered]);
                without_repeats([new_media, unanswered, named, forms, old_media, answered, rest(Vec::new())])
            }
            _ => without_repeats([
                named,
                new_media,
                old_media,
                forms,
                unanswered,
                rest(self.cuts(SHORTEST_CUT_ON_A_GUESS)),
            ]),
        };
        list.retain(|suspect| !self.earlier.contains(suspect));
        list
    }

    /// Whether the error says what is wrong, which a passing fault does not.
    pub(super) fn explains(&self, error: &UpstreamError) -> bool {
        let is_filtered = error.reason == Reason::ContentFilter;
        is_filtered || failure::says_too_long(error) || !self.that_change_the_request(self.named_by(error)).is_empty()
    }

    /// Whether little could be lost by conceding `these` on the strength of `error`.
    pub(super) fn is_plain(&self, error: &UpstreamError, these: &[Concession]) -> bool {
        failure::says_too_long(error) || these.iter().all(Concession::loses_nothing)
    }

    /// Half of a thread that the model took one turn ago leaves room for many more turns. Any other cut may have made
    /// the request only just fit, so the next turn starts a step later.
    pub(super) fn room_to_grow(&self, needed: &[Concession]) -> Option<Concession> {
        let starts = self.starts();
        let step = starts.iter().rposition(|start| needed.contains(start))?;
        starts.get(step + 1).filter(|_| step > 0 || self.call.first).cloned()
    }

    fn that_change_the_request(&self, mut forms: Vec<Concession>) -> Vec<Concession> {
        let body_with =
            |more: &[Concession]| self.model.body(self.call, &self.earlier.with(more)).ok().map(|it| it.json);
        let refused = LazyCell::new(|| body_with(&[]));
        forms.retain(|form| body_with(std::slice::from_ref(form)) != *refused);
        forms
    }

    /// Concessions that other providers would refuse or pay for, so each takes an error that names its field.
    fn named_by(&self, error: &UpstreamError) -> Vec<Concession> {
        let fields =
            self.model.settings.optional_fields.iter().map(|&field| (field, Concession::WithoutField(field.into())));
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

    /// Earlier user messages that got no answer of their own.
    fn passed_over(&self) -> Vec<Concession> {
        let pairs =
            self.sent[..self.unanswered].windows(2).rev().filter(|pair| pair.iter().all(|it| begins_exchange(it)));
        pairs.filter_map(|pair| without(&pair[0])).take(MAX_SINGLED_OUT).collect()
    }

    /// Leaving out a small message could make a request just fit, and the next one fail again.
    fn bulky_unanswered(&self) -> Vec<Concession> {
        let total: usize = self.sent.iter().map(|message| weight(message)).sum();
        let unanswered = self.sent[self.unanswered..self.current].iter();
        unanswered.filter(|message| weight(message) >= total / 4).filter_map(|message| without(message)).collect()
    }

    /// Ever later starts. Each at least halves the earlier exchanges, and the last leaves none.
    fn starts(&self) -> Vec<Concession> {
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

    /// Ever lower limits, each half the one before, on whichever texts are largest.
    fn cuts(&self, shortest: usize) -> Vec<Concession> {
        let through = self.call.history.last().map(|message| message.id.clone()).unwrap_or_default();
        let largest = self.sent.iter().map(|message| largest_text(message)).max().unwrap_or(0);
        let data = self.size_of_caller_data();
        let mut cuts = Vec::new();
        let mut limit = largest.max(data) / 2;
        while limit >= shortest {
            cuts.extend((data > limit).then_some(Concession::ShortCallerData(limit)));
            cuts.extend((largest > limit).then(|| Concession::ShortTexts { through: through.clone(), limit }));
            limit /= 2;
        }
        cuts
    }

    /// Only if one text is most of the earlier exchanges, since leaving out small messages would then gain little.
    fn cuts_of_earlier_texts(&self) -> Vec<Concession> {
        let earlier = &self.sent[..self.current];
        let size: usize = earlier.iter().map(|message| weight(message)).sum();
        let largest = earlier.iter().map(|message| largest_text(message)).max().unwrap_or(0);
        let Some(last) = earlier.last().filter(|_| 2 * largest > size) else { return Vec::new() };
        let limits = std::iter::successors(Some(largest / 2), |limit| Some(limit / 2));
        let limits = limits.take_while(|limit| *limit >= SHORTEST_CUT);
        limits.map(|limit| Concession::ShortTexts { through: last.id.clone(), limit }).collect()
    }

    fn size_of_caller_data(&self) -> usize {
        let whole = caller_data(self.call).map_or(0, |data| data.len());
        whole.min(self.earlier.caller_data_limit().unwrap_or(usize::MAX))
    }

    /// From the last, so that a limit on their number costs a page's tools before the operator's.
    fn tools(&self) -> Vec<Concession> {
        tools::offered(self.call, self.earlier).iter().rev().map(|tool| Concession::WithoutTool(digest(tool))).collect()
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
