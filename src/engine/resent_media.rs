//! Large inline media in a request. What the thread has already is stored once, and new media that would fill the
//! thread is stored beside it, as uploads.

use std::collections::{HashMap, HashSet};

use super::RunContext;
use crate::agui::{Media, Message, Role, Source, Warning, WarningCode};
use crate::attachment::repeats::{LARGE, digest, shed_digest};
use crate::attachment::{self, UPLOAD_PREFIX, upload_id};
use crate::clock;
use crate::refusal::{Cause, Refusal};
use crate::store::{Conversation, File, Put};

/// An upload that was inline media has this in its id, between its digest and a random part.
const AFTER_DIGEST: char = '_';

pub(super) fn has_any(messages: &[Message]) -> bool {
    media_of(messages.iter()).any(|media| large(media).is_some() || shed_digest(media.source.value()).is_some())
}

fn media_of<'m>(messages: impl Iterator<Item = &'m Message>) -> impl Iterator<Item = &'m Media> {
    messages.flat_map(Message::media).map(|(_, media)| media)
}

fn stored_media(stored: &Conversation) -> impl Iterator<Item = &Media> {
    media_of(stored.messages.iter().chain(stored.thread.machine.waiting()))
}

/// Its base64.
fn large(media: &Media) -> Option<&str> {
    matches!(&media.source, Source::Data { value, .. } if value.len() >= LARGE).then(|| media.source.value())
}

/// Gives the request's media the form that it has in the thread, so that a message which is sent again is no edit.
pub(super) fn restore(context: &mut RunContext, stored: &Conversation) -> Result<(), Refusal> {
    let is_any_shed = media_of(context.input.messages.iter()).any(|media| shed_digest(media.source.value()).is_some());
    let digest_of = |media: &Media| match upload_id(media) {
        Some(id) => Some(id.strip_prefix(UPLOAD_PREFIX)?.split_once(AFTER_DIGEST)?.0.to_owned()),
        None => large(media).filter(|_| is_any_shed).map(|base64| digest(base64.as_bytes())),
    };
    let known: HashMap<_, _> =
        stored_media(stored).filter_map(|media| Some((digest_of(media)?, &media.source))).collect();
    if known.is_empty() && !is_any_shed {
        return Ok(());
    }
    let last_question = context.input.messages.iter().rposition(|message| message.role == Role::User).unwrap_or(0);
    // A digest is short, and could name one picture many times over.
    let mut room = context.config.limits.thread_size;
    let too_large = || Cause::TooLarge.because(format!("the body is over {} bytes", context.config.limits.body_size));
    for (at, message) in context.input.messages.iter_mut().enumerate() {
        let id = message.id.clone();
        for (place, part) in message.parts_mut().iter_mut().enumerate() {
            let Some((_, media)) = part.media_mut() else { continue };
            let shed = shed_digest(media.source.value()).map(str::to_owned);
            let Some(digest) = shed.clone().or_else(|| large(media).map(|base64| digest(base64.as_bytes()))) else {
                continue;
            };
            match known.get(&digest) {
                Some(&source) => {
                    room = room.checked_sub(source.value().len()).ok_or_else(too_large)?;
                    media.source = source.clone();
                }
                None if shed.is_none() => {}
                None if at >= last_question => return Err(too_large()),
                // A page keeps a message that was refused, and sends it again with the next.
                None => {
                    context.warnings.push(Warning::of_part(WarningCode::MediaTooLarge, &id, place));
                    *part = attachment::as_note(media, "the request was too large");
                }
            }
        }
    }
    Ok(())
}

/// Inline media may take half of a thread. What the caller's storage has no room for stays inline.
pub(super) async fn store_excess(context: &mut RunContext, stored: &Conversation) -> Result<(), Refusal> {
    let RunContext { engine, config, principal, input, asked_at, .. } = context;
    let held: usize = stored_media(stored).filter_map(large).map(str::len).sum();
    let mut room = (config.limits.thread_size / 2).saturating_sub(held);
    let ids: HashSet<&String> = stored.messages.iter().map(|message| &message.id).chain(&stored.superseded).collect();
    let new = input.messages.iter_mut().filter(|message| !ids.contains(&message.id));
    for (_, media) in new.flat_map(Message::parts_mut).filter_map(|part| part.media_mut()) {
        let is_new = |base64: &&str| !stored_media(stored).any(|own| own.source.value() == *base64);
        let Some(base64) = large(media).filter(is_new) else { continue };
        if let Some(left) = room.checked_sub(base64.len()) {
            room = left;
            continue;
        }
        let Some(body) = attachment::bytes_of(base64).filter(|body| body.len() <= config.limits.file_size) else {
            continue;
        };
        let id = format!("{UPLOAD_PREFIX}{}{AFTER_DIGEST}{}", digest(base64.as_bytes()), uuid::Uuid::new_v4().simple());
        let mime_type = media.source.mime_type().unwrap_or_default().to_owned();
        let file = File {
            id: id.clone(),
            owner: principal.caller.owner.clone(),
            name: media.filename().map(File::short),
            mime_type: File::short(&mime_type),
            created_at: clock::now(),
            body: body.into(),
        };
        if engine.store.put_file(file, principal.file_quota(config.limits.file_storage), *asked_at).await?
            == Put::Stored
        {
            media.source = Source::File { value: id, provider: None, mime_type: Some(mime_type) };
        }
    }
    Ok(())
}
