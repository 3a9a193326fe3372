//! Notices what of a request goes nowhere. The caller gets a warning, and the operator the key that would change that.

use std::collections::HashSet;

use super::RunContext;
use crate::agui::{Message, Role, State, WarningCode};
use crate::thread::{ClientCopy, HistorySource};

/// `kept` are the thread's messages and those that wait to join it.
pub(super) fn note_ignored_input<'m>(
    context: &RunContext,
    kept: impl Iterator<Item = &'m Message> + Clone,
    superseded: &HashSet<String>,
) {
    let warnings = &context.warnings;
    if context.input.unknown_parts > 0 {
        warnings.add(WarningCode::PartUnknown, None);
    }
    let kept_ids: hashbrown::HashSet<&str> = kept.clone().map(|message| message.id.as_str()).collect();
    let is_unknown = |sent: &&Message| !kept_ids.contains(sent.id.as_str()) && !superseded.contains(&sent.id);
    let mut unknown = context.input.messages.iter().filter(is_unknown).peekable();
    if unknown.peek().is_none() {
        return;
    }

    // Some clients hold a stored message under an id of their own, or under none.
    let kept_texts: HashSet<_> = kept.clone().map(Message::text).collect();
    let kept_calls: HashSet<_> = kept.flat_map(|message| &message.tool_calls).map(|call| &call.id).collect();
    for sent in unknown {
        let id = Some(sent.id.as_str()).filter(|id| !id.is_empty());
        match sent.role {
            Role::System | Role::Developer => {
                warnings.add(WarningCode::InstructionsIgnored, id);
                let setting = "history = \"client\" and allow_system_messages = true";
                context.hint("a page sent a system message, which was ignored", setting);
            }
            Role::Assistant if !sent.text().is_empty() && !kept_texts.contains(&sent.text()) => {
                warnings.add(WarningCode::MessageIgnored, id);
                context.hint("a page sent answers that the thread never had", "history = \"client\"");
            }
            Role::User if !kept_texts.contains(&sent.text()) => warnings.add(WarningCode::MessageIgnored, id),
            // One for a call of the thread's is a copy of its result, or the echo of an approval.
            Role::Tool if !sent.tool_call_id.as_ref().is_some_and(|call| kept_calls.contains(call)) => {
                warnings.add(WarningCode::MessageIgnored, id);
            }
            _ => {}
        }
    }
}

pub(super) fn note_changed_state(context: &RunContext, before: Option<&State>, after: Option<&State>) {
    if let Some(setting) = context.agent.upstream.abilities.state_needs
        && after.is_some_and(|after| before.is_none_or(|before| !before.says_the_same(after)))
    {
        context.warnings.add(WarningCode::StateIgnored, None);
        context.hint("a page changed the state, which the agent was not told", setting);
    }
}

/// A page that edits under new ids looks like a stale tab.
pub(super) fn hint_at_branches(context: &RunContext, copy: &ClientCopy) {
    if context.agent.rules.history == HistorySource::Stored && copy.leaves_out_turns {
        context.hint("a page left out stored turns, which were kept", "history = \"branch\"");
    }
}
