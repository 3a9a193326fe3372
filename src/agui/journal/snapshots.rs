//! Fits message snapshots to what clients can take.

use std::borrow::Cow;

use crate::agui::{Content, Message, Role, Source, json};

/// As much of `messages` as is at most `limit` bytes as JSON, or `None` if they are already.
/// Inline media goes first and then whole messages, oldest first. The store keeps it all.
pub(super) fn shrink<'m>(messages: &[&'m Message], limit: usize) -> Option<Vec<Cow<'m, Message>>> {
    let size = |message: &Message| json::size(message) + 1;
    let mut total = messages.iter().map(|message| size(message)).sum::<usize>();
    if total <= limit {
        return None;
    }
    let is_inline = |source: &Source| matches!(source, Source::Data { .. });
    let mut fewer: Vec<_> = messages.iter().map(|&message| Cow::Borrowed(message)).collect();
    for message in &mut fewer {
        if total > limit && message.media().any(|(_, media)| is_inline(&media.source)) {
            total -= size(message);
            retain_media(message.to_mut(), |source| !is_inline(source));
            total += size(message);
        }
    }
    fewer.retain(|message| {
        let fits = total <= limit;
        total -= if fits { 0 } else { size(message) };
        fits
    });
    Some(fewer)
}

pub(super) fn needs_downgrade(message: &Message) -> bool {
    message.subagent_run_id.is_some()
        || (message.role == Role::Tool && matches!(message.content, Some(Content::Parts(_))))
        || message.media().any(|(_, media)| matches!(media.source, Source::File { .. }))
}

/// Clients before 1.0 know no subagents, no tool results made of parts, and no `file` sources.
pub(super) fn downgrade(message: &Message) -> Message {
    let mut old = Message { subagent_run_id: None, ..message.clone() };
    if message.role == Role::Tool {
        old.content = Some(Content::Text(message.text().into_owned()));
    }
    retain_media(&mut old, |source| !matches!(source, Source::File { .. }));
    old
}

fn retain_media(message: &mut Message, keep: impl Fn(&Source) -> bool) {
    if let Some(Content::Parts(parts)) = &mut message.content {
        parts.retain(|part| part.media().is_none_or(|(_, media)| keep(&media.source)));
    }
}
