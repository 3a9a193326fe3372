//! Media on its way upstream. Uploads become inline data, a file that the upstream cannot take becomes its text, and
//! one that has no text becomes a note that says so.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use super::RunContext;
use super::stops::Abort;
use crate::agui::{Content, InvalidInput, Media, MediaKind, Message, Part, Source, Warning, WarningCode};
use crate::attachment::{self, Reader, Unreadable, upload_id};
use crate::auth::Caller;
use crate::policy::guard::Direction;
use crate::policy::public_url::is_public_https;
use crate::refusal::Refusal;
use crate::store::{ReadError, Store};
use crate::thread::{RunPlan, StateMachine};

fn upload_ids<'m>(messages: impl Iterator<Item = &'m Message>) -> impl Iterator<Item = &'m str> {
    messages.flat_map(Message::media).filter_map(|(_, media)| upload_id(media))
}

/// A few bytes can name a large file many times over, so uploads and the text of documents share what the
/// thread's inline media leaves of its size.
fn budget<'m>(context: &RunContext, history: impl Iterator<Item = &'m Message>) -> usize {
    let inline: usize = history.flat_map(Message::media).map(|(_, media)| media.source.value().len()).sum();
    context.config.limits.thread_size.saturating_sub(inline).max(1)
}

/// At most how many bytes of uploads [`prepare`] puts into `history`.
pub(super) async fn inlined_size<'m>(
    context: &RunContext,
    history: impl Iterator<Item = &'m Message> + Clone,
) -> Result<usize, ReadError> {
    let named: Vec<&str> = upload_ids(history.clone()).collect();
    if named.is_empty() {
        return Ok(0);
    }
    let ids = BTreeSet::from_iter(&named).into_iter().map(|&id| id.to_owned()).collect();
    let sizes = context.store().in_turn(context.engine.store.file_sizes(ids, &context.principal.caller.owner)).await?;
    let all: usize = named.iter().filter_map(|&id| sizes.get(id)).sum();
    Ok(all.min(budget(context, history) + sizes.into_values().max().unwrap_or(0)))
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

/// Copies `history` only if it has media. Each part keeps its place, and the newest files come first.
pub(super) async fn prepare(
    context: &RunContext,
    machine: &StateMachine,
    history: &mut Arc<Vec<Message>>,
) -> Result<(), Abort> {
    if !history.iter().any(|message| message.media().next().is_some()) {
        return Ok(());
    }
    let mut files = Files { context, reader: Reader::new(&context.memory), budget: budget(context, history.iter()) };
    let input: HashSet<&String> = machine.input().iter().collect();
    // A model's adapter finds out by trials what it refuses.
    let is_model = context.agent.upstream.adapter.model().is_some();
    let mut skipped = BTreeMap::<_, usize>::new();
    for message in Arc::make_mut(history).iter_mut().rev() {
        let Some(Content::Parts(parts)) = &mut message.content else { continue };
        let was_refused = !is_model && machine.refused_media().contains(&message.id);
        for (at, part) in parts.iter_mut().enumerate() {
            let Some((kind, media)) = part.media_mut() else { continue };
            let form =
                if was_refused { Form::Note(Omission::Refused) } else { Box::pin(files.form_of(kind, media)).await? };
            *part = match form {
                Form::Media(kind) => Part::new_media(kind, media.take()),
                Form::Text(text) => attachment::as_text(media, &text),
                Form::Note(omission) => {
                    let (code, for_model, for_log) = omission.told();
                    context.warnings.push(Warning::of_part(code, &message.id, at));
                    if input.contains(&message.id) {
                        *skipped.entry(for_log).or_default() += 1;
                    }
                    attachment::as_note(media, for_model)
                }
            };
        }
    }
    for (why, count) in skipped {
        tracing::warn!(request_id = context.request_id, count, "skipped a content part: {why}");
    }
    Ok(())
}

/// How a file goes upstream.
enum Form {
    Media(MediaKind),
    Text(String),
    Note(Omission),
}

enum Omission {
    Unreadable(Unreadable),
    /// With the operator's rule.
    NotAllowed(&'static str),
    Refused,
    Missing,
    OverBudget,
}

impl Omission {
    /// The warning, and the reasons that the model and the log get.
    fn told(self) -> (WarningCode, &'static str, &'static str) {
        match self {
            Self::Unreadable(fault @ (Unreadable::TooLarge | Unreadable::TooMany | Unreadable::Unfinished)) => {
                (WarningCode::MediaTooLarge, fault.why(), fault.why())
            }
            Self::Unreadable(fault) => (WarningCode::MediaUnsupported, fault.why(), fault.why()),
            Self::NotAllowed(rule) => (WarningCode::MediaNotAllowed, "its source is not allowed", rule),
            Self::Refused => (WarningCode::MediaRefused, "it was refused", "the upstream refused it before"),
            Self::Missing => (WarningCode::MediaMissing, "it has been deleted", "the upload is gone"),
            Self::OverBudget => (
                WarningCode::MediaTooLarge,
                Unreadable::TooMany.why(),
                "the thread's files are over limits.thread_size",
            ),
        }
    }
}

struct Files<'a> {
    context: &'a RunContext,
    reader: Reader<'a>,
    budget: usize,
}

impl Files<'_> {
    /// Puts the bytes of an upload into `media`.
    async fn form_of(&mut self, kind: MediaKind, media: &mut Media) -> Result<Form, Abort> {
        let RunContext { agent, engine, principal, checks, .. } = self.context;
        let has_budget = self.budget > 0;
        if let Some(id) = upload_id(media) {
            if !has_budget {
                return Ok(Form::Note(Omission::OverBudget));
            }
            let Some(file) = engine.store.file(id, &principal.caller.owner).await? else {
                return Ok(Form::Note(Omission::Missing));
            };
            *media = attachment::inlined(media, file);
            self.budget = self.budget.saturating_sub(media.source.value().len().max(1));
        }
        if !matches!(media.source, Source::Data { .. }) {
            return Ok(objection(self.context, kind, media).map_or(Form::Media(kind), Form::Note));
        }

        let is_model = agent.upstream.adapter.model().is_some();
        let kind = if is_model { attachment::native_type(media).map(MediaKind::of_mime_type) } else { Some(kind) };
        let taken_as = kind.filter(|kind| agent.media.contains(kind));
        let is_document = attachment::is_document(media);
        // The upstream may get further with such a file than the guards did.
        let must_be_readable = is_document && checks.as_ref().is_some_and(|checks| checks.cover(Direction::Input));
        if let Some(kind) = taken_as.filter(|_| !must_be_readable) {
            return Ok(Form::Media(kind));
        }
        if is_document && !has_budget {
            return Ok(Form::Note(Omission::OverBudget));
        }
        Ok(match (self.reader.text(media).await?, taken_as) {
            (Ok(_) | Err(Unreadable::Format | Unreadable::NoText), Some(kind)) => Form::Media(kind),
            (Ok(text), None) => {
                self.budget = self.budget.saturating_sub(text.len().saturating_sub(media.source.value().len()));
                Form::Text(text)
            }
            (Err(fault), _) => Form::Note(Omission::Unreadable(fault)),
        })
    }
}

/// To media that the upstream would fetch for itself.
fn objection(context: &RunContext, kind: MediaKind, media: &Media) -> Option<Omission> {
    let agent = &context.agent;
    Some(match &media.source {
        _ if !agent.media.contains(&kind) => Omission::Unreadable(Unreadable::Format),
        Source::Url { .. } if !agent.allow_url_parts => Omission::NotAllowed("allow_url_parts is off"),
        Source::Url { value, .. } if !is_public_https(value) => {
            Omission::NotAllowed("only public https URLs are passed on")
        }
        Source::File { .. } if !agent.allow_provider_files => Omission::NotAllowed("allow_provider_files is off"),
        _ => return None,
    })
}
