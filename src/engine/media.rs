//! Media on its way upstream: uploads become inline data, and what the upstream may not or cannot take is left out.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::mem::take;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::RunContext;
use crate::agui::{Content, InvalidInput, Media, MediaKind, Message, Part, Source, WarningCode};
use crate::auth::Caller;
use crate::refusal::Refusal;
use crate::store::{self, ReadError, Store};
use crate::thread::{RunPlan, StateMachine};

/// Tells our file ids from a provider's.
pub const UPLOAD_PREFIX: &str = "upload_";

fn upload_id(media: &Media) -> Option<&str> {
    matches!(&media.source, Source::File { value, .. } if value.starts_with(UPLOAD_PREFIX))
        .then(|| media.source.value())
}

fn upload_ids<'m>(messages: impl Iterator<Item = &'m Message>) -> impl Iterator<Item = &'m str> {
    messages.flat_map(Message::media).filter_map(|(_, media)| upload_id(media))
}

/// At most how many bytes of uploads [`prepare`] puts into `history`.
pub(super) async fn inlined_size<'m>(
    context: &RunContext,
    history: impl Iterator<Item = &'m Message>,
) -> Result<usize, ReadError> {
    let named: Vec<&str> = upload_ids(history).collect();
    if named.is_empty() {
        return Ok(0);
    }
    let ids = BTreeSet::from_iter(&named).into_iter().map(|&id| id.to_owned()).collect();
    let sizes = context.store().in_turn(context.engine.store.file_sizes(ids, &context.caller.owner)).await?;
    let all: usize = named.iter().filter_map(|&id| sizes.get(id)).sum();
    Ok(all.min(context.config.limits.thread_size + sizes.into_values().max().unwrap_or(0)))
}

/// The uploads that a run adds to its thread. One in the new input that is not the caller's refuses the request,
/// in the same words whether it is missing or another's.
pub(super) async fn uploads_named(
    store: &dyn Store,
    caller: &Caller,
    sent: &[Message],
    plan: &RunPlan,
) -> Result<Vec<String>, Refusal> {
    let mut named = BTreeSet::new();
    let waiting = plan.machine.waiting();
    let input: HashSet<&String> =
        plan.machine.input().iter().chain(waiting.iter().map(|message| &message.id)).collect();
    let ids: BTreeSet<_> = upload_ids(plan.append.iter().chain(waiting)).collect();
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let owned = store.file_sizes(ids.into_iter().map(str::to_owned).collect(), &caller.owner).await?;
    for message in plan.append.iter().chain(waiting) {
        for (at, part) in message.parts().iter().enumerate() {
            let Some(id) = part.media().and_then(|(_, media)| upload_id(media)) else { continue };
            if owned.contains_key(id) {
                named.insert(id);
            } else if input.contains(&message.id)
                && let Some(position) = sent.iter().position(|m| m.id == message.id)
            {
                let field = format!("messages[{position}].content[{at}].source.value");
                return Err(InvalidInput::new(field, "is not the id of a file that you uploaded").into());
            }
        }
    }
    Ok(named.into_iter().map(str::to_owned).collect())
}

/// Copies `history` only if it has media.
pub(super) async fn prepare(
    context: &RunContext,
    machine: &StateMachine,
    history: &mut Arc<Vec<Message>>,
) -> store::Result<()> {
    if !history.iter().any(|message| message.media().next().is_some()) {
        return Ok(());
    }
    // A few bytes can name a large file many times over, so uploads share a budget, newest first.
    let mut budget = context.config.limits.thread_size;
    let input: HashSet<&String> = machine.input().iter().collect();
    let mut skipped = BTreeMap::<_, usize>::new();
    for message in Arc::make_mut(history).iter_mut().rev() {
        let Some(Content::Parts(parts)) = &mut message.content else { continue };
        for part in take(parts) {
            let Some((kind, media)) = part.media() else {
                parts.push(part);
                continue;
            };
            let verdict = match (objection(context, kind, media), upload_id(media)) {
                _ if machine.refused_media().contains(&message.id) => {
                    Err((WarningCode::MediaRefused, "the upstream refused it before"))
                }
                (Some(objection), _) => Err(objection),
                (None, Some(_)) if budget == 0 => {
                    Err((WarningCode::MediaTooLarge, "the thread's files are over limits.thread_size"))
                }
                (None, Some(id)) => match context.engine.store.file(id, &context.caller.owner).await? {
                    Some(file) => {
                        budget = budget.saturating_sub(file.body.len().max(1));
                        Ok(Part::new_media(kind, inlined(media, file)))
                    }
                    None => Err((WarningCode::MediaMissing, "the upload is gone")),
                },
                (None, None) => Ok(part),
            };
            match verdict {
                Ok(part) => parts.push(part),
                Err((code, why)) => {
                    context.warnings.add(code, Some(&message.id));
                    if input.contains(&message.id) {
                        *skipped.entry(why).or_default() += 1;
                    }
                }
            }
        }
    }
    for (why, count) in skipped {
        tracing::warn!(request_id = context.request_id, count, "skipped a content part: {why}");
    }
    Ok(())
}

fn objection(context: &RunContext, kind: MediaKind, media: &Media) -> Option<(WarningCode, &'static str)> {
    let agent = &context.agent;
    let is_https = |url: &str| url::Url::parse(url).is_ok_and(|url| url.scheme() == "https");
    match &media.source {
        _ if !agent.media.contains(&kind) => {
            Some((WarningCode::MediaUnsupported, "the agent does not take this kind of media"))
        }
        Source::Url { .. } if !agent.allow_url_parts => Some((WarningCode::MediaNotAllowed, "allow_url_parts is off")),
        Source::Url { value, .. } if !is_https(value) => {
            Some((WarningCode::MediaNotAllowed, "only https URLs are passed on"))
        }
        Source::File { .. } if upload_id(media).is_none() && !agent.allow_provider_files => {
            Some((WarningCode::MediaNotAllowed, "allow_provider_files is off"))
        }
        _ => None,
    }
}

fn inlined(named: &Media, file: store::File) -> Media {
    let mime_type = named.source.mime_type().map_or(file.mime_type, str::to_owned);
    let mut media =
        Media { source: Source::Data { value: STANDARD.encode(file.body), mime_type }, extra: named.extra.clone() };
    if let Some(name) = &file.name {
        media.set_filename(name);
    }
    media
}
